// Package pareto finds the results that no other beats in every objective.
package pareto

import "slices"

// Front returns the indices below count that are on the Pareto front, sorted by their losses. Less is better, and a
// result with no losses is left out.
func Front(count int, losses func(place int) []float64) (front []int) {
	var places []int
	for i := range count {
		if losses(i) != nil {
			places = append(places, i)
		}
	}
	// Once sorted, only an earlier result can beat a later one, and the latest on the front is the likeliest to.
	slices.SortStableFunc(places, func(a, b int) int { return slices.Compare(losses(a), losses(b)) })
next:
	for _, i := range places {
		own := losses(i)
		for _, j := range slices.Backward(front) {
			other := losses(j)
			if slices.Equal(other, own) {
				break
			}
			if noWorse(other, own) {
				continue next
			}
			if len(own) == 2 {
				break // the earlier ones are worse still in the second objective
			}
		}
		front = append(front, i)
	}
	return front
}

func noWorse(a, b []float64) bool {
	for i := range a {
		if a[i] > b[i] {
			return false
		}
	}
	return true
}
