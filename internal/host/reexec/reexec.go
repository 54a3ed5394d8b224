// Package reexec lets a program start copies of itself as Corral's keeper and
// agents, so that a job needs nothing installed.
package reexec

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"sync/atomic"
)

// Entrypoint marks a role whose processes are copies of the program that submitted it.
const Entrypoint = "corral:self"

const selfOnLinux = "/proc/self/exe"

var (
	modes = map[string]func(args []string) error{}
	// dispatchStack is the call stack of Dispatch, or nil before it has been called.
	dispatchStack atomic.Pointer[[]uintptr]
)

// Register adds a mode in which a copy of the program can run. Call it from init.
func Register(mode string, main func(args []string) error) { modes[mode] = main }

// Dispatch runs the mode that the first argument names, and exits. It returns if that names no mode.
func Dispatch() {
	stack := make([]uintptr, 16)
	dispatchStack.Store(new(stack[:runtime.Callers(1, stack)]))
	if len(os.Args) < 2 || modes[os.Args[1]] == nil {
		return
	}
	// Set the name that ps shows, which would otherwise be "exe".
	_ = os.WriteFile("/proc/self/comm", []byte(filepath.Base(os.Args[0])), 0)
	if err := modes[os.Args[1]](os.Args[2:]); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", os.Args[1], err)
		os.Exit(1)
	}
	os.Exit(0)
}

// Command returns the program and arguments that start a copy in the given
// mode. On Linux that works even after the program's file has been replaced.
func Command(mode string, args ...string) (path string, argv []string, err error) {
	path, err = Self()
	return path, append([]string{os.Args[0], mode}, args...), err
}

// Self returns a path that runs this program.
func Self() (string, error) {
	switch {
	case dispatchStack.Load() == nil:
		return "", errors.New("this program cannot run jobs yet; call corral.Init() at the top of main")
	case runtime.GOOS == "linux":
		return selfOnLinux, nil
	}
	return os.Executable()
}
