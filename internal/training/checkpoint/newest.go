package checkpoint

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/corral-ml/corral/internal/store/storage"
)

// Newest returns the last manifest that can be read in a run, or the zero one. It changes nothing,
// so it needs no claim on the run.
func Newest(ctx context.Context, store storage.Store) (Manifest, error) {
	entries, err := store.List(ctx)
	if err != nil {
		return Manifest{}, err
	}
	var names []string
	for _, entry := range entries {
		name, committed := strings.CutSuffix(entry, manifestSuffix)
		if committed && numberOf(name) > 0 {
			names = append(names, name)
		}
	}
	slices.SortFunc(names, func(a, b string) int { return cmp.Compare(numberOf(b), numberOf(a)) })
	for _, name := range names {
		if slices.Contains(entries, name+damagedSuffix) {
			continue
		}
		if m, err := ReadManifest(ctx, store, name); !isDamage(err) {
			return m, err
		}
	}
	return Manifest{}, nil
}
