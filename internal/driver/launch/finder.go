package launch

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

// A Finder finds components: in Python files and modules, among the plug-ins, and in this program.
type Finder struct {
	// LoadPlugins returns the installed plug-ins, and registers their resources on the first call.
	LoadPlugins func() plugins.Index
	// index is empty until LoadPlugins has been called.
	index plugins.Index
	open  func(plugins.Signature) (*plugins.Function, error)
}

// NewFinder returns a Finder. The configured resources beat a plug-in's resources of the same name.
func NewFinder(ctx context.Context, configured map[string]spec.Resource, warn func([]string)) *Finder {
	f := &Finder{open: func(s plugins.Signature) (*plugins.Function, error) { return plugins.Open(ctx, s) }}
	f.LoadPlugins = sync.OnceValue(func() plugins.Index {
		f.index = plugins.Installed(ctx)
		warn(f.index.Problems)
		for name, resource := range f.index.Resources {
			if _, overridden := configured[name]; !overridden {
				spec.RegisterResource(name, resource)
			}
		}
		return f.index
	})
	return f
}

// Find returns the component called name and, if it is written in Python, a function for the caller to close.
func (f *Finder) Find(name string) (*component.Component, *plugins.Function, error) {
	signature, found := f.LoadPlugins().Find(name)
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
	builtIn, err := component.Find(name)
	if err != nil {
		names := slices.Sorted(maps.Keys(f.Summaries()))
		return nil, nil, fmt.Errorf("unknown component %q; %s", name, suggest.Hint(name, names))
	}
	return builtIn, nil, nil
}

// Summaries returns the summary of each component that has a name.
func (f *Finder) Summaries() map[string]string {
	all := map[string]string{}
	for _, each := range component.All() {
		all[each.Name] = each.Summary
	}
	for _, each := range f.LoadPlugins().Components {
		all[each.Name] = each.Summary
	}
	return all
}

// KeepIndex caches the plug-ins' index even if it is empty. Call it once a job has been submitted.
func (f *Finder) KeepIndex() { f.index.Keep() }
