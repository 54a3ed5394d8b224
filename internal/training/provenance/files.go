package provenance

import (
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// mostSources is far above what a script imports of its own.
const mostSources = 1000

var (
	sourceName = regexp.MustCompile(`(?i)(>\s*)?([^\s=;&|'"()<>]+\.(?:py|sh|r|jl))\b`)
	// Only these files count as inputs. Any other may well be an output, as may a config after an output flag.
	inputName      = regexp.MustCompile(`(?i)\.(py|sh|r|jl|ya?ml|toml)$`)
	configFlag     = regexp.MustCompile(`(?i)^-(c$|.*(conf|cfg|setting))`)
	outputFlag     = regexp.MustCompile(`(?i)^-(o$|.*(out|save|dump|write|log|result))`)
	moduleFlag     = regexp.MustCompile(`(?:^|\s)-m\s+([\w.]+)`)
	importLine     = regexp.MustCompile(`(?m)^[ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]+(\([^)]*\)|[^\n#]+)`)
	commentOrBlank = regexp.MustCompile(`(?m)^[ \t]*(#.*)?\r?\n`)
)

// Text returns the part for a piece of text.
func Text(text string) Part { return Part{Digest: digest(text)} }

// Files returns a part for each file that can be read. In Python, blank lines and comment lines are ignored.
func Files(dir string, paths []string) map[string]Part {
	parts := map[string]Part{}
	for _, path := range paths {
		file, err := os.Open(within(dir, path))
		if err != nil {
			continue // it shows as gone
		}
		if name, err := filepath.Rel(dir, file.Name()); err == nil && filepath.IsLocal(name) {
			path = name
		}
		sum := sha256.New()
		if filepath.Ext(path) == ".py" {
			text, _ := io.ReadAll(file) // the trial will report a file that cannot be read
			sum.Write(commentOrBlank.ReplaceAll(text, nil))
		} else {
			_, _ = io.Copy(sum, file)
		}
		_ = file.Close() // only read
		parts[path] = Part{Digest: fmt.Sprintf("%.16x", sum.Sum(nil))}
	}
	return parts
}

func within(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}

// Sources returns the scripts and configs that a command names, the scripts that its shell scripts name, and the Python
// modules beside them that they import.
func Sources(dir string, argv []string) (paths []string) {
	var visit func(root, path string)
	module := func(root, base, name string) {
		for word := range strings.SplitSeq(name, ".") {
			base = filepath.Join(base, word)
			visit(root, base+".py")
			visit(root, filepath.Join(base, "__init__.py"))
		}
	}
	var written []string
	command := func(text string) {
		for _, match := range sourceName.FindAllStringSubmatch(text, -1) {
			path := within(dir, match[2])
			if match[1] != "" {
				written = append(written, path)
			} else if !slices.Contains(written, path) {
				visit(filepath.Dir(path), path)
			}
		}
		for _, match := range moduleFlag.FindAllStringSubmatch(text, -1) {
			module(dir, dir, match[1]+".__main__")
		}
	}
	visit = func(root, path string) {
		info, err := os.Stat(path)
		if err != nil || !info.Mode().IsRegular() || slices.Contains(paths, path) || len(paths) == mostSources {
			return
		}
		paths = append(paths, path)
		switch filepath.Ext(path) {
		case ".sh":
			text, _ := os.ReadFile(path) // the trial will report a file that cannot be read
			command(string(text))
		case ".py":
			text, _ := os.ReadFile(path)
			for _, match := range importLine.FindAllStringSubmatch(string(text), -1) {
				base, from := root, strings.TrimLeft(match[1], ".")
				if dots := len(match[1]) - len(from); dots > 0 {
					base = filepath.Join(path, strings.Repeat("../", dots))
				}
				for names := range strings.SplitSeq(strings.Trim(match[2], "()"), ",") {
					if words := strings.Fields(names); len(words) > 0 {
						module(root, base, strings.TrimPrefix(from+"."+words[0], "."))
					}
				}
			}
		}
	}
	for i, word := range argv {
		flag := argv[max(i-1, 0)]
		if strings.HasPrefix(word, "-") {
			flag, word, _ = strings.Cut(word, "=")
		}
		isOwnProgram := i == 0 && strings.Contains(word, "/") && !filepath.IsAbs(word)
		isInput := (inputName.MatchString(word) || configFlag.MatchString(flag)) && !outputFlag.MatchString(flag)
		if isOwnProgram || isInput {
			visit(filepath.Dir(within(dir, word)), within(dir, word))
		}
	}
	command(strings.Join(argv, " "))
	return paths
}
