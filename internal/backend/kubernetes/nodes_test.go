package kubernetes

import (
	"runtime"
	"testing"

	core "k8s.io/api/core/v1"

	"github.com/corral-ml/corral/spec"
)

func TestTheAgentSuitsTheNodes(t *testing.T) {
	likely, other := "amd64", "arm64"
	if runtime.GOOS == "linux" && runtime.GOARCH == other {
		likely, other = other, likely
	}
	for _, c := range []struct {
		stated string
		nodes  []string
		want   string
	}{
		{"", nil, likely},
		{"", []string{other, other}, other},
		{"", []string{other, likely}, likely},
		{other, nil, other},
	} {
		nodes := make([]core.Node, len(c.nodes))
		for i, arch := range c.nodes {
			nodes[i].Status.NodeInfo.Architecture = arch
		}
		config := spec.RunConfig{"node_selector": map[string]string{core.LabelArchStable: c.stated}}
		if got := archOf(config, nodes); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}
