package torchrun

import (
	"strings"
	"testing"

	"github.com/corral-ml/corral/internal/job/rendezvous"
	"github.com/corral-ml/corral/internal/store/logs"
	"github.com/corral-ml/corral/spec"
)

func FuzzAnAcceptedLineIsAJobThatCanMeet(f *testing.F) {
	for _, line := range []string{
		"--nnodes=1:4 --nproc_per_node 2 --rdzv-backend c10d --rdzv_endpoint [::1]:5 --rdzv-conf is_host=1,timeout=5 a.py -x",
		"--nnodes 2 --node-rank 1 --master-addr h -t3 -r 0:1,1:2 --local-ranks-filter 0 -m a", "--standalone --no-python -- sh", "--tee 1:", "-", "--nnodes 0 a",
	} {
		f.Add(line)
	}
	f.Fuzz(func(t *testing.T, line string) {
		launch, err := Parse(t.Context(), strings.Fields(line), func(string) string { return "" })
		if err != nil {
			return
		}
		role := launch.App.Roles[0]
		settings, meets := rendezvous.Of(launch.App)
		if role.Procs < 1 || role.MinReplicas > role.NumReplicas || meets != (role.NumReplicas > 1) || meets && settings.Static && settings.Rank >= role.NumReplicas {
			t.Errorf("%+v meets by %+v", role, settings)
		}
		if source := (logs.Source{Rank: 1, Stream: spec.Stderr}); launch.Console.Prefix(source) != "" && len(launch.Console.only) == 0 && !launch.Console.Shows(source) {
			t.Error("a stream with --tee is not shown")
		}
	})
}
