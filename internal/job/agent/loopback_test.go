package agent

import (
	"testing"

	"github.com/corral-ml/corral/internal/host/process"
	"github.com/corral-ml/corral/spec"
)

func TestOnlyAJobOnOneMachineKeepsToLoopback(t *testing.T) {
	nested := process.Env{}
	for _, c := range []struct {
		name, bind      string
		replicas, procs int
		env             process.Env
		store, gloo     bool
	}{
		{"local replicas", "127.0.0.1:0", 2, 2, nested, true, true},
		{"nodes, submitted from a rank of that job", ":0", 2, 2, nested, false, false},
		{"one node", ":0", 1, 2, process.Env{}, true, true},
		{"a plain process", ":0", 1, 0, process.Env{}, true, false},
	} {
		role := spec.Role{NumReplicas: c.replicas, Procs: c.procs}
		a := &agent{Config: Config{Bind: c.bind, App: spec.App{Roles: []spec.Role{role}}}, role: role}
		a.keepToLoopback(c.env)
		if (c.env[loopbackVariable] != "") != c.store || (c.env["GLOO_SOCKET_IFNAME"] != "") != c.gloo {
			t.Errorf("%s: got %v", c.name, c.env)
		}
	}
}
