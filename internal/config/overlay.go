package config

import (
	"maps"
	"slices"

	"github.com/corral-ml/corral/spec"
)

// Overlay returns base with the given run options laid over it, however their names are spelt.
func Overlay[V any](declared spec.RunOptions, base spec.RunConfig, given map[string]V) (spec.RunConfig, error) {
	merged := spec.RunConfig{}
	maps.Copy(merged, base)
	for _, key := range slices.Sorted(maps.Keys(given)) {
		option, err := declared.Find(key)
		if err != nil {
			return nil, err
		}
		merged[option.Name] = given[key]
	}
	return merged, nil
}
