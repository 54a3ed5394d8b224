package test

import (
	"strings"
	"testing"
)

func TestManyRanksFitTheLimitOnOpenFilesOrNameIt(t *testing.T) {
	u := newUser(t)
	under := func(limit, shape string, code int) *command {
		return u.command("sh", "-c", "ulimit "+limit+"; corral run -j "+shape+
			" sh -c 'ulimit -Sn; echo b >&2'").start().exits(code)
	}
	if got := under("-n 256", "29", 0).stdout.String(); strings.Count(got, "] 256\n") != 29 {
		t.Errorf("got %s", got)
	}
	got := under("-Sn 128", "40", 0).stdout.String()
	if strings.Count(got, "\n") != 40 || strings.Contains(got, "] 128\n") {
		t.Errorf("the ranks' soft limit was not raised: %s", got)
	}
	u.matches(&under("-n 1024", "300", 2).stderr, `300 processes .* hard limit \(ulimit -Hn\) is 1024; raise it`)
	u.matches(&under("-n 256", "300x1", 2).stderr, `300 replicas .* is 256; raise it`)
}

func TestAPoolNamesTheLimitOnOpenFiles(t *testing.T) {
	u := newUser(t, "driver.py", `
import os, resource, corral
resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
@corral.remote_class
class Echo:
    def echo(self):
        pass
corral.connect()
actors, files = [Echo()], []
for hog in True, False:
    try:
        while hog:
            files.append(open(os.devnull))
    except OSError:
        pass
    try:
        while True:
            actors[-1].echo()
            actors.append(Echo())
    except corral.ActorDiedError as error:
        print(error)
    files.clear()
`)
	u.matches(&u.python("driver.py").start().exits(0).stdout,
		`cannot connect .* hard limit \(ulimit -Hn\) is 128; raise`,
		`could not start: .* hard limit \(ulimit -Hn\) is 128; raise`)
}
