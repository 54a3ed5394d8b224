package process

import (
	"maps"
	"slices"
	"strings"
)

// An Env is a process's environment.
type Env map[string]string

// ParseEnv reads NAME=value entries.
func ParseEnv(entries []string) Env {
	env := Env{}
	for _, entry := range entries {
		if name, value, ok := strings.Cut(entry, "="); ok {
			env[name] = value
		}
	}
	return env
}

// With returns a copy of e with more added, which overrides e.
func (e Env) With(more map[string]string) Env {
	merged := make(Env, len(e)+len(more))
	maps.Copy(merged, e)
	maps.Copy(merged, more)
	return merged
}

// Default sets name unless it is set.
func (e Env) Default(name, value string) {
	if _, set := e[name]; !set {
		e[name] = value
	}
}

// Prepend puts folder first in a list such as PATH.
func (e Env) Prepend(name, folder string) {
	if rest := e[name]; rest == "" {
		e[name] = folder
	} else if !strings.HasPrefix(rest+":", folder+":") {
		e[name] = folder + ":" + rest
	}
}

// List returns sorted NAME=value entries.
func (e Env) List() []string {
	entries := make([]string, 0, len(e))
	for _, name := range slices.Sorted(maps.Keys(e)) {
		entries = append(entries, name+"="+e[name])
	}
	return entries
}
