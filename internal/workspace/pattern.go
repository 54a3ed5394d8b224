package workspace

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/corral-ml/corral/internal/textfile"
)

// A pattern is one line of a file in gitignore's syntax.
type pattern struct {
	file string
	// prefix is the file's folder, with its slash.
	prefix, glob string
	// An anchored pattern matches a path from that folder, and any other a name.
	anchored, negated, foldersOnly bool
}

func readPatterns(earlier []pattern, root, dir, name string) ([]pattern, error) {
	path := filepath.Join(root, dir, name)
	text, err := textfile.Read(path)
	patterns := slices.Clip(earlier)
	for number, line := range strings.Split(text, "\n") {
		trimmed := strings.TrimRight(line, " ")
		if backslashes := len(trimmed) - len(strings.TrimRight(trimmed, `\`)); backslashes%2 == 1 && trimmed != line {
			line = trimmed + " "
		} else if line = trimmed; line == "" || line[0] == '#' {
			continue
		}
		p := pattern{file: name, prefix: strings.TrimPrefix(dir+"/", "./")}
		line, p.negated = strings.CutPrefix(line, "!")
		line, p.foldersOnly = strings.CutSuffix(line, "/")
		p.anchored = strings.Contains(line, "/")
		// To git, braces are plain text, and "a/**" is what is in a, but not a itself.
		p.glob = strings.NewReplacer(`\\`, `\\`, `\{`, `\{`, `\}`, `\}`, "{", `\{`, "}", `\}`).Replace(strings.TrimPrefix(line, "/"))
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

// lastMatch returns the pattern that decides about e, or nil.
func lastMatch(patterns []pattern, e entry) *pattern {
	for i, p := range slices.Backward(patterns) {
		subject := e.Name()
		if p.anchored {
			subject = strings.TrimPrefix(e.path, p.prefix)
		}
		if (e.IsDir() || !p.foldersOnly) && doublestar.MatchUnvalidated(p.glob, subject) {
			return &patterns[i]
		}
	}
	return nil
}
