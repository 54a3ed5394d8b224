package trial

import (
	"fmt"
	"strings"
	"testing"

	"github.com/corral-ml/corral/internal/pool/protocol"
	"github.com/corral-ml/corral/internal/transport/frame"
)

func TestAMacroThatNothingWouldExpandIsRefused(t *testing.T) {
	for command, fine := range map[string]bool{
		"train|--lr=${lr}": true, "train|${lrr}": false, "train|${LR}": false, "train|${HOME}": false,
		"train|${lr.max}": false,
		"train|${lr:.3f}": false, "train|$${lrr}": true, "train|${oc.env:HOME}": true, "train|${app_id}": false,
		"sh|-c|train ${lr} ${SCRATCH}": true, "bash|-ec|train ${lrr}": false, "sh|-c|train ${LR}": false,
		"sh|-c|for fold in 1 2; do out=o; train ${fold} ${out}; done": true,
	} {
		if err := (Work{Command: strings.Split(command, "|")}).CheckMacros([]string{"lr"}); (err == nil) != fine {
			t.Errorf("%s: %v", command, err)
		}
	}
	if got, want := expand("${lr} $${lr} $${other} ${HOME} ${a}",
		[]byte(`{"lr":0.1,"a":"${lr}"}`)), "0.1 ${lr} ${other} ${HOME} ${lr}"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestOutputGoesToTheTrialInItsStreamsLatestHeading(t *testing.T) {
	var shown strings.Builder
	stored := map[int]string{}
	s := outputRouter{
		shown: &shown, log: func(trial int, text []byte) { stored[trial] += string(text) }, owners: map[stream]string{},
	}
	say := func(instance uint64, lines ...string) {
		text := ""
		for _, line := range lines {
			text += fmt.Sprintf("[worker %d] %s", instance, line)
		}
		s.take(protocol.Message{Client: instance, Payload: frame.Payload{Inline: []byte(text)}})
	}
	say(1, "loading\n", Task{ID: 3}.heading(), "[a 1] b\n")
	say(2, Task{Members: []Task{{ID: 4}, {ID: 5}}}.heading(), "10%\r", "20%\n")
	say(1, "cut"+Task{ID: 6}.heading(), "next\n")
	if want := "map[3:[a 1] b\ncut\n 4:10%\r20%\n 5:10%\r20%\n 6:next\n]"; fmt.Sprint(stored) != want {
		t.Errorf("stored %q, want %q", fmt.Sprint(stored), want)
	}
	if want := "[worker 1] loading\n[trial 3] [a 1] b\n[trial 4,5] 10%\r[trial 4,5] 20%\n[trial 3] cut\n" +
		"[trial 6] next\n"; shown.String() != want {
		t.Errorf("showed %q, want %q", &shown, want)
	}
}
