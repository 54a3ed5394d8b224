package test

import (
	"errors"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/corral-ml/corral/internal/testkit/testhome"
)

func TestScripts(t *testing.T) {
	t.Parallel()
	testscript.Run(t, testscript.Params{
		Dir: "testdata/script",
		Setup: func(env *testscript.Env) error {
			env.Vars = append(env.Vars, isolated(env.WorkDir)...)
			env.Defer(func() {
				for _, complaint := range testhome.LeftBehind(env.WorkDir) {
					t.Error(complaint)
				}
			})
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			// exits CODE PROGRAM ARGS... runs a program that must exit with that code.
			"exits": func(ts *testscript.TestScript, _ bool, args []string) { exits(ts, args[0], args[1:]) },
			// refused PATTERN ARGS... runs corral, which must print just one matching line and exit 2.
			"refused": func(ts *testscript.TestScript, _ bool, args []string) {
				exits(ts, "2", append([]string{"corral"}, args[1:]...))
				said := ts.ReadFile("stderr")
				if strings.Count(said, "\n") != 1 || !strings.Contains(said, args[0]) || ts.ReadFile("stdout") != "" {
					ts.Fatalf("want one line on stderr that holds %q", args[0])
				}
			},
			// await FILE waits until the file exists.
			"await": func(ts *testscript.TestScript, _ bool, args []string) {
				if !eventually(func() bool { _, err := os.Stat(ts.MkAbs(args[0])); return err == nil }) {
					ts.Fatalf("%s never appeared", args[0])
				}
			},
			// capture NAME sets a variable to the last command's stdout.
			"capture": func(ts *testscript.TestScript, _ bool, args []string) {
				ts.Setenv(args[0], strings.TrimSpace(ts.ReadFile("stdout")))
			},
		},
	})
}

func exits(ts *testscript.TestScript, want string, command []string) {
	code := 0
	err := ts.Exec(command[0], command[1:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		code = exit.ExitCode()
	} else {
		ts.Check(err)
	}
	if strconv.Itoa(code) != want {
		ts.Fatalf("exit code %d, want %s", code, want)
	}
}
