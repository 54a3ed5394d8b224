package pycmd

import (
	"fmt"
	"strings"
	"testing"

	"github.com/corral-ml/corral/spec"
)

func TestALauncherInEachRankIsRefused(t *testing.T) {
	const allowed = "<nil>"
	for _, c := range []struct {
		replicas, procs int
		line, want      string
	}{
		{
			1, 2, "torchrun --nproc-per-node 2 train.py --lr 1",
			"leave torchrun and its flags out, as in: corral run -j 1x2 train.py",
		},
		{1, 2, "python -m torch.distributed.run train.py", "would run torchrun"},
		{1, 2, "/env/bin/python /env/bin/accelerate launch train.py", "would run accelerate launch"},
		{1, 2, "python -m accelerate.commands.launch -m pkg", "corral run -j 1x2 SCRIPT"},
		{2, 4, "deepspeed --num_nodes 2 train.py", "each of the 8 ranks would run deepspeed"},
		{1, 2, "fabric run train.py", "would run fabric run"},
		{1, 2, "corral torchrun --standalone train.py", "would run corral torchrun"},
		{1, 2, "corral status last", allowed},
		{2, 1, "torchrun --standalone train.py", "corral run -j 2x1 train.py"},
		{2, 1, "torchrun --nnodes=1 --node_rank 0 train.py", "separate training"},
		{2, 1, "torchrun --nnodes 2 --nproc-per-node 8 train.py", allowed},
		{2, 1, "accelerate launch --config_file c.yaml --machine_rank 1 train.py", allowed},
		{1, 1, "torchrun --nproc-per-node 2 train.py", allowed},
		{4, 0, "torchrun --standalone train.py", allowed},
		{1, 2, "accelerate env", allowed},
		{1, 2, "python train.py torchrun", allowed},
		{1, 2, "python torchrun.py", allowed},
	} {
		words := strings.Fields(c.line)
		err := CheckLauncher(spec.Role{NumReplicas: c.replicas, Procs: c.procs}, words[0], words[1:])
		if !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%dx%d %s: got %v, want %s", c.replicas, c.procs, c.line, err, c.want)
		}
	}
}
