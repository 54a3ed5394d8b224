package stacks

import (
	"slices"
	"strings"
	"testing"
)

func FuzzEachFrameStaysWithItsThread(f *testing.F) {
	f.Add("/a/b.py", "step", "Fatal Python error\n\nThread 0x1 (most recent call first):\n  <no Python frame>")
	f.Add(`<frozen importlib>`, "<module>", "  File \"x\", line ??? in y")
	f.Fuzz(func(t *testing.T, file, function, noise string) {
		if file == "" || function == "" || strings.ContainsAny(file+function, "\n\"") {
			return
		}
		frame, want := `  File "`+file+`", line 7 in `+function+"\n", strings.TrimSuffix(file+":7 in "+function, " in ")
		main, others := parse("Thread 0x2 (most recent call first):\n" + frame + frame +
			"\nCurrent thread 0x1 (most recent call first):\n" + frame + "\n" + noise)
		if len(main) == 0 || main[0] != want || len(others) == 0 || !slices.Equal(others[0], []string{want, want}) {
			t.Errorf("got %q and %q", main, others)
		}
	})
}
