package checkpoint

import (
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/corral-ml/corral/internal/store/storage"
	"github.com/corral-ml/corral/internal/store/versions"
	"github.com/corral-ml/corral/internal/testkit/proptest"
)

func FuzzAManifestNamesOnlyItsOwnFiles(f *testing.F) {
	const sound = `{"v": 1, "name": "c", "time": "2026-01-02T03:04:05Z", "metrics": {"loss": 1}, ` +
		`"files": [{"name": "a/w.pt", "size": 3, "crc32c": 7}]}`
	proptest.Seeds(f, sound, sound[:50], strings.Replace(sound, "a/w.pt", "a/../../w.pt", 1),
		strings.Replace(sound, "a/w.pt", "/w.pt", 1), `{"name": 1, "time": 1, "v": 2}`)
	f.Fuzz(func(t *testing.T, text string) {
		store := storage.Folder(filepath.Dir(proptest.File(t, "c.json", text)))
		m, err := ReadManifest(t.Context(), store, "c")
		if err != nil {
			if isDamage(err) == versions.IsNewer(err) {
				t.Error("it is neither damaged nor newer:", err)
			}
			return
		}
		for _, file := range m.Files {
			if !strings.HasPrefix(path.Join("/run/c", file.Name)+"/", "/run/c/") {
				t.Errorf("it names %q", file.Name)
			}
		}
		if err := m.write(t.Context(), store, manifestSuffix); err != nil {
			t.Fatal(err)
		}
		if again, err := ReadManifest(t.Context(), store, "c"); err != nil || !slices.Equal(again.Files, m.Files) {
			t.Errorf("%+v reads back as %+v, %v", m, again, err)
		}
	})
}
