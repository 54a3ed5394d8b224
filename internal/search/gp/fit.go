package gp

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
)

const (
	fitSteps = 20
	// minNoise keeps the factor sound when points crowd together.
	minNoise = 1e-10
)

// A Prior says what kernels are likely before any data.
type Prior struct {
	// Weights are the likeliest, and each Tie lets some of them stray together.
	Weights []float64
	Groups  []Group
	// Noise is the likeliest, and NoiseSpread the deviation of its logarithm.
	Noise, NoiseSpread float64
}

// A Tie is a log-normal factor in the weights of the features from First up to End.
type Group struct {
	First, End int
	Spread     float64
}

// kernel takes the logarithms of the ties' factors and of the noise's.
func (prior Prior) kernel(logFactors []float64) Kernel {
	k := Kernel{Weights: slices.Clone(prior.Weights), Noise: minNoise + prior.Noise*math.Exp(logFactors[len(prior.Groups)])}
	for i, group := range prior.Groups {
		floats.Scale(math.Exp(logFactors[i]), k.Weights[group.First:group.End])
	}
	return k
}

// Fit returns a likely kernel for the points, whose draws are as for Add. For each that it tries, observe gives a process the
// values, in whatever form is likeliest, and returns that log-likelihood.
func Fit(x [][]float64, draws []int, prior Prior, observe func(*Process) float64) Kernel {
	logFactors := make([]float64, len(prior.Groups)+1)
	Maximize(logFactors, 0.5, -30, 30, fitSteps, func(gradient []float64) float64 {
		p := &Process{Kernel: prior.kernel(logFactors)}
		slopes := make([][]float64, len(x))
		for i := range x {
			p.Add(x[i], draws[i])
			slopes[i] = slices.Clone(p.slopes)
		}
		likelihood := observe(p)
		byWeight, byNoise := p.gradient(x, draws, slopes)
		for i, logFactor := range logFactors {
			spread := prior.NoiseSpread
			if gradient[i] = byNoise * (p.Noise - minNoise); i < len(prior.Groups) {
				group := prior.Groups[i]
				spread, gradient[i] = group.Spread, floats.Dot(byWeight[group.First:group.End], p.Weights[group.First:group.End])
			}
			gradient[i] -= logFactor / (spread * spread)
			likelihood -= logFactor * logFactor / (2 * spread * spread)
		}
		return likelihood
	})
	return prior.kernel(logFactors)
}

// gradient returns the log-likelihood's. It uses up slopes, which holds the kernel's from each point to those before it.
func (p *Process) gradient(x [][]float64, draws []int, slopes [][]float64) (byWeight []float64, byNoise float64) {
	n := p.Len()
	// Each column of the factor's inverse, from the diagonal down.
	columns := make([][]float64, n)
	for a := range n {
		column := make([]float64, n)
		column[a] = 1
		for i := a; i < n; i++ {
			column[i] = (column[i] - floats.Dot(p.factor[i][a:i], column[a:i])) / p.factor[i][i]
		}
		columns[a] = column
	}
	sums := make([]float64, n)
	for a, row := range slopes {
		residual := func(b int) float64 {
			return p.alpha[a]*p.alpha[b]/p.variance - floats.Dot(columns[a][a:], columns[b][a:])
		}
		byNoise += residual(a) / 2 / float64(draws[a])
		for b := range row {
			row[b] *= residual(b)
			sums[a], sums[b] = sums[a]+row[b], sums[b]+row[b]
		}
	}
	byWeight, feature := make([]float64, len(p.Weights)), make([]float64, n)
	for j := range byWeight {
		for a := range n {
			if feature[a] = x[a][j]; feature[a] != 0 {
				byWeight[j] += feature[a] * (feature[a]*sums[a] - 2*floats.Dot(slopes[a], feature[:a]))
			}
		}
	}
	return byWeight, byNoise
}

// Climb moves x to the highest place that it finds between the bounds, and returns the height there. Height reads x.
// The method is resilient propagation, which needs one call for each step and no scale for the gradient.
func Maximize(x []float64, stride, low, high float64, steps int, f func(gradient []float64) float64) float64 {
	best, highest := slices.Clone(x), math.Inf(-1)
	strides, gradient, last := slices.Repeat([]float64{stride}, len(x)), make([]float64, len(x)), make([]float64, len(x))
	for range steps {
		if h := f(gradient); h > highest {
			highest = h
			copy(best, x)
		}
		for i, slope := range gradient {
			if turn := slope * last[i]; turn < 0 {
				strides[i] *= 0.5
			} else if turn > 0 {
				strides[i] = min(strides[i]*1.2, (high-low)/4)
			}
			if slope > 0 || slope < 0 {
				x[i] = min(max(x[i]+math.Copysign(strides[i], slope), low), high)
			}
		}
		last, gradient = gradient, last
	}
	copy(x, best)
	return highest
}
