package strategy

import (
	"math"
	"slices"
	"strconv"

	"github.com/corral-ml/corral/internal/search/gp"
	"github.com/corral-ml/corral/internal/search/space"
)

// maxFlags bounds the features of one choice. The options of a larger one share theirs.
const maxFlags = 32

// The prior. Each spread is the standard deviation of a log factor: on all weights together, on those of one parameter,
// on that of one feature, and on the noise.
const (
	allSpread, parameterSpread, featureSpread, noiseSpread = 2, 1.5, 1, 4
	// Opposite corners of the space are at a squared distance of about extent.
	extent      = 2
	likelyNoise = 0.01
	// disorder is how much a choice of numbers is expected to depart from their order.
	disorder = 0.1
)

// An encoding turns points into the features that the surrogate's kernel sees.
//
// A number is one feature, on a scale from 0 to 1. A choice has a one-hot flag for each option, with a weight of its
// own, so that the model learns which options are alike. A choice of numbers has both, and the data decide which
// matters.
type encoding struct {
	axes  []axis
	prior gp.Prior
}

// An axis is one parameter's features. scale and flags are the indices where those start, or -1.
type axis struct {
	*space.Dim
	scale, flags int
	// ranks has the place of each of a choice's options in ascending order, if they have one.
	ranks []int
}

func newEncoding(s *space.Space) *encoding {
	e := &encoding{prior: gp.Prior{Noise: likelyNoise, NoiseSpread: noiseSpread}}
	group := func(first, end int, spread float64) {
		e.prior.Groups = append(e.prior.Groups, gp.Group{First: first, End: end, Spread: spread})
	}
	add := func(count int, weight float64) int {
		first := len(e.prior.Weights)
		e.prior.Weights = append(e.prior.Weights, slices.Repeat([]float64{weight}, count)...)
		for i := range count {
			group(first+i, first+i+1, featureSpread)
		}
		return first
	}
	free := 0
	for i := range s.Dims {
		if s.Dims[i].Count() > 1 {
			free++
		}
	}
	weight := extent / float64(max(free, 1))
	for i := range s.Dims {
		a, first := axis{Dim: &s.Dims[i], scale: -1, flags: -1}, len(e.prior.Weights)
		a.rank()
		switch count := len(a.Options); {
		case a.Count() == 1:
		case a.Options == nil:
			a.scale = add(1, weight)
		case count == 2:
			a.scale = add(1, weight/2)
		case a.ranks == nil:
			a.flags = add(min(count, maxFlags), weight/4)
		default:
			a.scale = add(1, weight)
			if count <= maxFlags/2 {
				a.flags = add(count, weight*disorder/4)
				group(a.flags, a.flags+count, parameterSpread)
			}
		}
		if end := len(e.prior.Weights); end > first {
			group(first, end, parameterSpread)
		}
		e.axes = append(e.axes, a)
	}
	group(0, len(e.prior.Weights), allSpread)
	return e
}

// rank orders the options, if all are numbers or there are only two.
func (a *axis) rank() {
	numbers := make([]float64, len(a.Options))
	for i, option := range a.Options {
		var err error
		numbers[i], err = strconv.ParseFloat(option.JSON, 64)
		if err != nil && len(numbers) > 2 {
			return
		}
	}
	a.ranks = make([]int, len(numbers))
	for rank, option := range order(numbers) {
		a.ranks[option] = rank
	}
}

// encode fills x. A parameter that is not in use is at the middle of its scale, with no flag.
func (e *encoding) encode(x []float64, p space.Point) []float64 {
	clear(x)
	for i, a := range e.axes {
		switch value := p[i]; {
		case a.scale < 0:
		case math.IsNaN(value):
			x[a.scale] = 0.5
		case a.Options == nil:
			x[a.scale] = a.ToUnit(value)
		default:
			x[a.scale] = float64(a.ranks[int(value)]) / float64(len(a.ranks)-1)
		}
		if a.flags >= 0 && !math.IsNaN(p[i]) {
			option := int(p[i])
			x[a.flags+option%maxFlags]++
			if option >= maxFlags {
				x[a.flags+(option+option/maxFlags)%maxFlags]++
			}
		}
	}
	return x
}

func (e *encoding) features(p space.Point) []float64 {
	return e.encode(make([]float64, len(e.prior.Weights)), p)
}
