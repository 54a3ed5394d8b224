package test

import (
	"io/fs"
	"os"
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestTheGeneratedReferenceIsCurrent(t *testing.T) {
	t.Parallel()
	binary, err := exec.LookPath("corral")
	if err != nil {
		t.Fatal(err)
	}
	output, err := exec.Command("python", "../scripts/reference.py", binary, "--check").CombinedOutput()
	if err != nil {
		t.Fatalf("%v:\n%s", err, output)
	}
}

var (
	codeBlock    = regexp.MustCompile("(?ms)^```.*?^```")
	markdownLink = regexp.MustCompile(`\]\(([^):\s]+)\)`) // a URL has a colon
	heading      = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInAnchor  = regexp.MustCompile(`[^\w -]`)
	pageInSource = regexp.MustCompile(`(?:^|[^\w/]|\.\./)(docs/[\w/-]+\.(?:md|png)(?:#[\w-]+)?)`)
)

// TestTheManualHasNoBrokenLink checks the links in Markdown files, and the pages that other files name.
// Every page must also be linked from the README.
func TestTheManualHasNoBrokenLink(t *testing.T) {
	t.Parallel()
	root := os.DirFS("..")
	files := sourceFiles(t, root)
	for name, text := range files {
		pattern, base := pageInSource, "."
		if path.Ext(name) == ".md" {
			pattern, base = markdownLink, path.Dir(name)
			text = codeBlock.ReplaceAllString(text, "")
		} else if !strings.Contains(text, "docs/") {
			continue // far quicker than the pattern
		}
		for _, link := range pattern.FindAllStringSubmatch(text, -1) {
			file, anchor, hasAnchor := strings.Cut(link[1], "#")
			target := name
			if file != "" {
				target = path.Join(base, file)
			}
			if _, err := fs.Stat(root, target); err != nil {
				t.Errorf("%s refers to %s, which does not exist", name, link[1])
				continue
			}
			if hasAnchor && !slices.Contains(anchors(files[target]), anchor) {
				t.Errorf("%s refers to %s, but that page has no such heading", name, link[1])
			}
		}
		if strings.HasPrefix(name, "docs/") && !strings.Contains(files["README.md"], "("+name+")") {
			t.Errorf("README.md has no link to %s", name)
		}
	}
}

// anchors returns the names that GitHub gives to a page's headings.
func anchors(page string) (names []string) {
	for _, found := range heading.FindAllStringSubmatch(codeBlock.ReplaceAllString(page, ""), -1) {
		name := notInAnchor.ReplaceAllString(strings.ToLower(found[1]), "")
		names = append(names, strings.ReplaceAll(name, " ", "-"))
	}
	return names
}

// sourceFiles returns the text of the repository's pages and source, by path. It leaves out hidden folders, which
// hold installed tools.
func sourceFiles(t *testing.T, root fs.FS) map[string]string {
	t.Helper()
	extensions := []string{".md", ".go", ".py", ".sh", ".js", ".toml", ".yaml", ".txtar"}
	files := map[string]string{}
	err := fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && name != "." && strings.HasPrefix(entry.Name(), "."):
			return fs.SkipDir
		case entry.IsDir() || name != "Makefile" && !slices.Contains(extensions, path.Ext(name)):
			return nil
		}
		text, err := fs.ReadFile(root, name)
		files[name] = string(text)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return files
}
