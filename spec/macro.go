package spec

import (
	"strconv"
	"strings"
)

// The macros that expand in a role's command, set-up, environment values and
// metadata. Doubling the dollar sign escapes one; all other text is left alone.
const (
	MacroImgRoot   = "${img_root}"   // the folder that holds the job's code
	MacroAppID     = "${app_id}"     // the job's id
	MacroReplicaID = "${replica_id}" // the replica's index in its role
	MacroRank0Env  = "${rank0_env}"  // the name of a variable that holds the first replica's host
)

// Macros holds one replica's values for the macros.
type Macros struct {
	ImgRoot   string
	AppID     string
	ReplicaID int
	Rank0Env  string
}

// Apply returns a copy of role with the macros expanded.
func (m Macros) Apply(role Role) Role {
	var table []string
	for macro, value := range map[string]string{
		MacroImgRoot: m.ImgRoot, MacroAppID: m.AppID, MacroReplicaID: strconv.Itoa(m.ReplicaID),
		MacroRank0Env: m.Rank0Env,
	} {
		table = append(table, "$"+macro, macro, macro, value)
	}
	text := strings.NewReplacer(table...).Replace
	var nested func(any) any
	nested = func(value any) any {
		switch value := value.(type) {
		case string:
			return text(value)
		case []any:
			return mapItems(value, nested)
		case map[string]any:
			return mapValues(value, nested)
		}
		return value
	}
	role.Entrypoint, role.Setup = text(role.Entrypoint), text(role.Setup)
	role.Args, role.RestartArgs = mapItems(role.Args, text), mapItems(role.RestartArgs, text)
	role.Env, role.Metadata = mapValues(role.Env, text), mapValues(role.Metadata, nested)
	return role
}

func mapItems[T any](items []T, change func(T) T) []T {
	changed := items[:0:0]
	for _, item := range items {
		changed = append(changed, change(item))
	}
	return changed
}

func mapValues[T any](values map[string]T, change func(T) T) map[string]T {
	if values == nil {
		return nil
	}
	changed := make(map[string]T, len(values))
	for key, value := range values {
		changed[key] = change(value)
	}
	return changed
}
