package reports

import (
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/corral-ml/corral/internal/journal"
	"github.com/corral-ml/corral/internal/logs"
)

// Curves are one rank's numbers over its attempts, in bounded memory.
type Curves struct {
	// Names lists the metrics as they first came. Counters are not among them.
	Names   []string
	Traces  map[string][]*Trace
	readers map[string]*journal.Reader
	row     []number
}

type number struct {
	name  string
	value float64
}

// Read takes what is new in a file of records. Earlier attempts must come first.
func (c *Curves) Read(file logs.File) error {
	return c.reader(file).Each(version, "", func(line []byte) (int, error) { return c.take(string(line), file.Attempt), nil })
}

func (c *Curves) reader(file logs.File) *journal.Reader {
	if c.readers == nil {
		c.Traces, c.readers = map[string][]*Trace{}, map[string]*journal.Reader{}
	}
	if c.readers[file.Path] == nil {
		c.readers[file.Path] = &journal.Reader{Path: file.Path}
	}
	return c.readers[file.Path]
}

// take returns the line's version. It passes over one that a crash has torn.
func (c *Curves) take(line string, attempt int) (written int) {
	var at time.Time
	step, finest := 0.0, -1
	c.row, written = c.row[:0], version
	gjson.Parse(line).ForEach(func(key, value gjson.Result) bool {
		switch key.Str {
		case "v":
			written = max(int(value.Num), version)
		case "time":
			at, _ = time.Parse(time.RFC3339Nano, value.Str)
		case "metrics":
			Walk(value, func(name string, value gjson.Result) {
				n, is := value.Num, value.Type == gjson.Number
				if !is {
					n, is = special[value.Raw]
				}
				if place := slices.Index(counters, name); is && place < 0 {
					c.row = append(c.row, number{name, n})
				} else if value.Type == gjson.Number && (finest <= 0 || 0 < place && place < finest) {
					step, finest = n, place
				}
			})
		}
		return true
	})
	if at.IsZero() || written > version {
		return written
	}
	counter := ""
	if finest >= 0 {
		counter = counters[finest]
	}
	for _, n := range c.row {
		c.trace(n.name, attempt).Add(Point{step, seconds(at), n.value}, counter)
	}
	return written
}

// trace returns a metric's for an attempt, which the caller must add to if it is new.
func (c *Curves) trace(name string, attempt int) *Trace {
	traces := c.Traces[name]
	for _, t := range slices.Backward(traces) {
		if t.Attempt == attempt {
			return t
		}
	}
	if name = strings.Clone(name); traces == nil {
		c.Names = append(c.Names, name)
	}
	c.Traces[name] = append(traces, &Trace{Attempt: attempt})
	return c.Traces[name][len(traces)]
}

// ReadUsage is Read for a file of an agent's samples, and one of its ranks.
func (c *Curves) ReadUsage(file logs.File, rank int) error {
	return c.reader(file).Each(version, "", func(line []byte) (int, error) {
		var record Record
		_ = json.Unmarshal(line, &record) // a torn line has no sample
		note := func(name string, value float64) {
			c.trace(name, file.Attempt).Add(Point{Time: seconds(record.Time), Value: value}, "")
		}
		for _, p := range record.Usage {
			if p.Rank != rank || record.Version > version {
				continue
			}
			note("CPU (cores)", p.CPU)
			note("memory (MiB)", float64(p.Memory>>20))
			for _, load := range p.GPUs {
				note("GPU "+load.Name+" busy (%)", float64(load.Percent))
				note("GPU "+load.Name+" memory (MiB)", float64(load.Memory>>20))
			}
		}
		return max(record.Version, version), nil
	})
}

func seconds(t time.Time) float64 { return float64(t.UnixMicro()) / 1e6 }

// Last returns the latest record in a file that wanted accepts, looking only at the file's end.
func Last(file logs.File, wanted func(Record) bool) (Record, bool) {
	for _, line := range slices.Backward(logs.LastLines(file.Path)) {
		var record Record
		if json.Unmarshal([]byte(line), &record) == nil && record.Version <= version && wanted(record) {
			return record, true
		}
	}
	return Record{}, false
}

// Measured returns the ranks in a line of an agent's samples.
func Measured(line []byte) (ranks []int) {
	for _, rank := range gjson.GetBytes(line, "usage.#.rank").Array() {
		ranks = append(ranks, int(rank.Int()))
	}
	return ranks
}
