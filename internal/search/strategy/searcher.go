// Package strategy chooses the next configuration to try.
//
// A proposal follows from the seed and from what has been begun and ended, and from nothing else: whatever
// a method keeps between proposals is a cache. So a search that is told its past goes on as it would have.
package strategy

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/corral-ml/corral/internal/recipe"
	"github.com/corral-ml/corral/internal/search/space"
)

// Default is the recipe of a search that names none.
const Default = "surrogate"

const (
	// quickDraws are tried before a space is gone through in order. One that is larger than mostScanned gets mostDraws.
	quickDraws  = 100
	mostDraws   = 100_000
	mostScanned = 10_000_000
)

// ErrUsedUp says that no configuration is left to propose.
var ErrUsedUp = errors.New("its space is used up")

// errBarren is ErrUsedUp for a space that is too large to be sure of.
var errBarren = fmt.Errorf("%w, as far as %d draws can tell: none was new and met the constraints", ErrUsedUp, mostDraws)

// A method returns a point that the searcher accepts, or nil to leave it to chance.
type method interface {
	propose(s *Searcher, random *rand.Rand) space.Point
}

type (
	settings = map[string]recipe.Setting
	values   = map[string]float64
)

var methods = map[string]recipe.Method[method]{
	"random": {Make: func(values) method { return chance{} }},
	"grid":   {Make: func(values) method { return new(grid) }},
	"evolution": {
		Settings: settings{"population": {Default: 20, Least: 1}, "sample": {Default: 5, Least: 1}},
		Make:     func(v values) method { return evolution{int(v["population"]), int(v["sample"])} },
	},
	"tpe": {
		Settings: settings{"startup": {Default: 10, Least: 1}, "candidates": {Default: 24, Least: 1}},
		Make:     func(v values) method { return tpe{int(v["startup"]), int(v["candidates"])} },
	},
	"policy": {
		Settings: settings{"rate": {Default: 0.5, Least: 0.001}},
		Make:     func(v values) method { return &policy{rate: v["rate"]} },
	},
	"surrogate": {
		Settings: settings{"startup": {Default: 10, Least: 2}},
		Make:     func(v values) method { return &surrogate{startup: int(v["startup"])} },
	},
}

type chance struct{}

func (chance) propose(*Searcher, *rand.Rand) space.Point { return nil }

// A Searcher is not safe for concurrent use.
type Searcher struct {
	space  *space.Space
	method method
	seed   uint64
	repeat bool

	begun   int
	seen    map[string]struct{}
	pending []*trial
	// done is in the order of ending.
	done []*trial

	recall recall
	scan   *walk
	// failure is a constraint's.
	failure error
}

// New follows a recipe. With repeat, a configuration may be proposed again.
func New(name string, s *space.Space, seed uint64, repeat bool) (*Searcher, error) {
	m, err := recipe.Make("strategy", cmp.Or(name, Default), methods)
	if _, isGrid := m.(*grid); isGrid && repeat {
		err = errors.New("a grid has each configuration once; leave out repeat, or add a parameter for the seed")
	} else if whole := s.Grid(1); isGrid && !whole.Numbered() {
		err = errors.New("the space is too large for a grid; choose another strategy")
	}
	return &Searcher{space: s, method: m, seed: seed, repeat: repeat, seen: map[string]struct{}{}}, err
}

// Begin notes a trial of params that the space has rendered.
func (s *Searcher) Begin(params string) {
	s.begun++
	s.seen[params] = struct{}{}
	s.pending = append(s.pending, &trial{params: params})
}

// End notes a begun trial's losses, for which less is better. One that failed has none.
func (s *Searcher) End(params string, losses []float64) {
	i := slices.IndexFunc(s.pending, func(t *trial) bool { return t.params == params })
	s.pending[i].losses = losses
	s.done, s.pending = append(s.done, s.pending[i]), slices.Delete(s.pending, i, i+1)
}

// Propose returns the params to begin next, or ErrUsedUp.
func (s *Searcher) Propose() (string, error) {
	random := s.randomAt(uint64(s.begun) + 1)
	p := s.method.propose(s, random)
	if _, isGrid := s.method.(*grid); p == nil && !isGrid {
		p = s.fresh(random)
	}
	switch {
	case s.failure != nil:
		return "", s.failure
	case p == nil && s.space.Grid(0).Size > mostScanned:
		return "", errBarren
	case p == nil:
		return "", ErrUsedUp
	}
	return s.space.Render(p), nil
}

func (s *Searcher) randomAt(place uint64) *rand.Rand {
	// PCG's first draws are alike for seeds that are, so these are mixed first.
	mixer := rand.NewPCG(s.seed, place)
	return rand.New(rand.NewPCG(mixer.Uint64(), mixer.Uint64()))
}

// accepts reports whether p may be proposed.
func (s *Searcher) accepts(p space.Point) bool {
	params := s.space.Render(p)
	if _, seen := s.seen[params]; seen && !s.repeat || s.failure != nil {
		return false
	}
	permitted, err := s.space.Permits(params)
	s.failure = err
	return permitted
}

// fresh draws an acceptable point, or returns nil if there seems to be none.
func (s *Searcher) fresh(random *rand.Rand) space.Point {
	for draws := 0; draws < mostDraws && s.failure == nil; draws++ {
		if draws == quickDraws {
			if s.scan == nil {
				s.scan = newWalk(s.space.Grid(0), s.randomAt(0))
			}
			if s.scan.grid.Size <= mostScanned && !s.repeat {
				return s.scan.next(s)
			}
		}
		if p := s.space.Sample(random); s.accepts(p) {
			return p
		}
	}
	return nil
}

// settle returns p if it is acceptable. In a space of listed rows, it may return the nearest that is.
func (s *Searcher) settle(p space.Point) space.Point {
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
