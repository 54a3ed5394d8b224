package warm

import (
	"fmt"
	"strings"
	"testing"
)

func TestChoose(t *testing.T) {
	for _, c := range []struct {
		imports map[string]bool
		want    string
	}{
		{
			map[string]bool{
				"os": true, "torch": true, "torch.nn": true, "torch.utils.tensorboard": true, "wandb": true,
			}, "[torch torch.nn]",
		},
		{map[string]bool{"torch.nn": false, "pandas": false}, "[torch]"},
		{map[string]bool{"lightning": true}, "[lightning torch]"},
		{map[string]bool{"timm": true, "transformers": false}, "[torch]"},
		{map[string]bool{"isaacgym": true, "torch": true}, "isaacgym, which must come before"},
	} {
		if got := fmt.Sprint(choose(source{imports: c.imports, hasTorch: true})); !strings.Contains(got, c.want) {
			t.Errorf("%v: got %s, want %s", c.imports, got, c.want)
		}
	}
}

func TestAdviceShowsNoCredential(t *testing.T) {
	advice := (Write{Name: "HF_TOKEN", How: "set", Value: "made-up-1"}).advice()
	if strings.Contains(advice, "made-up") {
		t.Error(advice)
	}
}

func TestATemplateThatTouchedCUDAIsNeverForked(t *testing.T) {
	for _, p := range []templateReport{{CUDA: true}, {Opened: []string{"/dev/urandom", "/dev/nvidiactl"}}} {
		err := checkTemplate(p, source{}, func(string) bool { return false })
		if err == nil || !strings.Contains(err.Error(), "CUDA") {
			t.Errorf("%+v: got %v", p, err)
		}
	}
}
