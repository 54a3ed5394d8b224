package spec

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/corral-ml/corral/internal/text/suggest"
)

var (
	namedMu sync.Mutex // guards the map that named returns
	named   = sync.OnceValue(builtinResources)
)

// RegisterResource adds a named resource, or replaces the one of that name.
func RegisterResource(name string, resource Resource) {
	namedMu.Lock()
	defer namedMu.Unlock()
	named()[name] = resource.Clone()
}

// NamedResource returns the resource called name. "NULL" and "MISSING" are
// NullResource.
func NamedResource(name string) (Resource, error) {
	if name == "NULL" || name == "MISSING" {
		return NullResource(), nil
	}
	namedMu.Lock()
	resource, found := named()[name]
	namedMu.Unlock()
	if !found {
		hint := suggest.Hint(name, ResourceNames())
		return Resource{}, fmt.Errorf("unknown resource %q; %s (corral resources lists them)", name, hint)
	}
	return resource.Clone(), nil
}

// ResourceNames returns the built-in and registered names, sorted.
func ResourceNames() []string {
	namedMu.Lock()
	defer namedMu.Unlock()
	return slices.Sorted(maps.Keys(named()))
}
