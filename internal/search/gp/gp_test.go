package gp

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func sample(n int) (x [][]float64, y []float64) {
	random := rand.New(rand.NewPCG(1, 2))
	for range n {
		point := []float64{random.Float64(), random.Float64(), random.Float64()}
		x, y = append(x, point), append(y, math.Sin(5*point[0])+point[1]) // the last feature is idle
	}
	return x, y
}

func drawsOf(x [][]float64) (draws []int) {
	for i := range x {
		draws = append(draws, 1+i%3)
	}
	return draws
}

func processOf(k Kernel, x [][]float64) (p *Process, slopes [][]float64) {
	p = &Process{Kernel: k}
	for i, draws := range drawsOf(x) {
		p.Add(x[i], draws)
		slopes = append(slopes, slices.Clone(p.slopes))
	}
	return p, slopes
}

func checkSlope(t *testing.T, what string, got float64, value *float64, height func() float64) {
	t.Helper()
	const step = 1e-6
	*value += step
	above := height()
	*value -= 2 * step
	below := height()
	*value += step
	if want := (above - below) / (2 * step); math.Abs(got-want) > 1e-4*max(1, math.Abs(want)) {
		t.Errorf("the slope in %s is %v, want %v", what, got, want)
	}
}

func TestGradients(t *testing.T) {
	x, y := sample(12)
	k := Kernel{Weights: []float64{3, 1, 0.5}, Noise: 0.01}
	likelihood := func() float64 {
		p, _ := processOf(k, x)
		return p.Observe(y)
	}
	p, slopes := processOf(k, x)
	p.Observe(y)
	byWeight, byNoise := p.gradient(x, drawsOf(x), slopes)
	for j := range byWeight {
		checkSlope(t, "a weight", byWeight[j], &k.Weights[j], likelihood)
	}
	checkSlope(t, "the noise", byNoise, &k.Noise, likelihood)

	p.AddPredicted([]float64{0.5, 0.5, 0.5})
	at, gradient := []float64{0.9, 0.2, 0.4}, make([]float64, 3)
	for _, best := range []float64{0, -1, -30} {
		p.LogEI(at, best, 1, gradient)
		for j := range at {
			checkSlope(t, "a feature", gradient[j], &at[j], func() float64 { return p.LogEI(at, best, 1, nil) })
		}
	}
}

func TestFitFindsWhatMatters(t *testing.T) {
	x, y := sample(50)
	prior := Prior{
		Weights: []float64{1, 1, 1}, Groups: []Group{{0, 1, 2}, {1, 2, 2}, {2, 3, 2}}, Noise: 0.01, NoiseSpread: 4,
	}
	k := Fit(x[:40], drawsOf(x[:40]), prior, func(p *Process) float64 { return p.Observe(y[:40]) })
	if w := k.Weights; w[0] < 10*w[1] || w[1] < 10*w[2] {
		t.Errorf("the weights are %v", w)
	}
	p, _ := processOf(k, x[:40])
	p.Observe(y[:40])
	for i := 40; i < 50; i++ {
		if got := p.Mean(x[i]); math.Abs(got-y[i]) > 0.02 {
			t.Errorf("it predicts %v, want %v", got, y[i])
		}
	}
}
