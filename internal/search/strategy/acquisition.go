package strategy

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/corral-ml/corral/internal/search/gp"
	"github.com/corral-ml/corral/internal/search/space"
)

const (
	// An acquisition scores randomStarts random points, or every row of a table with up to maxListed.
	randomStarts = 128
	maxListed    = 1024
	// It then climbs from the best randomClimbs of those, and from beside the best trials, or in up to maxBasins other
	// basins.
	randomClimbs = 3
	maxBasins    = 3
	// A number with more than fewValues follows the gradient, for slideSteps. Other parameters change in up to maxHops.
	fewValues  = 16
	slideSteps = 25
	maxHops    = 6
	// Points are near each other if their correlation is above nearby.
	nearby = 0.3
	// maxNeighbours bounds the points that one hop looks at.
	maxNeighbours = 64
)

// An acquisition searches for the acceptable point with the highest expected improvement.
type acquisition struct {
	*Searcher
	*encoding
	process   *gp.Process
	random    *rand.Rand
	incumbent float64
	// noiseShare is the share of the noise that counts as uncertainty.
	noiseShare float64
	// centre, if set, restricts the search to points near it.
	centre []float64

	x, gradient []float64
	known       map[string]float64
	found       space.Point
	highest     float64
}

// search returns the best point that it finds, or nil. The leaders are the points of the best trials.
func (a *acquisition) search(leaders ...space.Point) space.Point {
	a.x, a.gradient = make([]float64, len(a.prior.Weights)), make([]float64, len(a.prior.Weights))
	a.reset()
	if rows := a.space.Rows; rows != nil && len(rows) <= maxListed {
		a.bestOf(rows, 0)
		return a.found
	}
	points := make([]space.Point, map[bool]int{true: randomStarts, false: maxListed}[a.space.Rows == nil])
	for i := range points {
		points[i] = a.space.Sample(a.random)
	}
	for _, start := range a.bestOf(points, randomClimbs) {
		a.climb(start, 0.05)
	}
	for _, leader := range leaders {
		a.climbBeside(leader)
	}
	return a.found
}

func (a *acquisition) reset() { a.known, a.found, a.highest = map[string]float64{}, nil, math.Inf(-1) }

func (a *acquisition) climbBeside(p space.Point) {
	start := a.bestOf(a.jittered(p), 1)[0]
	a.climb(start, max(a.distance(a.units(start), a.units(p))/float64(2*len(start)), 1e-4))
}

// searchOtherBasins is for when the best trial can hardly be improved, and may be only a local optimum. It tries to
// improve on a trial that has no better one near it, and so may lie in another basin. ranked orders the trials.
func (a *acquisition) searchOtherBasins(
	trials []*trial, ranked []int, values []float64, negligible float64,
) space.Point {
	var better [][]float64
	basins := 0
	for _, i := range ranked {
		x := a.features(trials[i].point)
		isNear := func(other []float64) bool { return a.process.Between(x, other) > nearby }
		if better != nil && !slices.ContainsFunc(better, isNear) {
			a.reset()
			a.centre, a.incumbent = x, values[i]
			a.climbBeside(trials[i].point)
			if a.highest > negligible {
				return a.found
			}
			basins++
			if basins == maxBasins {
				break
			}
		}
		better = append(better, x)
	}
	return nil
}

func (a *acquisition) accepts(p space.Point) bool {
	return (a.centre == nil || a.process.Between(a.centre, a.encode(a.x, p)) > nearby) && a.Searcher.accepts(p)
}

// evaluate returns p's log expected improvement, and keeps p if it is the best acceptable point so far.
func (a *acquisition) evaluate(p space.Point) float64 {
	key := make([]byte, 0, 128)
	for _, value := range p {
		key = binary.LittleEndian.AppendUint64(key, math.Float64bits(value))
	}
	score, rated := a.known[string(key)]
	if rated {
		return score
	}
	score = a.process.LogEI(a.encode(a.x, p), a.incumbent, a.noiseShare, nil)
	if score > a.highest && a.accepts(p) {
		a.found, a.highest = p, score
	}
	a.known[string(key)] = score
	return score
}

