package stopper

import (
	"math"
	"slices"

	"github.com/corral-ml/corral/internal/search/methodspec"
)

// A rule says whether a trial is behind. Another trial is ahead of it only if it is better in every objective, so a
// trial on the Pareto front is never stopped.
type rule interface{ behind(r comparison) bool }

var rules = map[string]methodspec.Method[rule]{
	"median": {
		Settings: map[string]methodspec.Setting{"grace": {Default: 1, Min: 0}, "trials": {Default: 3, Min: 1}},
		Make: func(v map[string]float64) rule {
			return median{grace: v["grace"], trials: int(v["trials"])}
		},
	},
	"asha": {
		Settings: map[string]methodspec.Setting{"grace": {Default: 1, Min: 1}, "factor": {Default: 3, Min: 2}},
		Make: func(v map[string]float64) rule {
			return asha{grace: v["grace"], factor: int(v["factor"])}
		},
	},
}

// median stops a trial whose best loss so far is worse than the median, over finished trials, of the mean up to that
// step.
type median struct {
	grace  float64
	trials int
}

func (m median) behind(r comparison) bool {
	at := r.own[len(r.own)-1].at
	if at+r.shift < m.grace {
		return false
	}
	count, ahead := 0, 0
	for points := range r.peers(r.finished, at, at) {
		count++
		if beats(points[len(points)-1].sums, float64(len(points)), r.best) {
			ahead++
		}
	}
	return count >= m.trials && ahead > count/2 // of two middle values, this takes the more lenient
}

// asha is asynchronous successive halving (Li et al., 2020). At steps grace, grace*factor and so on,
// a trial goes on only if it is in the best part, one in factor, of all that have come that far.
type asha struct {
	grace  float64
	factor int
}

func (a asha) behind(r comparison) bool {
	last, rung := r.own[len(r.own)-1], a.grace
	for rung*float64(a.factor) <= last.at+r.shift {
		rung *= float64(a.factor)
	}
	rung -= r.shift
	if last.at < rung {
		return false
	}
	// A rung is checked once: at the first result from there on that others can be compared with.
	if before := len(r.own) - 2; before >= 0 && r.own[before].at >= rung {
		for range r.peers(r.begun, rung, r.own[before].at) {
			return false
		}
	}
	count, ahead := 1, 0
	for points := range r.peers(r.begun, rung, last.at) {
		count++
		if beats(points[len(points)-1].losses, 1, last.losses) {
			ahead++
		}
	}
	return ahead >= (count+a.factor-1)/a.factor || math.IsInf(slices.Min(last.losses), 1)
}

// beats reports whether each of the sums, divided by count, is less than its loss.
func beats(sums []float64, count float64, losses []float64) bool {
	for i, loss := range losses {
		if sums[i]/count >= loss {
			return false
		}
	}
	return true
}
