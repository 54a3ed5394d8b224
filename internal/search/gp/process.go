// Package gp is regression by Gaussian processes, with a Matérn 5/2 kernel.
//
// It keeps its own Cholesky factor, row by row, because a search adds one point at a time and a
// factor that has grown must equal, bit for bit, one that is built anew.
package gp

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
)

// A Kernel has a variance of one.
type Kernel struct {
	// Weights are each feature's share of the squared distance.
	Weights []float64
	// Noise is the variance that no other point shares.
	Noise float64
}

// matern returns the correlation at a squared distance, and its slope there.
func matern(squared float64) (value, slope float64) {
	r := math.Sqrt(5 * max(squared, 0))
	decay := math.Exp(-r)
	return (1 + r + r*r/3) * decay, -5.0 / 6 * (1 + r) * decay
}

// Between returns the correlation of two points.
func (k Kernel) Between(a, b []float64) float64 {
	squared := 0.0
	for j, weight := range k.Weights {
		squared += weight * (a[j] - b[j]) * (a[j] - b[j])
	}
	value, _ := matern(squared)
	return value
}

// A Process is not safe for concurrent use.
type Process struct {
	Kernel
	// weighted holds each point times the weights, and norms its squared length under them.
	weighted, factor [][]float64
	norms            []float64

	// Observe sets these. alpha is the inverse of the kernel matrix times the centred values.
	mean, variance float64
	alpha          []float64

	correlations, slopes []float64
}

// Len returns the number of points.
func (p *Process) Len() int { return len(p.factor) }

// Truncate keeps the first n points.
func (p *Process) Truncate(n int) {
	p.weighted, p.factor, p.norms = p.weighted[:n], p.factor[:n], p.norms[:n]
}

// Add adds a point. Its value, which the next Observe gives, is the mean of that many draws.
func (p *Process) Add(x []float64, draws int) { p.add(x, p.Noise/float64(draws)) }

// AddPredicted adds a point as if it had exactly its predicted value (the "kriging believer"), and returns that value.
func (p *Process) AddPredicted(x []float64) float64 {
	mean := p.Mean(x)
	p.add(x, min(p.Noise, 1e-6))
	return mean
}

func (p *Process) add(x []float64, noise float64) {
	row := append(make([]float64, 0, p.Len()+1), p.correlate(x)...)
	p.solve(row)
	row = append(row, math.Sqrt(max(1+noise-floats.Dot(row, row), noise)))
	weighted := floats.MulTo(make([]float64, len(x)), x, p.Weights)
	p.weighted, p.factor = append(p.weighted, weighted), append(p.factor, row)
	p.norms = append(p.norms, floats.Dot(x, weighted))
}

func (p *Process) correlate(x []float64) []float64 {
	norm := 0.0
	for j, value := range x {
		norm += value * value * p.Weights[j]
	}
	p.correlations, p.slopes = p.correlations[:0], p.slopes[:0]
	for i, other := range p.weighted {
		value, slope := matern(norm + p.norms[i] - 2*floats.Dot(x, other))
		p.correlations, p.slopes = append(p.correlations, value), append(p.slopes, slope)
	}
	return p.correlations
}

// solve divides v by the factor, and solveBack by its transpose.
func (p *Process) solve(v []float64) {
	for i, row := range p.factor[:len(v)] {
		v[i] = (v[i] - floats.Dot(row[:i], v[:i])) / row[i]
	}
}

func (p *Process) solveBack(v []float64) {
	for i := len(v) - 1; i >= 0; i-- {
		v[i] /= p.factor[i][i]
		floats.AddScaled(v[:i], -v[i], p.factor[i][:i])
	}
}

// Observe gives every point its value. It returns their log-likelihood at the likeliest mean and variance, up to a
// constant.
func (p *Process) Observe(y []float64) float64 {
	ones, likelihood := slices.Repeat([]float64{1}, len(y)), 0.0
	p.alpha = append(p.alpha[:0], y...)
	p.solve(ones)
	p.solve(p.alpha)
	p.mean = floats.Dot(ones, p.alpha) / floats.Dot(ones, ones)
	floats.AddScaled(p.alpha, -p.mean, ones)
	p.variance = max(floats.Dot(p.alpha, p.alpha)/float64(len(y)), 1e-200)
	p.solveBack(p.alpha)
	for i, row := range p.factor {
		likelihood -= math.Log(row[i])
	}
	return likelihood - float64(len(y))/2*math.Log(p.variance)
}

// Mean returns the value that is predicted at x.
func (p *Process) Mean(x []float64) float64 {
	return p.mean + floats.Dot(p.correlate(x)[:len(p.alpha)], p.alpha)
}

// LogEI returns the logarithm of the expected improvement on best at x, where lower is better. It adds that share of
// the noise to the variance at x, and fills gradient unless that is nil.
func (p *Process) LogEI(x []float64, best, noise float64, gradient []float64) float64 {
	mean := p.Mean(x)
	v := p.correlations
	p.solve(v)
	deviation := math.Sqrt(p.variance * max(1+noise*p.Noise-floats.Dot(v, v), 1e-14))
	z := (best - mean) / deviation
	gain, slope := logImprovement(z)
	if gradient != nil {
		p.solveBack(v)
		byMean, byVariance := -slope/deviation, (1-slope*z)/(2*deviation*deviation)
		total := 0.0
		clear(gradient)
		for i, other := range p.weighted {
			push := -2 * byVariance * p.variance * v[i]
			if i < len(p.alpha) {
				push += byMean * p.alpha[i]
			}
			push *= 2 * p.slopes[i]
			total += push
			floats.AddScaled(gradient, -push, other)
		}
		for j := range gradient {
			gradient[j] += total * x[j] * p.Weights[j]
		}
	}
	return gain + math.Log(deviation)
}

// logImprovement returns the logarithm of E[max(z - N, 0)] for a standard normal N, and its slope.
func logImprovement(z float64) (value, slope float64) {
	logDensity := -z*z/2 - math.Log(2*math.Pi)/2
	if z < -10 { // the two terms below would cancel
		return logDensity - math.Log(z*z+3), -z - 2*z/(z*z+3)
	}
	below := math.Erfc(-z/math.Sqrt2) / 2
	gain := z*below + math.Exp(logDensity)
	return math.Log(gain), below / gain
}
