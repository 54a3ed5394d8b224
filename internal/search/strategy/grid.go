package strategy

import (
	"math"
	"math/big"
	"math/bits"
	"math/rand/v2"

	"github.com/corral-ml/corral/internal/search/space"
)

// A walk goes through a grid once, in strides that vary every parameter from the start.
type walk struct {
	grid                 *space.Grid
	start, stride, taken uint64
}

func newWalk(g *space.Grid, random *rand.Rand) *walk {
	if !g.Numbered() {
		return &walk{grid: g}
	}
	size := uint64(g.Size)
	w := &walk{grid: g, start: random.Uint64N(size), stride: uint64(g.Size / math.Phi)}
	for new(big.Int).GCD(nil, nil, new(big.Int).SetUint64(w.stride), new(big.Int).SetUint64(size)).Uint64() != 1 {
		w.stride++
	}
	return w
}

// next returns the next acceptable point, or nil. A point that is not acceptable never will be. In a large grid it
// gives up after maxDraws points, not counting those that have been tried.
func (w *walk) next(s *Searcher) space.Point {
	size := uint64(w.grid.Size)
	end := size
	if size > maxScanned {
		end = min(size, w.taken+maxDraws+uint64(len(s.seen)))
	}
	for ; w.taken < end && s.failure == nil; w.taken++ {
		high, low := bits.Mul64(w.taken, w.stride)
		if p := w.grid.At((w.start + bits.Rem64(high, low, size)) % size); s.accepts(p) {
			return p
		}
	}
	return nil
}

var gridMethod = definition{Make: func(values) method { return new(grid) }}

// grid tries every combination. A continuous parameter starts at its median, and each pass adds the values between.
type grid struct {
	steps int
	walk  *walk
}

func (g *grid) propose(s *Searcher, random *rand.Rand) space.Point {
	for {
		if g.walk != nil {
			// If a pass is this much larger than all that has been tried, then nothing in it was acceptable.
			fruitless := g.walk.grid.Size > float64(maxDraws+100*len(s.seen))
			if p := g.walk.next(s); p != nil || g.walk.grid.Whole || fruitless || s.failure != nil {
				return p
			}
		}
		finer := s.space.Grid(2*g.steps + 1)
		if !finer.Numbered() { // with so many continuous parameters, a grid is no better than random
			return s.sampleNew(random)
		}
		g.steps, g.walk = 2*g.steps+1, newWalk(finer, s.randomAt(0))
	}
}
