package hub

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"pgregory.net/rapid"

	"github.com/corral-ml/corral/internal/checkpoint"
	"github.com/corral-ml/corral/internal/property"
	"github.com/corral-ml/corral/internal/reports"
	"github.com/corral-ml/corral/internal/storage"
	"github.com/corral-ml/corral/spec"
)

// Ranks offer and store in any order, and an attempt or the whole job ends at any moment. Ranks that
// leave it to be inferred are taken to have met once, as any that train together do.
func TestWhatIsResumedIsWholeAndNeverOlderThanWhatWasAcknowledged(t *testing.T) {
	folder := t.TempDir
	property.Check(t, func(t *rapid.T) {
		must := func(err error) {
			if err != nil {
				t.Fatal(err)
			}
		}
		dir := folder()
		store, ctx := storage.Scratch{Folder: storage.Folder(dir + "/run")}, context.Background()
		policy := spec.Checkpoints{Keep: rapid.IntRange(0, 2).Draw(t, "keep")}
		sharded, counted := rapid.SampledFrom([]*bool{nil, new(true)}).Draw(t, "sharded"), rapid.Bool().Draw(t, "counted")
		var h *Hub
		const ranks = 3
		safe := 0
		for attempt := range 4 {
			if h == nil || rapid.Bool().Draw(t, "new life") {
				h = &Hub{Shelf: func(Team) (*checkpoint.Shelf, error) {
					return &checkpoint.Shelf{Store: store, Policy: policy, Record: func(reports.Record) {}, Notify: func(string) {}}, nil
				}}
			}
			ask := func(rank int, call Call) Answer {
				call.Rank, call.Team = rank, Team{Attempt: attempt, Ranks: ranks, Replicas: 1}
				answer := h.Answer(call)
				if answer.Error != "" {
					t.Fatal(answer.Error)
				}
				return answer
			}
			from := 0
			if m := ask(0, Call{Checkpoint: true}).Manifest; m != nil {
				contents := map[string]int{}
				for _, file := range m.Files {
					data, err := storage.Read(ctx, store, m.Name+"/"+file.Name)
					must(err)
					contents[string(data)]++
					_, err = fmt.Sscan(string(data), &from)
					must(err)
				}
				if len(m.Files) != ranks || len(contents) != 1 {
					t.Fatalf("resumed from %v", contents)
				}
			}
			if from < safe {
				t.Fatalf("resumed from step %d after %d was stored", from, safe)
			}
			steps, pending := [ranks]int{from, from, from}, [ranks]*Answer{}
			move := func(rank int) {
				name := fmt.Sprint("shard", rank)
				if pending[rank] == nil {
					metrics := "{}"
					if counted {
						metrics = fmt.Sprintf(`{"step":%d}`, steps[rank]+1)
					}
					pending[rank] = new(ask(rank, Call{Offer: &Offer{Folder: name, Names: []string{name}, Metrics: []byte(metrics), Sharded: sharded}}))
					return
				}
				steps[rank]++
				must(os.WriteFile(filepath.Join(dir, name), fmt.Append(nil, steps[rank], attempt), 0o600))
				files, err := checkpoint.Upload(ctx, dir, pending[rank].Copies, store, pending[rank].Name)
				must(err)
				ask(rank, Call{Stored: &Stored{Name: pending[rank].Name, Files: files}})
				pending[rank], safe = nil, min(steps[0], steps[1], steps[2])
			}
			if sharded == nil {
				move(0)
				if rapid.Bool().Draw(t, "stores alone") {
					move(0)
				}
				move(1)
			}
			for _, rank := range rapid.SliceOfN(rapid.IntRange(0, ranks-1), 0, 24).Draw(t, "moves") {
				move(rank)
			}
		}
	})
}
