package workspace

import (
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/corral-ml/corral/internal/text/textfile"
)

// A pattern is one line of an ignore file.
type pattern struct {
	file string
	// prefix is the file's folder, with its slash.
	prefix, glob string
	// An anchored pattern matches the path from that folder. Any other pattern matches only the name.
	anchored, negated, foldersOnly bool
}

func readPatterns(earlier []pattern, root, dir, name string) ([]pattern, error) {
	path := filepath.Join(root, dir, name)
	text, err := textfile.Read(path)
	patterns := slices.Clip(earlier)
	for number, line := range strings.Split(text, "\n") {
		line = trimTrailingSpaces(line)
		if line == "" || line[0] == '#' {
			continue
		}
		p := pattern{file: name, prefix: strings.TrimPrefix(dir+"/", "./")}
		line, p.negated = strings.CutPrefix(line, "!")
		line, p.foldersOnly = strings.CutSuffix(line, "/")
		p.anchored = strings.Contains(line, "/")
		// To git, braces are plain text, and "a/**" is what is in a, but not a itself.
		escapeBraces := strings.NewReplacer(`\\`, `\\`, `\{`, `\{`, `\}`, `\}`, "{", `\{`, "}", `\}`)
		p.glob = escapeBraces.Replace(strings.TrimPrefix(line, "/"))
		if strings.HasSuffix(p.glob, "/**") {
			p.glob += "/*"
		}
		for strings.Contains("/"+p.glob, "/**/**/") {
			p.glob = strings.Replace("/"+p.glob, "/**/**/", "/**/", 1)[1:]
		}
		if name != ".gitignore" && !doublestar.ValidatePattern(p.glob) {
			return nil, fmt.Errorf("%s:%d: %q is not a pattern", path, number+1, line)
		}
		patterns = append(patterns, p)
	}
	return patterns, err
}

// trimTrailingSpaces keeps a space that is escaped with a backslash, as git does.
func trimTrailingSpaces(line string) string {
	trimmed := strings.TrimRight(line, " ")
	backslashes := len(trimmed) - len(strings.TrimRight(trimmed, `\`))
	if backslashes%2 == 1 && trimmed != line {
		return trimmed + " "
	}
	return trimmed
}

// readTorchXPatterns reads the top folder's .torchxignore. There, a comment may follow a pattern, and every pattern is
// anchored.
func readTorchXPatterns(root string) (patterns []pattern, _ error) {
	file := filepath.Join(root, torchxFile)
	text, err := textfile.Read(file)
	for number, line := range strings.Split(text, "\n") {
		line, _, _ = strings.Cut(line, "#")
		p := pattern{file: torchxFile, anchored: true}
		line, p.negated = strings.CutPrefix(strings.TrimSpace(line), "!")
		toGlob := strings.NewReplacer(`\`, `\\`, "{", `\{`, "}", `\}`, "**/", "{,*/}")
		p.glob = toGlob.Replace(path.Clean("/" + line)[1:])
		if !doublestar.ValidatePattern(p.glob) {
			return nil, fmt.Errorf("%s:%d: %q is not a pattern", file, number+1, line)
		}
		if p.glob != "" {
			patterns = append(patterns, p)
		}
	}
	return patterns, err
}

func (p pattern) matches(path string, isDir bool) bool {
	glob, subject := p.glob, strings.TrimPrefix(path, p.prefix)
	if p.file == torchxFile { // TorchX's wildcards match slashes too
		glob, subject = strings.ReplaceAll(glob, "/", "\x00"), strings.ReplaceAll(subject, "/", "\x00")
	} else if !p.anchored {
		subject = filepath.Base(path)
	}
	return (isDir || !p.foldersOnly) && doublestar.MatchUnvalidated(glob, subject)
}

// patternsInside returns the patterns that apply inside dir. In TorchX, a line that matches a folder overrides the
// earlier lines for everything in that folder.
func patternsInside(patterns []pattern, dir string) []pattern {
	for i, p := range slices.Backward(patterns) {
		if p.file == torchxFile && p.matches(dir, true) {
			return patterns[i+1:]
		}
	}
	return patterns
}

// lastMatch returns the pattern that decides about e, or nil.
func lastMatch(patterns []pattern, e entry) *pattern {
	for i, p := range slices.Backward(patterns) {
		if p.matches(e.path, e.IsDir()) {
			return &patterns[i]
		}
	}
	return nil
}
