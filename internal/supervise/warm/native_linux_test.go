package warm

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// A new release of PyTorch or NumPy may read more. This test says what to add.
func TestEveryVariableThatNativeCodeReadsIsKnown(t *testing.T) {
	shim := filepath.Join(t.TempDir(), "getenv.so")
	output, err := exec.Command("cc", "-shared", "-fPIC", "-o", shim, "testdata/getenv.c").CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	imports := exec.Command("python", "-c",
		"import os; os.write(2, b'begin'); import torch, torch._dynamo, sklearn; os._exit(0)")
	imports.Env = append(os.Environ(), "LD_PRELOAD="+shim)
	output, err = imports.CombinedOutput()
	if err != nil {
		t.Fatalf("this test needs a python with PyTorch on PATH, as make test sets up: %v", err)
	}
	_, reads, _ := strings.Cut(string(output), "begin")
	names := map[string]bool{}
	for line := range strings.Lines(reads) {
		if name, isRead := strings.CutPrefix(strings.TrimSpace(line), "getenv "); isRead {
			names[name] = true
		}
	}
	if !names["OMP_NUM_THREADS"] {
		t.Errorf("the shim missed OMP_NUM_THREADS among %v", names)
	}
	for name := range names {
		// LLVM looks up "bar" only to keep unused code linked.
		if !readOnImport(name, nil) && name != "bar" && !slices.Contains(setByPreloads, name) {
			t.Errorf("%s is read on import; add it to readNatively", name)
		}
	}
}
