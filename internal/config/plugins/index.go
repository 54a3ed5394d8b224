package plugins

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/corral-ml/corral/component"
	"github.com/corral-ml/corral/internal/host/atomicfile"
	"github.com/corral-ml/corral/internal/host/home"
	"github.com/corral-ml/corral/internal/host/pycmd"
	"github.com/corral-ml/corral/spec"
)

// indexVersion is the format of the cached index. A cache of any other version is rebuilt.
const indexVersion = 1

// indexingVariable keeps a plug-in that runs corral from being indexed without end.
const indexingVariable = "CORRAL_INDEXING"

// An Index is what the entry points of an interpreter's packages register.
type Index struct {
	Resources  map[string]spec.Resource `json:"resources"`
	Components []Signature              `json:"components"`
	// Sources are the code, package folders and data files that these came from.
	Sources []string `json:"sources"`
	// Variables are the environment variables that the plug-ins read.
	Variables []string `json:"variables,omitempty"`
	// Volatile says that a plug-in asked a program or a server, whose next answer may differ.
	Volatile bool `json:"volatile,omitempty"`
	// Problems name the entry points that could not be loaded.
	Problems []string `json:"problems,omitempty"`

	save func()
}

// A cachedIndex is valid while its stamps, which are digests of files and variables, have not changed.
type cachedIndex struct {
	Version int `json:"v"`
	// Path is the interpreter's sys.path.
	Path           []string `json:"path"`
	PathStamp      string   `json:"path_stamp"`
	SourcesStamp   string   `json:"sources_stamp"`
	VariablesStamp string   `json:"variables_stamp,omitempty"`
	Index
}

// Installed returns the index for the first Python on PATH, which it starts only if the packages have changed.
// With no Python there are no plug-ins.
func Installed(ctx context.Context) Index {
	python, err := findPython()
	if err != nil || os.Getenv(indexingVariable) != "" {
		return Index{}
	}
	file := cacheFile(python)
	var cached cachedIndex
	data, _ := os.ReadFile(file) // with no cache, there is nothing to decode
	if json.Unmarshal(data, &cached) == nil && cached.current() {
		return cached.Index
	}
	began := time.Now()
	fresh, err := scan(ctx, python)
	if err != nil {
		return Index{Problems: []string{"plug-ins are not loaded: " + err.Error()}}
	}
	editedDuringScan := func(path string) bool {
		info, err := os.Stat(path)
		return err == nil && !info.IsDir() && info.ModTime().After(began) && info.ModTime().Before(time.Now())
	}
	// An index with problems is not cached, since the fix may be in a file that no stamp covers.
	cacheable := !fresh.Volatile && len(fresh.Problems) == 0 && !slices.ContainsFunc(fresh.Sources, editedDuringScan)
	fresh.save = sync.OnceFunc(func() {
		if file != "" && cacheable && os.MkdirAll(filepath.Dir(file), 0o700) == nil {
			_ = atomicfile.WriteJSON(file, fresh) // without it, the next launch is only slower
		}
	})
	if len(fresh.Resources)+len(fresh.Sources) > 0 {
		fresh.save()
	}
	return fresh.Index
}

// Keep caches the index even if it is empty, which Installed does not. Only a launch calls it, so that other commands
// write nothing to Corral's home.
func (i Index) Keep() {
	if i.save != nil {
		i.save()
	}
}

func scan(ctx context.Context, python string) (cachedIndex, error) {
	fresh := cachedIndex{Version: indexVersion}
	interpreter, err := startInterpreter(ctx, python, indexingVariable+"=1")
	if err != nil {
		return fresh, err
	}
	defer interpreter.close()
	if err := interpreter.call("path", &fresh.Path); err != nil {
		return fresh, err
	}
	fresh.PathStamp = stamp(fresh.Path, packageRecord) // first, so that an install during the scan is noticed later
	if err := interpreter.call("index", &fresh.Index, NamedResources()); err != nil {
		return fresh, err
	}
	fresh.SourcesStamp, fresh.VariablesStamp = stamp(fresh.Sources, submodule), stampVariables(fresh.Variables)
	// TorchX drops its built-in components once a plug-in has any, so plug-ins register them again. We use our own.
	fresh.Components = slices.DeleteFunc(fresh.Components, func(s Signature) bool {
		_, err := component.Find(s.Name)
		return err == nil && strings.Replace(s.Source, ":", ".", 1) == "torchx.components."+s.Name
	})
	return fresh, nil
}

