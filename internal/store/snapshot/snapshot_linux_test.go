package snapshot

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/corral-ml/corral/internal/host/process"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, dir string, files map[string]string) {
	t.Helper()
	for name, text := range files {
		check(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o755))
	}
}

// tick returns a time of the file system's clock that is later than any file's so far.
func tick(t *testing.T) (now time.Time) {
	t.Helper()
	probe := filepath.Join(t.TempDir(), "probe")
	for first := now; !now.After(first); {
		check(t, os.WriteFile(probe, []byte("x"), 0o600))
		info, err := os.Stat(probe)
		check(t, err)
		now = info.ModTime()
		if first.IsZero() {
			first = now
		}
	}
	return now
}

func TestShellsRunTheSubmittedTextUnderItsOwnName(t *testing.T) {
	const second = "echo second $0 $1"
	for _, c := range []struct{ name, command, script, want string }{
		{"bash", "bash s/run.sh a", `echo $0 ${BASH_SOURCE[0]} $# $1`, "s/run.sh s/run.sh 1 a"},
		{"sh", "sh -e s/run.sh a", `echo $0 $# $1; false; echo on`, "s/run.sh 1 a"},
		{"options", "s/run.sh", "#!/bin/bash -e\necho $0; false; echo on", "s/run.sh"},
		{"a trace", "bash -xu s/run.sh", "true", "++ true"},
		{"isolated Python", "python3 -I s/run.sh", "print('submitted')", "submitted"},
		{"env", "s/run.sh", "#!/usr/bin/env bash\n(return 0 2>/dev/null) || echo main $LINENO", "main 2"},
		{"sh by its path", "s/run.sh", "#!/bin/sh\ncd $(dirname $0); pwd", "LIVE/s"},
		{
			"second", "bash s/run.sh", "bash s/2.sh a; cd s; sh 2.sh b; ./2.sh c",
			"second s/2.sh a second 2.sh b second ./2.sh c",
		},
		{"second from sh", "sh s/run.sh", "sh s/2.sh a; sh -c 'echo $0' s/2.sh", "second s/2.sh a s/2.sh"},
		{"sourced", "bash s/run.sh", "source s/2.sh a; . s/2.sh b", "second s/run.sh a second s/run.sh b"},
		{"generated", "bash s/run.sh", "echo 'echo own' > s/2.sh; bash s/2.sh; sh s/2.sh; . s/2.sh", "own own own"},
		{"the site's BASH_ENV", "bash s/run.sh", "echo $SITE", "loaded"},
	} {
		t.Run(c.name, func(t *testing.T) {
			copied := Copy{Dir: filepath.Join(t.TempDir(), "code"), Of: t.TempDir()}
			write(t, copied.Dir, map[string]string{"s/run.sh": c.script, "s/2.sh": "#!/bin/bash\n" + second})
			edited := "#!/bin/bash\necho edited"
			write(t, copied.Of, map[string]string{"s/run.sh": edited, "s/2.sh": edited, "site": "SITE=loaded"})
			tick(t)
			env := process.Env{
				"PATH": os.Getenv("PATH"), "BASH_ENV": copied.Of + "/site", "CORRAL_CODE": copied.Dir,
				"CORRAL_CODE_OF": copied.Of,
			}
			check(t, copied.HookShells(env))
			words := strings.Fields(c.command)
			name, args := copied.Command(words[0], words[1:])
			program, err := process.Find(name, copied.Of, env["PATH"])
			check(t, err)
			shell := exec.Command(program, args...)
			shell.Dir, shell.Env = copied.Of, env.List()
			output, _ := shell.CombinedOutput() // some are meant to fail
			got := strings.Join(strings.Fields(string(output)), " ")
			if want := strings.ReplaceAll(c.want, "LIVE", copied.Of); got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		})
	}
}

func TestAProgramRunsFromTheCopyUntilTheJobRebuildsIt(t *testing.T) {
	copied := Copy{Dir: t.TempDir(), Of: t.TempDir()}
	for _, dir := range []string{copied.Dir, copied.Of} {
		write(t, dir, map[string]string{"built": "\x7fELF", "kept": "\x7fELF"})
	}
	since := tick(t)
	write(t, copied.Of, map[string]string{"built": "\x7fELF again"})
	check(t, copied.ReleaseChanged(since))
	for program, want := range map[string]string{"./built": "./built", "./kept": copied.Dir + "/kept", "kept": "kept"} {
		if got, _ := copied.Command(program, nil); got != want {
			t.Errorf("%s runs as %s, want %s", program, got, want)
		}
	}
}