func (a *acquisition) bestOf(points []space.Point, count int) (best []space.Point) {
	negated := make([]float64, len(points))
	for i, p := range points {
		negated[i] = -a.evaluate(p)
	}
	for _, i := range order(negated)[:min(count, len(points))] {
		best = append(best, points[i])
	}
	return best
}

func (a axis) isSmooth() bool { return a.Options == nil && a.Count() > fewValues }

func (a *acquisition) slides(p space.Point, i int) bool {
	return a.axes[i].isSmooth() && !math.IsNaN(p[i])
}

// jittered returns copies of p whose numbers have moved, by amounts from tiny to a good part of their range.
func (a *acquisition) jittered(p space.Point) (points []space.Point) {
	for stride := 0.2; stride > 2e-4; stride *= 0.7 {
		moved := slices.Clone(p)
		for i, axis := range a.axes {
			if a.slides(p, i) {
				moved[i] = axis.FromUnit(near(axis.ToUnit(p[i]), stride, a.random))
			}
		}
		points = append(points, moved)
	}
	return points
}

func (a *acquisition) climb(p space.Point, stride float64) {
	p = a.slide(p, stride)
	start := p
	for range maxHops {
		next := a.bestOf(append(a.neighbours(p), p), 1)[0]
		if a.evaluate(next) <= a.evaluate(p) {
			break
		}
		p = next
	}
	if &p[0] != &start[0] {
		a.slide(p, stride)
	}
}

// slide moves p's numbers up the gradient, or as far that way as the constraints allow.
func (a *acquisition) slide(p space.Point, stride float64) space.Point {
	var dims []int
	var from []float64
	x := a.features(p)
	for i, axis := range a.axes {
		if a.slides(p, i) {
			dims, from = append(dims, i), append(from, x[axis.scale])
		}
	}
	if dims == nil {
		return p
	}
	to := slices.Clone(from)
	gp.Maximize(to, stride, 0, 1, slideSteps, func(gradient []float64) float64 {
		for k, i := range dims {
			x[a.axes[i].scale] = to[k]
		}
		score := a.process.LogEI(x, a.incumbent, a.noiseShare, a.gradient)
		for k, i := range dims {
			gradient[k] = a.gradient[a.axes[i].scale]
		}
		return score
	})
	const halvings = 8
	reached := p
	for share, step := 1.0, 0.5; share <= 1 && step >= 1.0/(1<<halvings); step /= 2 {
		moved := slices.Clone(p)
		for k, i := range dims {
			moved[i] = a.axes[i].FromUnit(from[k] + share*(to[k]-from[k]))
		}
		if a.accepts(moved) {
			a.evaluate(moved)
			reached, share = moved, share+step
		} else {
			share -= step
		}
	}
	return reached
}

// neighbours returns points that differ from p in one parameter: any other of a few values, or the next of many.
func (a *acquisition) neighbours(p space.Point) (points []space.Point) {
	type move struct {
		dim   int
		value float64
	}
	var moves []move
	for i, axis := range a.axes {
		count := axis.Count()
		if math.IsNaN(p[i]) || math.IsInf(count, 0) {
			continue
		}
		own := axis.Index(p[i])
		first, last := 0.0, count-1
		if a.slides(p, i) {
			first, last = max(own-1, 0), min(own+1, last)
		}
		for step := 0.0; step <= last-first; step++ {
			if index := first + step; index != own {
				moves = append(moves, move{i, axis.Value(index)})
			}
		}
	}
	a.random.Shuffle(len(moves), func(i, j int) { moves[i], moves[j] = moves[j], moves[i] })
	for _, m := range moves[:min(len(moves), maxNeighbours)] {
		moved := slices.Clone(p)
		moved[m.dim] = m.value
		a.space.Repair(moved, a.random)
		points = append(points, moved)
	}
	return points
}
