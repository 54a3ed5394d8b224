package fdlimit

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/corral-ml/corral/spec"
)

func TestAJobMustFitTheLimit(t *testing.T) {
	original := limit()
	if err := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 256, Max: original.Max}); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = syscall.Setrlimit(syscall.RLIMIT_NOFILE, &original) })
	const fits = "<nil>"
	for _, c := range []struct {
		roles []spec.Role
		want  string
	}{
		{[]spec.Role{{NumReplicas: 1, Procs: 29}}, fits},
		{[]spec.Role{{NumReplicas: 1, Procs: 30}}, "30 processes on one node need about 261 open files"},
		{[]spec.Role{{NumReplicas: 100}, {NumReplicas: 100}}, "200 replicas need"},
		// Only the first replica of all connects to the others.
		{[]spec.Role{{NumReplicas: 1}, {NumReplicas: 100, Procs: 29}}, fits},
	} {
		if err := CheckApp(spec.App{Roles: c.roles}); !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("got %v, want %s", err, c.want)
		}
	}
	if err := Explain(fmt.Errorf("pipe: %w", syscall.EMFILE)); !strings.Contains(err.Error(), "(ulimit -Hn) is 256") {
		t.Error(err)
	}
}
