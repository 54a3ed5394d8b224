package stacks

import (
	"fmt"
	"testing"

	"github.com/corral-ml/corral/internal/host/process"
	"github.com/corral-ml/corral/spec"
)

func TestTheOddRanksComeFirst(t *testing.T) {
	at := func(frame string) spec.Stack { return spec.Stack{Frames: []string{frame, "train.py:9 in <module>"}} }
	reduce := at("/x/torch/distributed/distributed_c10d.py:1 in all_reduce")
	backward := at("/x/torch/autograd/graph.py:1 in _engine_run_backward")
	load, step := at("data.py:1 in load"), at("train.py:5 in step")
	stopped := new(Sampler).Sample([]process.Info{{Suspended: true}}, false)
	for want, ranks := range map[string][]spec.Stack{
		"[1]! [0]":       {backward, load},
		"[1 2]! [0]":     {reduce, load, load},
		"[2]! [0 1]":     {reduce, reduce, backward},
		"[0]! [1 2]":     {load, step, step},
		"[2]! [1] [0 3]": {reduce, load, stopped, reduce},
		"[1]! [0 2]":     {{Note: finished}, load, {Note: finished}},
		"[0] [1]":        {load, step},
		"[0 1]":          {reduce, reduce},
	} {
		for rank := range ranks {
			ranks[rank].Ranks = []int{rank}
		}
		got := ""
		for _, group := range Group(ranks) {
			got += fmt.Sprint(" ", group.Ranks)
			if group.Suspect != "" {
				got += "!"
			}
		}
		if got[1:] != want {
			t.Errorf("got %s, want %s", got[1:], want)
		}
	}
}

func TestCorralsWrappersDoNotHideACollective(t *testing.T) {
	frames, _ := parse(`Stack (most recent call first):
  File "/h/sdk/1/corral/_adapters/progress.py", line 63 in wait
  File "/x/torch/distributed/distributed_c10d.py", line 5356 in barrier
  File "/h/sdk/1/corral/_adapters/collectives.py", line 33 in watched
  File "train.py", line 10 in <module>
`)
	if len(frames) != 2 || !Deadlocked([]spec.Stack{{Frames: frames}}) {
		t.Errorf("a rank at %q is not seen to wait", frames)
	}
}
