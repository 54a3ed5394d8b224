package checkpoint

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/corral-ml/corral/internal/store/storage"
	"github.com/corral-ml/corral/internal/training/reports"
	"github.com/corral-ml/corral/spec"
)

const (
	namePrefix = "checkpoint-"
	tagLetters = 6
	// damagedSuffix marks a folder that is set aside: never resumed from, and never removed.
	damagedSuffix = ".damaged"
	// undecidedSuffix marks a folder that may lack a part. The file is the manifest that it would have.
	undecidedSuffix = ".undecided"
)

// A Catalog is a run's committed checkpoints, for its one writer. It is not safe for concurrent use.
type Catalog struct {
	Store  storage.Store
	Policy spec.Checkpoints
	// Record hears of each change, and Notify tells the user.
	Record func(reports.Record)
	Notify func(text string)

	kept      []Manifest // oldest first, without their files
	undecided map[string]bool
	next      int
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
func (s *Catalog) Load(ctx context.Context) error {
	names, err := s.Store.List(ctx)
	if err != nil {
		return err
	}
	slices.Sort(names)
	has := func(name string) bool { _, found := slices.BinarySearch(names, name); return found }
	s.kept, s.undecided = nil, map[string]bool{}
	s.Record(reports.Record{Run: s.Store.Locate("")})
	// Nothing is changed until every manifest has been read, since a newer Corral's run is not ours to judge.
	var repairs []func() error
	for _, entry := range names {
		name, committed := strings.CutSuffix(entry, manifestSuffix)
		name = strings.TrimSuffix(name, ranksSuffix)
		s.next = max(s.next, numberOf(name))
		switch ours := numberOf(name) > 0; {
		case ours && has(name+damagedSuffix):
		case ours && has(name+undecidedSuffix) && !has(name+manifestSuffix):
			s.undecided[name] = true
		case ours && committed:
			if has(name + undecidedSuffix) {
				repairs = append(repairs, func() error { return s.Store.Remove(ctx, name+undecidedSuffix) })
			}
			if m, err := ReadManifest(ctx, s.Store, name); err == nil {
				s.add(m)
			} else if isDamage(err) {
				repairs = append(repairs, func() error { return s.reject(ctx, name, err) })
			} else {
				return err
			}
		case ours && !has(name+manifestSuffix):
			repairs = append(repairs, func() error {
				s.Notify(fmt.Sprintf("removing %s, an incomplete checkpoint: it has no manifest", s.Store.Locate(entry)))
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

// add lists a checkpoint, or takes a newer manifest of one that is listed.
func (s *Catalog) add(m Manifest) {
	m.Files, m.Variants = nil, nil
	m.NonFinite = append(reports.NonFinite(m.Metrics), m.NonFinite...) // early manifests do not list them
	if i := s.index(m.Name); i >= 0 {
		s.kept[i] = m
		return
	}
	at, _ := slices.BinarySearchFunc(s.kept, m, func(a, b Manifest) int {
		return cmp.Compare(numberOf(a.Name), numberOf(b.Name))
	})
	s.kept = slices.Insert(s.kept, at, m)
	s.Record(reports.Record{Committed: &reports.Checkpoint{Name: m.Name, Number: numberOf(m.Name), Metrics: m.Metrics}})
}

func (s *Catalog) index(name string) int {
	return slices.IndexFunc(s.kept, func(m Manifest) bool { return m.Name == name })
}

func (s *Catalog) forget(name string) {
	s.kept = slices.DeleteFunc(s.kept, func(m Manifest) bool { return m.Name == name })
	s.Record(reports.Record{Removed: name})
}

func (s *Catalog) reject(ctx context.Context, name string, why error) error {
	s.forget(name)
	s.Notify(fmt.Sprintf("WARNING: %s is damaged: %v; it is set aside, and the run falls back to the checkpoint before it, if there is one", s.Store.Locate(name), why))
	return storage.Write(ctx, s.Store, name+damagedSuffix, why.Error()+"\n")
}

func (m Manifest) resumable() bool { return !m.Extra }

// Latest returns the last checkpoint to resume from, without its files and unchecked, or nil.
func (s *Catalog) Latest() *Manifest {
	if i := s.last(Manifest.resumable); i >= 0 {
		return new(s.kept[i])
	}
	return nil
}

func (s *Catalog) last(wanted func(Manifest) bool) int {
	for i, m := range slices.Backward(s.kept) {
		if wanted(m) {
			return i
		}
	}
	return -1
}

// Resume returns the last checkpoint that is whole, or nil. It reads every byte to tell.
func (s *Catalog) Resume(ctx context.Context) (*Manifest, error) {
	for s.Latest() != nil {
		name := s.Latest().Name
		m, err := ReadManifest(ctx, s.Store, name)
		if err == nil {
			err = read(ctx, m.allFiles(), s.Store, nil)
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
func (s *Catalog) NewName() string {
	s.next++
	return fmt.Sprintf("%s%06d-%s", namePrefix, s.next, strings.ToLower(rand.Text()[:tagLetters]))
}

// Commit makes a checkpoint count, or replaces its manifest. Its files must be stored.
func (s *Catalog) Commit(ctx context.Context, m Manifest) error {
	if err := m.write(ctx, s.Store, manifestSuffix); err != nil {
		return err
	}
	s.add(m)
	if s.undecided[m.Name] {
		delete(s.undecided, m.Name)
		_ = s.Store.Remove(ctx, m.Name+undecidedSuffix) // the manifest overrules it
	}
	return nil
}

// Hold keeps a checkpoint that may lack a part, without letting it count. It undoes Commit.
func (s *Catalog) Hold(ctx context.Context, m Manifest) error {
	if s.index(m.Name) >= 0 {
		if err := s.Store.Move(ctx, m.Name+manifestSuffix, m.Name+undecidedSuffix); err != nil {
			return err
		}
		s.forget(m.Name)
	} else if err := m.write(ctx, s.Store, undecidedSuffix); err != nil {
		return err
	}
	s.undecided[m.Name] = true
	return nil
}

// Adoption says how the user can make a checkpoint that is held count.
func Adoption(name string) string {
	return fmt.Sprintf("rename %s to %s", name+undecidedSuffix, name+manifestSuffix)
}

// Undecided returns the newest checkpoint that is held, if it is newer than all that count.
func (s *Catalog) Undecided() (newest string) {
	floor := 0
	if latest := s.Latest(); latest != nil {
		floor = numberOf(latest.Name)
	}
	for name := range s.undecided {
		if numberOf(name) > floor {
			newest, floor = name, numberOf(name)
		}
	}
	return newest
}

// Discard removes all there is of a checkpoint. What it leaves of a folder, the next job removes.
func (s *Catalog) Discard(ctx context.Context, name string) error {
	if s.index(name) >= 0 {
		if err := s.Store.Remove(ctx, name+manifestSuffix); err != nil {
			return err
		}
		s.forget(name)
	} else if s.undecided[name] {
		if err := s.Store.Remove(ctx, name+undecidedSuffix); err != nil {
			return err
		}
		delete(s.undecided, name)
	}
	return errors.Join(s.Store.Remove(ctx, name), s.Store.Remove(ctx, RanksFolder(name)))
}

// Prune removes what the policy does not keep, apart from those in use, and returns their names.
func (s *Catalog) Prune(ctx context.Context, inUse ...string) (removed []string) {
	for _, name := range s.surplus() {
		if slices.Contains(inUse, name) {
			continue
		}
		if err := s.Discard(ctx, name); err != nil {
			s.Notify(fmt.Sprintf("warning: an old checkpoint could not be removed: %v", err))
		}
		if s.index(name) < 0 && !s.undecided[name] {
			removed = append(removed, name)
		}
	}
	return removed
}

// surplus returns those that are neither among the latest, nor the best, nor the last of their kind to fall back on.
func (s *Catalog) surplus() (names []string) {
	old := len(s.kept) - s.Policy.Keep
	if s.Policy.Keep == 0 || old < 0 {
		return nil
	}
	latest := s.last(Manifest.resumable)
	lastSure := s.last(func(m Manifest) bool { return m.resumable() && !m.Unconfirmed })
	spared := []int{latest, lastSure, Best(s.Policy, s.kept, func(m Manifest) []byte { return m.Metrics })}
	if latest >= 0 {
		// Metric by metric, since one may never have been finite.
		for _, metric := range s.kept[latest].NonFinite {
			finite := func(m Manifest) bool { return m.resumable() && !slices.Contains(m.NonFinite, metric) }
			spared = append(spared, s.last(finite))
		}
	}
	for i, m := range s.kept[:old] {
		if !slices.Contains(spared, i) {
			names = append(names, m.Name)
		}
	}
	for name := range s.undecided {
		if lastSure >= 0 && numberOf(name) < numberOf(s.kept[min(old, lastSure)].Name) {
			names = append(names, name)
		}
	}
	return names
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
