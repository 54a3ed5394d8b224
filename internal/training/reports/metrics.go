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

	"github.com/tidwall/gjson"
)

// JSON has no NaN or infinity, so metrics hold these strings in their place.
var special = map[string]float64{`"NaN"`: math.NaN(), `"Infinity"`: math.Inf(1), `"-Infinity"`: math.Inf(-1)}

// Encode returns a Go value with strings in place of the numbers that JSON lacks.
func Encode(value any) any {
	switch v := reflect.ValueOf(value); {
	case v.CanFloat() && math.IsNaN(v.Float()):
		return "NaN"
	case v.CanFloat() && math.IsInf(v.Float(), 1):
		return "Infinity"
	case v.CanFloat() && math.IsInf(v.Float(), -1):
		return "-Infinity"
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
	_ = json.Unmarshal(metrics, &row) // anything but an object gives no row
	restore(row)
	return row
}

// A Field is one metric.
type Field struct {
	Name  string
	Value json.RawMessage
}

// Number returns the field's value, if it is a number.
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
	Walk(gjson.ParseBytes(metrics), func(name string, value gjson.Result) {
		fields = append(fields, Field{name, []byte(value.Raw)})
	})
	return fields
}

// Walk visits the fields that Fields would return, without copying them.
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
