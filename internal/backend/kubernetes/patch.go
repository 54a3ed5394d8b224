package kubernetes

import (
	"encoding/json"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
	batch "k8s.io/api/batch/v1"

	"github.com/corral-ml/corral/spec"
)

// patched applies the run option patch to a manifest.
func patched(manifest batch.Job, patch string) (any, error) {
	var base, overlay map[string]any
	if err := yaml.Unmarshal([]byte(patch), &overlay); err != nil {
		problem := "it is not a YAML or JSON mapping: " + strings.Join(strings.Fields(err.Error()), " ")
		return nil, &spec.OptionError{Name: "patch", Problem: problem}
	}
	data, err := json.Marshal(manifest)
	if err == nil {
		err = json.Unmarshal(data, &base)
	}
	return merge(base, overlay), err
}

// merge applies over to base. Maps are merged, as are list items that have the same name. Other items are appended.
func merge(base, over any) any {
	switch base := base.(type) {
	case map[string]any:
		if over, ok := over.(map[string]any); ok {
			for key, value := range over {
				base[key] = merge(base[key], value)
			}
			return base
		}
	case []any:
		if over, ok := over.([]any); ok {
			return mergeLists(base, over)
		}
	}
	return over
}

func mergeLists(base, over []any) []any {
	nameOf := func(item any) string {
		fields, _ := item.(map[string]any)
		name, _ := fields["name"].(string)
		return name
	}
	for _, item := range over {
		i := slices.IndexFunc(base, func(old any) bool { return nameOf(old) == nameOf(item) })
		if i >= 0 && nameOf(item) != "" {
			base[i] = merge(base[i], item)
		} else {
			base = append(base, item)
		}
	}
	return base
}
