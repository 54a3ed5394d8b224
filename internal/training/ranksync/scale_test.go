package ranksync

import (
	"fmt"
	"testing"

	"github.com/corral-ml/corral/internal/store/storage"
	"github.com/corral-ml/corral/internal/training/checkpoint"
	"github.com/corral-ml/corral/internal/training/reports"
)

// Each rank gives a part, of which only the manifest is written.
func BenchmarkShardedCheckpoint(b *testing.B) {
	for _, ranks := range []int{816, 8192} {
		b.Run(fmt.Sprint(ranks, "-ranks"), func(b *testing.B) {
			shelf := &checkpoint.Catalog{Store: storage.Scratch{Folder: storage.Folder(b.TempDir())}, Record: func(reports.Record) {}, Notify: func(string) {}}
			h, team := &Service{Catalog: func(Group) (*checkpoint.Catalog, error) { return shelf, nil }}, Group{Ranks: ranks, Replicas: ranks / 8}
			for b.Loop() {
				var name string
				for rank := range ranks {
					file := fmt.Sprint(rank)
					name = h.Answer(Call{Group: team, Rank: rank, Offer: &Offer{Names: []string{file}, Sharded: new(true)}}).Name
					h.Answer(Call{Group: team, Rank: rank, Stored: &Stored{Name: name, Files: []sum{{File: checkpoint.File{Name: file}}}}})
				}
				if latest := shelf.Latest(); latest == nil || latest.Name != name {
					b.Fatalf("%q was not committed", name)
				}
			}
		})
	}
}
