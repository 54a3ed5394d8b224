package envname

import "testing"

func TestANameBecomesOneThatAShellAccepts(t *testing.T) {
	for name, want := range map[string]string{"learner": "LEARNER", "env-2.b": "ENV_2_B", "café=": "CAF__"} {
		if got := Of(name); got != want {
			t.Errorf("%s becomes %s, want %s", name, got, want)
		}
	}
}
