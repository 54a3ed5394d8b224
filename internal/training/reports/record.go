// Package reports reads what a job's ranks have reported: metrics, checkpoints and results.
//
// Each rank has a stream of records beside its stdout and stderr, one to a line, so
// reports are stored, followed and brought back from a cluster as its output is.
package reports

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/corral-ml/corral/internal/host/usage"
	"github.com/corral-ml/corral/internal/pool/protocol"
)

// version rises when an older reader would misread a line.
const version = 1

// A Record says one thing.
type Record struct {
	Version int `json:"v"`
	// Metrics is a row, reported at Time, with the checkpoint called Gave if there was one.
	Metrics json.RawMessage `json:"metrics,omitempty"`
	Time    time.Time       `json:"time,omitzero"`
	Gave    string          `json:"gave,omitempty"`
	// Resumed names the checkpoint that the attempt was given, or is empty if there was none.
	Resumed *string `json:"resumed,omitempty"`
	// Outcome is how a training function ended.
	Outcome *Outcome `json:"outcome,omitempty"`

	// Usage is the agent's sample, taken at Time.
	Usage []usage.Process `json:"usage,omitempty"`
	// Dead comes from a pool's head.
	Dead *protocol.DeadActor `json:"dead,omitempty"`

	// The rest come from the coordinator. Run is where the checkpoints are, and starts a new list of them.
	Run       string      `json:"run,omitempty"`
	Committed *Checkpoint `json:"committed,omitempty"`
	Removed   string      `json:"removed,omitempty"`
}

// An Outcome is a return value or, with a Traceback, an exception, as the function's language encodes it.
type Outcome struct {
	Value     []byte `json:"value"`
	Traceback string `json:"traceback,omitempty"`
}

// A Checkpoint is one that has been committed.
type Checkpoint struct {
	Name    string          `json:"name"`
	Number  int             `json:"number"`
	Metrics json.RawMessage `json:"metrics"`
}

// Line returns the record as a line of a stream.
func (r Record) Line() []byte {
	r.Version = version
	line, _ := json.Marshal(r) // its raw parts were decoded from JSON
	return append(line, '\n')
}

// JSON has no NaN or infinity, so metrics hold these strings in their place.
var special = map[string]float64{`"NaN"`: math.NaN(), `"Infinity"`: math.Inf(1), `"-Infinity"`: math.Inf(-1)}

// Encode returns a value of Go's with stand-ins for the numbers that JSON lacks.
func Encode(value any) any {
	switch v := reflect.ValueOf(value); {
	case v.CanFloat() && math.IsNaN(v.Float()):
		return "NaN"
	case v.CanFloat() && math.IsInf(v.Float(), 0):
		return map[bool]string{true: "Infinity", false: "-Infinity"}[v.Float() > 0]
	case v.Kind() == reflect.Slice:
		items := make([]any, v.Len())
		for i := range items {
			items[i] = Encode(v.Index(i).Interface())
		}
		return items
	case v.Kind() == reflect.Map:
		items := map[string]any{}
		for key, item := range v.Seq2() {
			items[fmt.Sprint(key)] = Encode(item.Interface())
		}
		return items
	}
	return value
}

// Decode undoes Encode for a row.
func Decode(metrics []byte) (row map[string]any) {
	var restore func(any) any
	restore = func(value any) any {
		switch value := value.(type) {
		case string:
			if number, is := special[`"`+value+`"`]; is {
				return number
			}
		case []any:
			for i, item := range value {
				value[i] = restore(item)
			}
		case map[string]any:
			for key, item := range value {
				value[key] = restore(item)
			}
		}
		return value
	}
	_ = json.Unmarshal(metrics, &row) // what is no object is no row
	restore(row)
	return row
}

// A Field is one metric.
type Field struct {
	Name  string
	Value json.RawMessage
}

// Number returns the field's value, if that is one.
func (f Field) Number() (float64, bool) {
	if number, is := special[string(f.Value)]; is {
		return number, true
	}
	number, err := strconv.ParseFloat(string(f.Value), 64)
	return number, err == nil
}

// Brief returns the value for people: a fraction to six digits, and text without quotes.
func (f Field) Brief() string {
	if number, is := f.Number(); is && bytes.ContainsAny(f.Value, ".eE") {
		return strconv.FormatFloat(number, 'g', 6, 64)
	}
	return f.Text()
}

// Text returns the value in full, and text without quotes.
func (f Field) Text() string {
	text := string(f.Value)
	if strings.HasPrefix(text, `"`) {
		_ = json.Unmarshal(f.Value, &text)
	}
	return text
}

// Fields returns a row's metrics in order. Those in a nested mapping are named as in "val/loss".
func Fields(metrics []byte) (fields []Field) {
	Walk(gjson.ParseBytes(metrics), func(name string, value gjson.Result) { fields = append(fields, Field{name, []byte(value.Raw)}) })
	return fields
}

// Walk is Fields, without the copies.
func Walk(object gjson.Result, visit func(name string, value gjson.Result)) {
	if !object.IsObject() {
		return
	}
	object.ForEach(func(key, value gjson.Result) bool {
		if value.IsObject() {
			Walk(value, func(name string, inner gjson.Result) { visit(key.Str+"/"+name, inner) })
		} else {
			visit(key.Str, value)
		}
		return true
	})
}

// Number returns the metric with that name, if it is a number.
func Number(metrics []byte, name string) (float64, bool) { return numberIn(Fields(metrics), name) }

func numberIn(fields []Field, name string) (float64, bool) {
	if i := slices.IndexFunc(fields, func(f Field) bool { return f.Name == name }); i >= 0 {
		return fields[i].Number()
	}
	return 0, false
}

// Finite reports whether the field neither is nor holds a NaN or an infinity.
func (f Field) Finite() bool {
	for spelling := range special {
		if bytes.Contains(f.Value, []byte(spelling)) {
			return false
		}
	}
	return true
}

// NonFinite returns the names of a row's metrics that are not finite.
func NonFinite(metrics []byte) (names []string) {
	for _, field := range Fields(metrics) {
		if !field.Finite() {
			names = append(names, field.Name)
		}
	}
	return names
}

// counters are the metrics that say how far a training has got, the coarsest first.
var counters = []string{"epoch", "global_step", "step", "iteration", "iter", "iter_num"}

// IsCounter reports whether a metric says how far a training has got.
func IsCounter(name string) bool { return slices.Contains(counters, name) }

// A Position is a row's counters.
type Position struct {
	names  string
	values []float64
}

// PositionOf returns the counters in metrics, of which there may be none.
func PositionOf(metrics []byte) Position { return positionIn(Fields(metrics)) }

func positionIn(fields []Field) (p Position) {
	for _, name := range counters {
		if value, found := numberIn(fields, name); found {
			p.names, p.values = p.names+" "+name, append(p.values, value)
		}
	}
	return p
}

// Compare orders two positions, if they have the same counters.
func (p Position) Compare(other Position) (order int, comparable bool) {
	return slices.Compare(p.values, other.values), p.names != "" && p.names == other.names
}

// Exact reports whether the position tells one step from the next, as an epoch alone does not.
func (p Position) Exact() bool { return p.names != "" && p.names != " "+counters[0] }