func (c cachedIndex) current() bool {
	return c.Version == indexVersion && c.PathStamp == stamp(c.Path, packageRecord) &&
		c.SourcesStamp == stamp(c.Sources, submodule) && c.VariablesStamp == stampVariables(c.Variables)
}

// stampVariables digests the variables' values, which may be secrets.
func stampVariables(names []string) string {
	if len(names) == 0 {
		return ""
	}
	digest := sha256.New()
	for _, name := range names {
		value, set := os.LookupEnv(name)
		fmt.Fprintf(digest, "%q %t", value, set)
	}
	return fmt.Sprintf("%x", digest.Sum(nil)[:16])
}

// cacheFile names the index after all that decides an interpreter's sys.path. It is empty if that cannot be told.
func cacheFile(python string) string {
	root, err := home.Dir()
	if err != nil || filepath.Base(filepath.Dir(python)) == "shims" { // pyenv and its like choose one at each start
		return ""
	}
	key := sha256.New()
	fmt.Fprintf(key, "%q %q", pycmd.Version(), stamp([]string{python, filepath.Join(python, "../../pyvenv.cfg")}, nil))
	variables := []string{"HOME", "PYTHONHOME", "PYTHONUSERBASE", "PYTHONNOUSERSITE", "VIRTUAL_ENV", "CONDA_PREFIX"}
	for _, name := range variables {
		fmt.Fprintf(key, "%q", os.Getenv(name))
	}
	for _, entry := range filepath.SplitList(os.Getenv("PYTHONPATH")) {
		entry, _ = filepath.Abs(entry) // findPython has found the working directory
		fmt.Fprintf(key, "%q", entry)
	}
	return filepath.Join(root, "cache", "plugins", fmt.Sprintf("%x.json", key.Sum(nil)[:8]))
}

// stamp digests the size and time of each file and, for a folder, of the files that watched picks for its entries.
// A folder's own time would change with every file that a job writes there.
func stamp(paths []string, watched func(fs.DirEntry) string) string {
	digest := sha256.New()
	for _, path := range paths {
		isDir := stampFile(digest, path)
		if !isDir || watched == nil {
			continue
		}
		entries, _ := os.ReadDir(path) // Python finds nothing there either
		for _, entry := range entries {
			if name := watched(entry); name != "" {
				stampFile(digest, filepath.Join(path, name))
			}
		}
	}
	return fmt.Sprintf("%x", digest.Sum(nil)[:16])
}

func stampFile(digest io.Writer, path string) (isDir bool) {
	info, err := os.Stat(path)
	fmt.Fprintf(digest, "%q %t", path, err == nil)
	if err == nil && !info.IsDir() {
		fmt.Fprint(digest, info.Size(), info.ModTime().UnixNano())
	}
	return err == nil && info.IsDir()
}

// packageRecord picks what an installer writes in a folder of sys.path.
func packageRecord(entry fs.DirEntry) string {
	switch strings.ToLower(filepath.Ext(entry.Name())) {
	case ".dist-info", ".egg-info":
		return filepath.Join(entry.Name(), "entry_points.txt")
	case ".pth", ".egg-link", ".egg":
		return entry.Name()
	}
	return ""
}

// submodule picks the modules of a package's folder.
func submodule(entry fs.DirEntry) string {
	if filepath.Ext(entry.Name()) == ".py" || entry.IsDir() && entry.Name() != "__pycache__" {
		return entry.Name()
	}
	return ""
}

// Find returns the signature of the component called name.
func (i Index) Find(name string) (Signature, bool) {
	at := slices.IndexFunc(i.Components, func(s Signature) bool { return s.Name == name })
	if at < 0 {
		return Signature{}, false
	}
	return i.Components[at], true
}
