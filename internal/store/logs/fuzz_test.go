package logs

import (
	"errors"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/corral-ml/corral/internal/store/versions"
	"github.com/corral-ml/corral/spec"
)

func FuzzAnyIndexPlaysTheStartOfALog(f *testing.F) {
	const log = "one\ntwo\rthree"
	f.Add(slices.Concat(entry{End: 2}.encode(), entry{End: 9}.encode(), entry{End: 13, Closed: true}.encode()), true)
	f.Add(slices.Concat(entry{End: math.MaxInt64}.encode(), entry{End: -5}.encode(), entry{Stream: 9}.encode(),
		[]byte{1}), true)
	f.Add(slices.Concat(entry{End: math.MinInt64}.encode(), entry{End: 4, Closed: true}.encode(),
		make([]byte, entrySize)), false)
	f.Fuzz(func(t *testing.T, index []byte, wholeLines bool) {
		root, source := t.TempDir(), Source{Role: "a", Stream: spec.Stdout}
		err := errors.Join(
			os.MkdirAll(source.dir(root), 0o700),
			os.WriteFile(source.path(root), []byte(log), 0o600),
			os.WriteFile(indexPath(root, "a", 0), index, 0o600),
		)
		if err != nil {
			t.Fatal(err)
		}
		var played string
		player := NewPlayer(root, spec.App{Roles: []spec.Role{{Name: "a", NumReplicas: 1}}},
			func(s Source) bool { return s == source }, wholeLines, func(chunk Chunk) error {
				played += string(chunk.Data)
				return nil
			})
		defer player.Close()
		_, err = player.Refresh()
		err = errors.Join(err, player.PlayAll(), player.Finish())
		if err != nil && !versions.IsNewer(err) || !strings.HasPrefix(log, played) {
			t.Errorf("it plays %q, %v", played, err)
		}
	})
}
