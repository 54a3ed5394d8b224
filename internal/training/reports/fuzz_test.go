package reports

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/corral-ml/corral/internal/store/versions"
	"github.com/corral-ml/corral/internal/testkit/proptest"
	"github.com/corral-ml/corral/scheduler"
	"github.com/corral-ml/corral/spec"
)

func FuzzAHistoryDoesNotDependOnHowItArrives(f *testing.F) {
	f.Add(`{"v":1,"metrics":{"step":1,"loss":"NaN"},"gave":"c"}
{"v":1,"resumed":"c"}
{"v":1,"metrics":{"epoch":2,"val":{"a":1}}}
{"v":1,"run":"/r"}
{"v":1,"committed":{"name":"c","number":1}}
{"v":1,"outcome":{"value":"AA=="}}
{"v":1,"metr`, uint(70))
	f.Fuzz(func(t *testing.T, text string, cut uint) {
		var whole, pieces History
		cut %= uint(len(text) + 1)
		for attempt := range 2 {
			add := func(h *History, part string) error {
				return h.Add(scheduler.Output{Source: scheduler.Source{Attempt: attempt}, Data: []byte(part)})
			}
			if err := add(&whole, text); versions.IsNewer(err) {
				return
			} else if err = errors.Join(err, add(&pieces, text[:cut]), add(&pieces, text[cut:])); err != nil {
				t.Fatal(err)
			}
		}
		all, rows := slices.Collect(whole.All().Each()), slices.Collect(whole.Effective(spec.App{}).Each())
		same := reflect.DeepEqual(all, slices.Collect(pieces.All().Each()))
		if err := errors.Join(whole.Close(), pieces.Close()); err != nil {
			t.Fatal(err)
		}
		whole.store, pieces.store = rowStore{}, rowStore{}
		if !same || !reflect.DeepEqual(whole, pieces) || len(rows) < len(all)/2 || len(rows) > len(all) {
			t.Errorf("got %+v, and in pieces %+v, of which %d rows are kept", whole, pieces, len(rows))
		}
	})
}

func FuzzAChartHasTheNumbersOfItsRow(f *testing.F) {
	proptest.Seeds(f, `{"step":3,"epoch":1,"loss":0.5,"val":{"acc":"NaN"},"note":",\"time\":\""}`,
		`{"a":1,"time":"x","b":[1],"c":-1e3,"d":2,"e":3}`)
	f.Fuzz(func(t *testing.T, metrics string) {
		if !json.Valid([]byte(metrics)) {
			return
		}
		line := Record{Metrics: []byte(metrics), Time: time.Unix(7, 0)}.Line()
		var record Record
		if json.Unmarshal(line, &record) != nil {
			return // it is too deep for the library
		}
		var want []number
		for _, field := range Fields(record.Metrics) {
			if value, is := field.Number(); is && !IsCounter(field.Name) {
				want = append(want, number{field.Name, value})
			}
		}
		row, _, _ := parseRow(string(line))
		infinite := func(n number) bool { return math.IsInf(n.value, 0) } // only a chart reads 1e999 as a number
		got := slices.DeleteFunc(row.values, infinite)
		want = slices.DeleteFunc(want, infinite)
		if fmt.Sprint(got) != fmt.Sprint(want) || row.time != 7 {
			t.Errorf("got %v at %v, want %v", got, row.time, want)
		}
	})
}
