// Package strategy chooses the next configuration to try.
//
// A proposal depends only on the seed, on the trials that have begun and ended, and under repeat on the budget that is
// left. Whatever a method keeps between proposals is a cache. So a resumed search goes on as it would have.
//
// methods.go says how to add a strategy.
package strategy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/corral-ml/corral/internal/search/methodspec"
	"github.com/corral-ml/corral/internal/search/space"
)

const (
	// quickDraws random points are tried before a space is scanned in order. A space that is larger than maxScanned
	// gets maxDraws instead.
	quickDraws = 100
	maxDraws   = 100_000
	// maxTries is how many candidates a method makes before it settles for a nearby or a random point.
	maxTries   = 64
	maxScanned = 10_000_000
)

// ErrUsedUp says that no configuration is left to propose.
var ErrUsedUp = errors.New("its space is used up")

// errNoneFound is ErrUsedUp for a space that is too large to be sure of.
var errNoneFound = fmt.Errorf("%w, as far as %d draws can tell: none was new and met the constraints", ErrUsedUp,
	maxDraws)

// A Searcher is not safe for concurrent use.
type Searcher struct {
	// Spent is the share of the budget that has been used, if there is one.
	Spent float64

	space  *space.Space
	method method
	seed   uint64
	repeat bool

	// begun is in the order of beginning, and done in that of ending. A skipped trial is not in done.
	begun, pending, done []*trial
	seen                 map[string]*configuration
	// recovered and failedAgain count the retries of configurations that had only ever failed, by their outcome.
	recovered, failedAgain int
	// finished has the losses of the latest trials that ran to their end.
	finished [][]float64

	selection selection
	scan      *walk
	constraintState
}

// New returns the searcher for a method such as "tpe:startup=20". With repeat, equal params are noisy draws of one
// mean, and may be proposed again.
func New(name string, s *space.Space, seed uint64, repeat bool) (*Searcher, error) {
	m, err := methodspec.Make("strategy", cmp.Or(name, Default), methods)
	if _, isGrid := m.(*grid); isGrid && repeat {
		err = errors.New("a grid has each configuration once; leave out repeat, or add a parameter for the seed")
	} else if whole := s.Grid(1); isGrid && !whole.Numbered() {
		err = errors.New("the space is too large for a grid; choose another strategy")
	}
	return &Searcher{space: s, method: m, seed: seed, repeat: repeat, seen: map[string]*configuration{}}, err
}

// Propose returns the params to begin next, or ErrUsedUp. Cancelling ctx stops it, and the searcher is then unusable.
func (s *Searcher) Propose(ctx context.Context) (string, error) {
	s.interrupted = func() error { return context.Cause(ctx) }
	random := s.randomAt(uint64(len(s.begun)) + 1)
	var p space.Point
	if s.retests() && s.isRetestTurn() {
		p = s.retest(random, false)
	}
	if p == nil && !s.scanned() {
		p = s.method.propose(s, random)
	}
	if _, isGrid := s.method.(*grid); p == nil && !isGrid {
		p = s.sampleNew(random)
	}
	if p == nil && s.repeat {
		p = s.pickRepeat(random)
	}
	if p == nil {
		s.giveUp()
	}
	switch {
	case s.failure != nil:
		return "", s.failure
	case p == nil && s.space.Grid(0).Size > maxScanned:
		return "", errNoneFound
	case p == nil:
		return "", ErrUsedUp
	}
	return s.space.Render(p), nil
}

// scanned reports whether every point has been found unacceptable.
func (s *Searcher) scanned() bool {
	return s.scan != nil && s.scan.grid.Size <= maxScanned && s.scan.taken == uint64(s.scan.grid.Size)
}

func (s *Searcher) randomAt(place uint64) *rand.Rand {
	// PCG's first draws are similar for similar seeds, so the seeds are mixed first.
	mixer := rand.NewPCG(s.seed, place)
	return rand.New(rand.NewPCG(mixer.Uint64(), mixer.Uint64()))
}

// accepts reports whether a method may propose p. Only random search repeats itself: the others leave that to retest.
func (s *Searcher) accepts(p space.Point) bool {
	params := s.space.Render(p)
	return (s.seen[params] == nil || s.repeat && !s.retests()) && s.permits(params)
}

// sampleNew draws an acceptable point, or returns nil if there seems to be none.
func (s *Searcher) sampleNew(random *rand.Rand) space.Point {
	for draws := 0; draws < maxDraws && s.failure == nil; draws++ {
		if draws == quickDraws {
			if s.scan == nil {
				s.scan = newWalk(s.space.Grid(0), s.randomAt(0))
			}
			if s.scan.grid.Size <= maxScanned && (!s.repeat || s.retests()) {
				return s.scan.next(s)
			}
		}
		if p := s.space.Sample(random); s.accepts(p) {
			return p
		}
	}
	return s.mutateTried(random)
}

// mutateTried looks next to what has been tried, for constraints that too few random draws meet.
func (s *Searcher) mutateTried(random *rand.Rand) space.Point {
	for draws := 0; draws < maxDraws && s.failure == nil && s.begun != nil; draws++ {
		p := slices.Clone(s.locate(s.begun[random.IntN(len(s.begun))])[0].point)
		for range 1 + draws%3 {
			s.mutate(p, random)
		}
		if s.accepts(p) {
			return p
		}
	}
	return nil
}

// nearestAccepted returns p if it is acceptable, or else the nearest acceptable row of a table, or else nil.
func (s *Searcher) nearestAccepted(p space.Point) space.Point {
	if s.accepts(p) {
		return p
	}
	var nearest space.Point
	least, from := math.Inf(1), s.units(p)
	for _, row := range s.space.Rows {
		if distance := s.distance(from, s.units(row)); distance < least && s.accepts(row) {
			nearest, least = row, distance
		}
	}
	return nearest
}

// units puts p's numbers on a scale from 0 to 1. Its choices stay as they are.
func (s *Searcher) units(p space.Point) space.Point {
	units := slices.Clone(p)
	for i := range units {
		if d := &s.space.Dims[i]; d.Options == nil && !math.IsNaN(p[i]) {
			units[i] = d.ToUnit(p[i])
		}
	}
	return units
}

func (s *Searcher) distance(a, b space.Point) (sum float64) {
	for i := range a {
		if gap := math.Abs(a[i] - b[i]); gap > 0 && s.space.Dims[i].Options != nil {
			sum++
		} else if gap > 0 {
			sum += gap
		}
	}
	return sum
}
