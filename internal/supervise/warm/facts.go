package warm

import (
	"errors"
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
	// Eager says that it is in the script itself, or runs when its module is imported.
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

// byFramework reports whether a framework made the write. Those import what they need before they change anything.
func (w Write) byFramework() bool {
	return slices.ContainsFunc(frameworks, func(name string) bool { return strings.Contains(w.Where, "-packages/"+name+"/") })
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

// source is what the scan found in a script and its local imports.
type source struct {
	files []string
	// imports maps each installed module that they import to whether they do so eagerly.
	imports map[string]bool
	// names holds what they take from those modules, as in "transformers:Trainer".
	names  []string
	writes []Write
	// packageFolders change when a package is installed.
	packageFolders []string
	// folder is first on the script's sys.path, and local maps the modules there, or
	// in a folder that the script puts in front, to their folders.
	folder string
	local  map[string]string
	// computedPath is a line that puts a folder in front that the scan cannot work out.
	computedPath string
	// hasTorch says that PyTorch is installed.
	hasTorch bool
}

// parseSource reads the output of corral._warm.scan.
func parseSource(output string) (source, error) {
	s := source{imports: map[string]bool{}, local: map[string]string{}}
	for record := range strings.SplitSeq(output, "\x1e") {
		switch f := strings.Split(record, "\x00"); {
		case f[0] == "end":
			return s, nil
		case f[0] == "torch":
			s.hasTorch = true
		case f[0] == "file" && len(f) == 2:
			s.files = append(s.files, f[1])
		case f[0] == "packages" && len(f) == 2:
			s.packageFolders = append(s.packageFolders, f[1])
		case f[0] == "name" && len(f) == 2:
			s.names = append(s.names, f[1])
		case f[0] == "folder" && len(f) == 2:
			s.folder = f[1]
		case f[0] == "path" && len(f) == 2:
			s.computedPath = f[1]
		case f[0] == "local" && len(f) == 3:
			s.local[f[1]] = f[2]
		case f[0] == "import" && len(f) == 3:
			s.imports[f[1]] = s.imports[f[1]] || f[2] == "True"
		case f[0] == "write" && len(f) == 6:
			s.writes = append(s.writes, Write{Name: f[1], How: f[2], Value: f[3], Where: f[4], Eager: f[5] == "True"})
		}
	}
	return s, errors.New("this interpreter does not run Corral's start-up hook, which needs Python 3.10 or later")
}

// preloaded is the template's account of itself, from corral._warm.template.
type preloaded struct {
	Error string
	// Version is the interpreter's, as in "3.12".
	Version string
	// Reads are the variables that the preloads' Python code looked up.
	Reads []string
	// Fixed are those of them that a fork does not look up again.
	Fixed []string
	// Descriptors are the numbers of those that it keeps open.
	Descriptors []int
	// Loaded are the top-level modules now imported, apart from the script's own.
	Loaded  []string
	Opened  []string
	Threads int
	CUDA    bool
}
