package warm

import (
	"fmt"
	"slices"
	"strings"

	"github.com/corral-ml/corral/internal/host/process"
	"github.com/corral-ml/corral/internal/store/credential"
)

// A Write is a change that a script makes to its environment.
type Write struct {
	// Name is empty if only running the script would tell it.
	Name string
	// How is "set", "default" or "unset". With "-computed" after it, Value is unknown.
	How   string
	Value string
	Where string
	// Eager says that the write is in the script itself, or runs when its module is imported.
	Eager bool
}

// changes reports whether the write could leave env different.
func (w Write) changes(env process.Env) bool {
	current, set := env[w.Name]
	switch w.How {
	case "set":
		return !set || current != w.Value
	case "default", "default-computed":
		return !set
	case "unset":
		return set
	}
	return true
}

// byFramework reports whether a framework made the write. Frameworks import what they need before they write.
func (w Write) byFramework() bool {
	return slices.ContainsFunc(frameworks, func(name string) bool {
		return strings.Contains(w.Where, "-packages/"+name+"/")
	})
}

// advice says how to have both the write's effect and a warm start.
func (w Write) advice() string {
	switch {
	case (w.How == "set" || w.How == "default") && !credential.Is(w.Name, w.Value):
		return fmt.Sprintf("with --env %s=%s it would start warm", w.Name, w.Value)
	case w.How == "unset":
		return "unset it before the launch to start warm"
	}
	return "set it with --env instead to start warm"
}
