package checkpoint

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/corral-ml/corral/internal/reports"
	"github.com/corral-ml/corral/internal/storage"
	"github.com/corral-ml/corral/spec"
)

const (
	namePrefix = "checkpoint-"
	tagLetters = 6
	// damagedSuffix marks a folder that is set aside: never resumed from, and never removed.
	damagedSuffix = ".damaged"
)

// A Shelf is a run's committed checkpoints, for its one writer. It is not safe for concurrent use.
type Shelf struct {
	Store  storage.Store
	Policy spec.Checkpoints
	// Record hears of each change, and Notify tells the user.
	Record func(reports.Record)
	Notify func(text string)

	kept []Manifest // oldest first, without their files
	next int
}

// numberOf returns a checkpoint's place in its run, or 0 if the name is not one of ours.
func numberOf(name string) int {
	rest, ours := strings.CutPrefix(name, namePrefix)
	digits, tag, _ := strings.Cut(rest, "-")
	number, err := strconv.Atoi(digits)
	if !ours || err != nil || len(tag) != tagLetters || strings.Trim(tag, "abcdefghijklmnopqrstuvwxyz234567") != "" {
		return 0
	}
	return number
}

// Load reads what earlier jobs have committed, and removes what they left unfinished.
func (s *Shelf) Load(ctx context.Context) error {
	names, err := s.Store.List(ctx)
	if err != nil {
		return err
	}
	slices.Sort(names)
	has := func(name string) bool { _, found := slices.BinarySearch(names, name); return found }
	s.kept = nil
	s.Record(reports.Record{Run: s.Store.Locate("")})
	// Nothing is changed until every manifest has been read, since a newer Corral's run is not ours to judge.
	var repairs []func() error
	for _, entry := range names {
		name, committed := strings.CutSuffix(entry, manifestSuffix)
		s.next = max(s.next, numberOf(name))
		switch ours := numberOf(name) > 0; {
		case ours && has(name+damagedSuffix):
		case ours && committed:
			if m, err := ReadManifest(ctx, s.Store, name); err == nil {
				s.add(m)
			} else if isDamage(err) {
				repairs = append(repairs, func() error { return s.reject(ctx, name, err) })
			} else {
				return err
			}
		case ours && !has(name+manifestSuffix):
			repairs = append(repairs, func() error {
				s.Notify(fmt.Sprintf("removing %s, an incomplete checkpoint: it has no manifest", s.Store.Locate(name)))
				return s.Store.Remove(ctx, entry)
			})
		case strings.HasPrefix(entry, storage.PartialPrefix):
			repairs = append(repairs, func() error { return s.Store.Remove(ctx, entry) })
		}
	}
	for _, repair := range repairs {
		if err := repair(); err != nil {
			return err
		}
	}
	return nil
}

func (s *Shelf) add(m Manifest) {
	m.Files = nil
	at, _ := slices.BinarySearchFunc(s.kept, m, func(a, b Manifest) int { return cmp.Compare(numberOf(a.Name), numberOf(b.Name)) })
	s.kept = slices.Insert(s.kept, at, m)
	s.Record(reports.Record{Committed: &reports.Checkpoint{Name: m.Name, Number: numberOf(m.Name), Metrics: m.Metrics}})
}

func (s *Shelf) forget(name string) {
	s.kept = slices.DeleteFunc(s.kept, func(m Manifest) bool { return m.Name == name })
	s.Record(reports.Record{Removed: name})
}

func (s *Shelf) reject(ctx context.Context, name string, why error) error {
	s.forget(name)
	s.Notify(fmt.Sprintf("WARNING: %s is damaged: %v; it is set aside, and the run falls back to the checkpoint before it, if there is one", s.Store.Locate(name), why))
	return s.SetAside(ctx, name, why.Error())
}

// SetAside keeps a folder that is not committed from being removed.
func (s *Shelf) SetAside(ctx context.Context, name, why string) error {
	return storage.Write(ctx, s.Store, name+damagedSuffix, why+"\n")
}

// Latest returns the last checkpoint, without its files and unchecked, or nil.
func (s *Shelf) Latest() *Manifest {
	if len(s.kept) == 0 {
		return nil
	}
	return new(s.kept[len(s.kept)-1])
}

// Resume returns the last checkpoint that is whole, or nil. It reads every byte to tell.
func (s *Shelf) Resume(ctx context.Context) (*Manifest, error) {
	for s.Latest() != nil {
		name := s.Latest().Name
		m, err := ReadManifest(ctx, s.Store, name)
		if err == nil {
			err = m.read(ctx, s.Store, nil)
		}
		if !isDamage(err) {
			return &m, err
		}
		if err := s.reject(ctx, name, err); err != nil {
			return nil, err
		}
	}
	return nil, nil
}

// NewName returns the next checkpoint's. No other attempt can come upon it, even one that is cut off and still writing.
func (s *Shelf) NewName() string {
	s.next++
	return fmt.Sprintf("%s%06d-%s", namePrefix, s.next, strings.ToLower(rand.Text()[:tagLetters]))
}

// Commit makes a checkpoint count. Its files must be stored.
func (s *Shelf) Commit(ctx context.Context, m Manifest) error {
	err := m.write(ctx, s.Store)
	if err == nil {
		s.add(m)
	}
	return err
}

// Withdraw undoes Commit, and leaves the files.
func (s *Shelf) Withdraw(ctx context.Context, name string) error {
	err := s.Store.Remove(ctx, name+manifestSuffix)
	if err == nil {
		s.forget(name)
	}
	return err
}

// Prune removes what the policy does not keep, apart from those in use, and returns their names.
func (s *Shelf) Prune(ctx context.Context, inUse ...string) (removed []string) {
	if s.Policy.Keep == 0 {
		return nil
	}
	best := Best(s.Policy, s.kept, func(m Manifest) []byte { return m.Metrics })
	for i, m := range slices.Clone(s.kept[:max(0, len(s.kept)-s.Policy.Keep)]) {
		if i == best || slices.Contains(inUse, m.Name) {
			continue
		}
		err := s.Withdraw(ctx, m.Name)
		if err == nil {
			removed, err = append(removed, m.Name), s.Store.Remove(ctx, m.Name)
		}
		if err != nil {
			s.Notify(fmt.Sprintf("warning: an old checkpoint could not be removed: %v", err))
		}
	}
	return removed
}

// Best returns the index of the first of the best, or -1. One whose metric is missing or NaN is never the best.
func Best[T any](policy spec.Checkpoints, all []T, metrics func(T) []byte) int {
	best, bestScore := -1, 0.0
	for i, one := range all {
		score, found := reports.Number(metrics(one), policy.Metric)
		if policy.Mode == "min" {
			score = -score
		}
		if found && policy.Metric != "" && !math.IsNaN(score) && (best < 0 || score > bestScore) {
			best, bestScore = i, score
		}
	}
	return best
}
