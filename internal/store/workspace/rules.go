package workspace

import (
	"context"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// IgnoreFile has gitignore's syntax, and overrides all other rules on what a snapshot holds.
const IgnoreFile = ".corralignore"

const torchxFile = ".torchxignore"

// rules decide which entries of one folder are left out.
type rules struct {
	private fs.FileInfo
	// own holds the patterns of .corralignore and .torchxignore files.
	own []pattern
	// In a repository, git itself says what is ignored, so that tracked files are kept. Elsewhere, ignoredByGit is nil
	// and .gitignore files are read.
	ignoredByGit map[string]bool
	gitignore    []pattern
	// excluded is why the folder's entries are left out, unless a negated pattern in own includes them.
	excluded string
	// trusted says that this is a folder of credentials that the user has asked for.
	trusted bool
}

// enter returns the rules inside dir.
func (r rules) enter(ctx context.Context, root, dir string, children []fs.DirEntry) (_ rules, err error) {
	has := func(name string) bool {
		return slices.ContainsFunc(children, func(child fs.DirEntry) bool { return child.Name() == name })
	}
	if dir == "." || has(".git") {
		r.ignoredByGit, r.gitignore = askGit(ctx, root, dir), nil
	}
	if dir != "." {
		r.own = patternsInside(r.own, dir)
	} else if has(torchxFile) {
		r.own, err = readTorchXPatterns(root)
	}
	if err == nil && has(IgnoreFile) {
		r.own, err = readPatterns(r.own, root, dir, IgnoreFile)
	}
	if err == nil && has(".gitignore") && r.ignoredByGit == nil {
		r.gitignore, err = readPatterns(r.gitignore, root, dir, ".gitignore")
	}
	return r, err
}

// askGit returns the ignored paths under dir, or nil if dir is not part of a repository.
func askGit(ctx context.Context, root, dir string) map[string]bool {
	git := exec.CommandContext(ctx, "git", "ls-files", "-z", "--others", "--ignored", "--exclude-standard",
		"--directory")
	git.Dir = filepath.Join(root, dir)
	output, err := git.Output()
	if err != nil {
		return nil
	}
	ignored := map[string]bool{}
	for name := range strings.SplitSeq(strings.TrimSuffix(string(output), "\x00"), "\x00") {
		if name == "./" {
			return nil // the folder itself is ignored, so it is no part of that repository
		}
		ignored[path.Join(dir, name)] = true
	}
	return ignored
}

// exclude returns why e stays behind, or "".
func (r rules) exclude(root string, e entry) string {
	if !e.IsDir() && !e.Mode().IsRegular() && e.Mode()&fs.ModeSymlink == 0 {
		return "not a file"
	}
	own := lastMatch(r.own, e)
	switch {
	case own != nil && !own.negated:
		return own.file
	case (own != nil || r.excluded == "") && !r.trusted && !r.asksFor(e) && e.isCredential(root):
		return whyCredential
	case own != nil:
		return ""
	}
	holds := func(name string) bool {
		_, err := os.Lstat(filepath.Join(root, e.path, name))
		return err == nil
	}
	switch ignored := lastMatch(r.gitignore, e); {
	case r.excluded != "":
		return r.excluded
	case ignored != nil && !ignored.negated || r.ignoredByGit[e.path]:
		return ".gitignore"
	case e.Name() == ".git":
		return "git's history"
	case e.IsDir() && (holds("pyvenv.cfg") || holds("conda-meta")):
		return "a Python environment"
	}
	return ""
}

// includesInside reports whether a negated pattern in own includes a path inside the folder e.
func (r rules) includesInside(e entry) bool {
	return e.IsDir() && slices.ContainsFunc(r.own, func(p pattern) bool {
		return p.negated && strings.HasPrefix(p.prefix+p.glob, e.path+"/")
	})
}
