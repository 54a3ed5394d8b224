package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/corral-ml/corral/component"
	"github.com/corral-ml/corral/spec"
)

// requestLimit is in MiB, far above any app.
const requestLimit = 16

// A request is what run --stdin reads: TorchX's keys, and a whole app as another way to say what runs.
type request struct {
	App       *spec.App      `json:"app"`
	Component string         `json:"component_name"`
	Named     map[string]any `json:"component_args"`
	Args      []string       `json:"component_args_str"`

	Scheduler   string         `json:"scheduler"`
	Config      spec.RunConfig `json:"scheduler_args"`
	Workspace   *string        `json:"workspace"`
	ParentRunID string         `json:"parent_run_id"`
	DryRun      bool           `json:"dryrun"`
	Wait        bool           `json:"wait"`
	Log         bool           `json:"log"`
	TeeLogs     bool           `json:"tee_logs"`
}

// readRequest lays the request on stdin under the typed flags, and returns its target.
func (c *cli) readRequest(f *runFlags, known *finder) (t target, err error) {
	var r request
	decoder := json.NewDecoder(io.LimitReader(c.stdin, requestLimit<<20))
	decoder.DisallowUnknownFields()
	decoder.UseNumber()
	if err := decoder.Decode(&r); err != nil {
		return t, fmt.Errorf("--stdin takes one JSON object, of up to %d MiB: %w", requestLimit, err)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return t, errors.New("--stdin takes one JSON object, and more follows it")
	}
	f.scheduler, f.requested, f.parentRunID = cmp.Or(f.scheduler, r.Scheduler), r.Config, cmp.Or(f.parentRunID, r.ParentRunID)
	f.workspace, f.dryRun, f.wait, f.log = cmp.Or(f.workspace, r.Workspace), f.dryRun || r.DryRun, f.wait || r.Wait, f.log || r.Log
	switch {
	case (r.App == nil) == (r.Component == ""):
		return t, errors.New(`--stdin needs either "component_name" or "app"`)
	case r.App != nil:
		t.component = component.New("the app", "", func(*component.Builder, struct{}) (spec.App, error) { return *r.App, nil })
		t.ready = true
	default:
		t.component, t.function, err = known.find(r.Component)
	}
	if err == nil {
		err = r.fill(&t)
	}
	return t, err
}

// fill gives the target its arguments. As in TorchX, words beat the values that are given by name.
func (r request) fill(t *target) error {
	t.args = r.Args
	for _, name := range slices.Sorted(maps.Keys(r.Named)) {
		var words []string
		switch value := r.Named[name].(type) {
		case nil:
			continue
		case []any:
			for _, item := range value {
				words = append(words, fmt.Sprint(item))
			}
			if len(r.Args) == 0 && t.component.Flags().Lookup(name) == nil && t.component.Check(component.Default{Flag: name}) == nil {
				t.args = append([]string{"--"}, words...)
				continue
			}
			if t.component.Flags().Lookup(name) == nil || strings.Contains(strings.Join(words, ""), ",") {
				return fmt.Errorf("component_args: %s is not a flag that can take this list; give it as words, in component_args_str", name)
			}
		case map[string]any:
			for _, key := range slices.Sorted(maps.Keys(value)) {
				text, quote := fmt.Sprint(value[key]), `"`
				if strings.Contains(text, quote) {
					quote = "'"
				}
				if strings.Contains(text, quote) {
					return fmt.Errorf("component_args: %s in %s holds both kinds of quote, which a flag cannot give", key, name)
				}
				words = append(words, key+"="+quote+text+quote)
			}
		default:
			words = []string{fmt.Sprint(value)}
		}
		t.defaults = append(t.defaults, component.Default{Flag: name, Value: strings.Join(words, ","), Origin: "component_args"})
	}
	return nil
}
