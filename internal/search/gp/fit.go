package gp

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
)

const (
	fitSteps = 20
	// minNoise keeps the Cholesky factor well conditioned when points crowd together.
	minNoise = 1e-10
)

// A Prior says what kernels are likely before any data.
type Prior struct {
	// Weights are the likeliest weights. Each Group lets some of them vary together.
	Weights []float64
	Groups  []Group
	// Noise is the likeliest noise, and NoiseSpread the standard deviation of its logarithm.
	Noise, NoiseSpread float64
}

// A Group is a log-normal factor shared by the weights of the features from First up to End.
type Group struct {
	First, End int
	Spread     float64
}

// kernel takes the logarithm of each group's factor, followed by that of the noise's factor.
func (prior Prior) kernel(logFactors []float64) Kernel {
	k := Kernel{
		Weights: slices.Clone(prior.Weights), Noise: minNoise + prior.Noise*math.Exp(logFactors[len(prior.Groups)]),
	}
	for i, group := range prior.Groups {
		floats.Scale(math.Exp(logFactors[i]), k.Weights[group.First:group.End])
	}
	return k
}

// Fit returns a kernel of high posterior probability for the points. draws is as for Add. For each kernel that it
// tries, Fit calls observe, which gives the process its values and returns their log-likelihood.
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
			gradient[i] = byNoise * (p.Noise - minNoise)
			if i < len(prior.Groups) {
				g := prior.Groups[i]
				spread, gradient[i] = g.Spread, floats.Dot(byWeight[g.First:g.End], p.Weights[g.First:g.End])
			}
			gradient[i] -= logFactor / (spread * spread)
			likelihood -= logFactor * logFactor / (2 * spread * spread)
		}
		return likelihood
	})
	return prior.kernel(logFactors)
}

// gradient returns the gradient of the log-likelihood. slopes holds the kernel's slope from each point to those before
// it, and is overwritten.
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
			feature[a] = x[a][j]
			if feature[a] != 0 {
				byWeight[j] += feature[a] * (feature[a]*sums[a] - 2*floats.Dot(slopes[a], feature[:a]))
			}
		}
	}
	return byWeight, byNoise
}

// Maximize moves x to the highest value of f that it finds between the bounds, and returns that value. f reads x. The
// method is resilient propagation (Rprop), which needs one call for each step and no scale for the gradient.
func Maximize(x []float64, stride, low, high float64, steps int, f func(gradient []float64) float64) float64 {
	best, highest := slices.Clone(x), math.Inf(-1)
	strides := slices.Repeat([]float64{stride}, len(x))
	gradient, last := make([]float64, len(x)), make([]float64, len(x))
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
