package workspace

import (
	"fmt"
	"slices"
	"testing"
)

func TestAnAddedFolderOrPatternLeavesItsCredentialsBehind(t *testing.T) {
	root := t.TempDir()
	shell(t, root, `mkdir -p a/.ssh b/.aws c; echo '*' > .gitignore
		touch a/x a/.netrc a/.ssh/config b/y b/.aws/config c/.netrc`)
	l, _ := list(t, root)
	paths, err := Expand(root, []string{"a", "b/**", "c/.netrc"})
	if err == nil {
		err = l.Add(paths)
	}
	var files []string
	for _, e := range l.entries {
		if !e.IsDir() {
			files = append(files, e.path)
		}
	}
	slices.Sort(files)
	if err != nil || fmt.Sprint(files) != "[a/x b/y c/.netrc]" {
		t.Errorf("holds %v, %v", files, err)
	}
}
