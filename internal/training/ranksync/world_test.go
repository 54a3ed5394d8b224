package ranksync

import (
	"bytes"
	"context"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"syscall"

	"github.com/corral-ml/corral/internal/training/checkpoint"
	"github.com/corral-ml/corral/internal/training/reports"
	"github.com/corral-ml/corral/spec"
)

// A memory is a Store for one goroutine. It calls changed after each change, which is where a kill could come.
type memory struct {
	files   map[string][]byte
	changed func()
	// full makes the writes of names that end so fail.
	full string
}

func (m *memory) Put(_ context.Context, name string, content io.Reader, _ int64) (err error) {
	if m.full != "" && strings.HasSuffix(name, m.full) {
		return syscall.ENOSPC
	}
	m.files[name], err = io.ReadAll(content)
	m.changed()
	return err
}

func (m *memory) Open(_ context.Context, name string) (io.ReadCloser, error) {
	if data, found := m.files[name]; found {
		return io.NopCloser(bytes.NewReader(data)), nil
	}
	return nil, fs.ErrNotExist
}

func (m *memory) List(context.Context) (names []string, _ error) {
	for name := range m.files {
		top, _, _ := strings.Cut(name, "/")
		names = append(names, top)
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

func (m *memory) Move(_ context.Context, from, to string) error {
	data, found := m.files[from]
	if !found {
		return fs.ErrNotExist
	}
	m.files[to] = data
	delete(m.files, from)
	m.changed()
	return nil
}

func (m *memory) Remove(_ context.Context, name string) error {
	maps.DeleteFunc(m.files, func(other string, _ []byte) bool {
		rest, within := strings.CutPrefix(other, name)
		return within && (rest == "" || rest[0] == '/')
	})
	m.changed()
	return nil
}

func (m *memory) Locate(name string) string { return name }

type failer interface{ Fatalf(string, ...any) }

// A world is a hub and its storage, with a stand-in for the desks.
type world struct {
	failer
	store   *memory
	policy  spec.Checkpoints
	hub     *Service
	team    Group
	at      []Progress
	notices []string
}

func newWorld(t failer, keep int) *world {
	store := &memory{files: map[string][]byte{}, changed: func() {}}
	return &world{failer: t, store: store, policy: spec.Checkpoints{Keep: keep}, team: Group{Attempt: -1}}
}

// start begins an attempt. A new job has lost all that was in memory.
func (w *world) start(ranks int, newJob bool) {
	if newJob || w.hub == nil {
		w.hub = &Service{Catalog: func(Group) (*checkpoint.Catalog, error) {
			notify := func(text string) { w.notices = append(w.notices, text) }
			return &checkpoint.Catalog{Store: w.store, Policy: w.policy, Record: func(reports.Record) {}, Notify: notify}, nil
		}}
	}
	w.team, w.at = Group{Attempt: w.team.Attempt + 1, Ranks: ranks, Replicas: 1}, make([]Progress, ranks)
}

func (w *world) try(rank int, call Call) Answer {
	call.Rank, call.Group = rank, w.team
	return w.hub.Answer(call)
}

func (w *world) ask(rank int, call Call) Answer {
	answer := w.try(rank, call)
	if answer.Error != "" {
		w.Fatalf("rank %d: %s", rank, answer.Error)
	}
	return answer
}

func (w *world) progress(rank int) Progress {
	now := w.at[rank]
	now.Rows = now.Rows.Clone()
	return now
}

func (w *world) survey(rank int) { w.ask(rank, Call{Progress: []Progress{w.progress(rank)}}) }

func (w *world) close() {
	var all []Progress
	for rank := range w.at {
		all = append(all, w.progress(rank))
	}
	w.ask(0, Call{Close: true, Progress: all})
}

// An upload is a part on its way. Each call of next makes one call of the hub.
type upload struct {
	*world
	rank   int
	files  map[string]string
	answer Answer
	summed bool
}

func (w *world) offer(rank int, offer Offer, files map[string]string) *upload {
	w.at[rank].Rows.Add(offer.Metrics)
	offer.At, offer.Names = w.progress(rank), slices.Sorted(maps.Keys(files))
	if offer.Folder == "" {
		offer.Folder = fmt.Sprint("/tmp/", rank)
	}
	return &upload{world: w, rank: rank, files: files, answer: w.ask(rank, Call{Offer: &offer})}
}

func (u *upload) next() (done bool) {
	stored, into := Stored{Name: u.answer.Name}, u.answer.Name
	if u.summed {
		into = checkpoint.RankFolder(into, u.rank)
	}
	for _, c := range u.answer.Copies {
		data := []byte(u.files[c.Name])
		if !c.SumOnly {
			u.store.files[into+"/"+c.Name] = data
		}
		if crc := crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli)); !u.summed {
			stored.Files = append(stored.Files, sum{File: checkpoint.File{Name: c.Name, Size: int64(len(data)), CRC32C: crc}})
		}
	}
	u.answer.Copies, u.summed = u.ask(u.rank, Call{Stored: &stored}).Copies, true
	return u.answer.Copies == nil
}

func (u *upload) fail() { u.ask(u.rank, Call{Stored: &Stored{Name: u.answer.Name, Failed: true}}) }

// view returns the files that a rank would get.
func (w *world) view(m checkpoint.Manifest, rank int) map[string]string {
	files := map[string]string{}
	for _, file := range m.Files {
		files[file.Name] = string(w.store.files[m.Name+"/"+file.Name])
	}
	for _, v := range m.Variants {
		if slices.Contains(v.Ranks, rank) {
			files[v.Name] = string(w.store.files[checkpoint.RankFolder(m.Name, v.Holder)+"/"+v.Name])
		}
	}
	return files
}
