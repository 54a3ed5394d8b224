package provenance

import (
	"maps"

	"github.com/tidwall/gjson"
)

// mostParts keeps a job's record small. An object with more values than this is one part.
const mostParts = 200

// PartsOf describes a Go training by its JSON config and its function's name, since a program cannot read its code.
func PartsOf(function string, config []byte) map[string]Part {
	parts := split("config", gjson.ParseBytes(config))
	parts["the function"] = Part{Value: function}
	return parts
}

func split(name string, value gjson.Result) map[string]Part {
	if value.Type != gjson.String && value.Type != gjson.JSON {
		return map[string]Part{name: {Value: value.Raw}}
	}
	if value.IsObject() {
		parts := map[string]Part{}
		for key, inner := range value.Map() {
			maps.Copy(parts, split(name+"."+key, inner))
		}
		if len(parts) <= mostParts {
			return parts
		}
	}
	return map[string]Part{name: {Digest: digest(value.Raw)}}
}
