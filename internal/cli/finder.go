package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/corral-ml/corral/component"
	"github.com/corral-ml/corral/internal/config/plugins"
	"github.com/corral-ml/corral/internal/text/suggest"
	"github.com/corral-ml/corral/spec"
)

// A finder finds components: in Python files and modules, among the plug-ins, and in this program.
type finder struct {
	// installed returns the plug-ins, once it has registered their resources. Until then, index is empty.
	installed func() plugins.Index
	index     plugins.Index
	open      func(plugins.Signature) (*plugins.Function, error)
}

// newFinder returns a finder whose plug-ins give way to the configured resources.
func (c *cli) newFinder(ctx context.Context, configured map[string]spec.Resource) *finder {
	f := &finder{open: func(s plugins.Signature) (*plugins.Function, error) { return plugins.Open(ctx, s) }}
	f.installed = sync.OnceValue(func() plugins.Index {
		f.index = plugins.Installed(ctx)
		c.warn(f.index.Problems)
		for name, resource := range f.index.Resources {
			if _, overridden := configured[name]; !overridden {
				spec.RegisterResource(name, resource)
			}
		}
		return f.index
	})
	return f
}

// find returns the component called name and, if it is written in Python, a function for the caller to close.
func (f *finder) find(name string) (*component.Component, *plugins.Function, error) {
	signature, found := f.installed().Find(name)
	if !found && plugins.IsSource(name) {
		signature, found = plugins.Signature{Source: name}, true
	}
	if found {
		function, err := f.open(signature)
		if err != nil {
			return nil, nil, err
		}
		return function.Component(), function, nil
	}
	if own, err := component.Find(name); err == nil {
		return own, nil, nil
	}
	return nil, nil, fmt.Errorf("unknown component %q; %s", name, suggest.Hint(name, slices.Sorted(maps.Keys(f.summaries()))))
}

// summaries returns each named component's, by name.
func (f *finder) summaries() map[string]string {
	all := map[string]string{}
	for _, each := range component.All() {
		all[each.Name] = each.Summary
	}
	for _, each := range f.installed().Components {
		all[each.Name] = each.Summary
	}
	return all
}
