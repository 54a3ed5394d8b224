package process

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestFind(t *testing.T) {
	dir := t.TempDir()
	files := map[string]os.FileMode{"a/tool": 0o600, "b/tool": 0o700, "b/python3": 0o700, "here": 0o700}
	for name, mode := range files {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, nil, mode)); err != nil {
			t.Fatal(err)
		}
	}
	for _, c := range []struct {
		program, found, advice string
		missing                bool
	}{
		{program: "tool", found: "b/tool"},
		{program: "python", found: "b/python3"},
		{program: "./here", found: "here"},
		{program: "here", advice: "write ./here", missing: true},
		{program: "./gone", advice: "check its path", missing: true},
		{program: "a/tool", advice: "chmod +x"},
		{program: "./a", advice: "is a folder"},
	} {
		path, err := Find(c.program, dir, "a:b")
		if c.found != "" && (err != nil || path != filepath.Join(dir, c.found)) {
			t.Errorf("%s: got %s, %v", c.program, path, err)
		}
		advised := err != nil && strings.Contains(err.Error(), c.advice)
		if c.found == "" && (!advised || errors.Is(err, ErrNotFound) != c.missing) {
			t.Errorf("%s: got %v", c.program, err)
		}
	}
}

func TestPrependAddsAFolderOnce(t *testing.T) {
	for before, want := range map[string]string{"": "/a", "/a": "/a", "/a:/b": "/a:/b", "/ab": "/a:/ab"} {
		env := Env{"PATH": before}
		env.Prepend("PATH", "/a")
		if env["PATH"] != want {
			t.Errorf("%q became %q", before, env["PATH"])
		}
	}
}
