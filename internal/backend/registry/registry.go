// Package registry lists the back ends.
package registry

import (
	"cmp"
	"slices"

	"github.com/corral-ml/corral/internal/backend"
	"github.com/corral-ml/corral/internal/backend/docker"
	"github.com/corral-ml/corral/internal/backend/kubernetes"
	"github.com/corral-ml/corral/internal/backend/local"
	"github.com/corral-ml/corral/internal/backend/slurm"
)

// All has one line for each back end. The first is the default.
var All = []backend.Definition{
	local.Definition,
	docker.Definition,
	slurm.Definition,
	kubernetes.Definition,
}

// Find returns the back end with that name or alias. An empty name is the default's.
func Find(name string) (backend.Definition, bool) {
	name = cmp.Or(name, All[0].Name)
	for _, definition := range All {
		if definition.Name == name || slices.Contains(definition.Aliases, name) {
			return definition, true
		}
	}
	return backend.Definition{}, false
}

// Capabilities returns what the named back end can do, which is nothing if there is none of that name.
func Capabilities(name string) backend.Capabilities {
	definition, _ := Find(name)
	return definition.Capabilities
}
