package journal

import (
	"errors"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/corral-ml/corral/internal/store/versions"
	"github.com/corral-ml/corral/internal/testkit/proptest"
	"github.com/corral-ml/corral/spec"
)

func FuzzAJournalReadsAlikeWhileItGrows(f *testing.F) {
	const sound = `{"v":1,"time":"2026-01-02T03:04:05Z","kind":"replica","role":"a","replica":1,"state":"RUNNING"}
{"v":1,"kind":"restart","failure":{"reason":"error","exit_code":3},"text":"again"}
{"v":1,"kind":"later","more":1}
{"v":1,"kind":"end","state":"FAILED","failure":{"role":"a","replica":7}}
`
	f.Add(sound, uint(120))
	f.Add(sound+"{\n", uint(0))
	f.Add(`{"v":2}`+"\n", uint(3))
	app := spec.App{Roles: []spec.Role{{Name: "a", NumReplicas: 2}}}
	f.Fuzz(func(t *testing.T, text string, cut uint) {
		whole, err := (&Reader{Path: proptest.File(t, "journal", text)}).Next()
		if err != nil {
			if !strings.Contains(err.Error(), "is damaged") && !versions.IsNewer(err) {
				t.Error(err)
			}
			return
		}
		growing := Reader{Path: proptest.File(t, "journal", text[:cut%uint(len(text)+1)])}
		first, err := growing.Next()
		err = errors.Join(err, os.WriteFile(growing.Path, []byte(text), 0o600))
		rest, restErr := growing.Next()
		err = errors.Join(err, restErr)
		if err != nil || len(whole) != strings.Count(text, "\n") || !reflect.DeepEqual(append(first, rest...), whole) {
			t.Errorf("got %v and %v, want %v: %v", first, rest, whole, err)
		}
		if status := Replay(app, whole); (status.ExitCode != nil) != (Ending(whole) != nil) {
			t.Errorf("its status is %+v", status)
		}
	})
}
