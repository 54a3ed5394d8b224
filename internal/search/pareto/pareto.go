// Package pareto finds the results that no other beats in every objective.
package pareto

import "slices"

// Front returns the places of those among count, ordered by their losses. Less is better, and a result with none is left out.
func Front(count int, losses func(place int) []float64) (front []int) {
	var places []int
	for i := range count {
		if losses(i) != nil {
			places = append(places, i)
		}
	}
	// Only an earlier one can then beat a later, and the latest on the front is the likeliest to.
	slices.SortStableFunc(places, func(a, b int) int { return slices.Compare(losses(a), losses(b)) })
next:
	for _, i := range places {
		own := losses(i)
		for _, j := range slices.Backward(front) {
			if other := losses(j); slices.Equal(other, own) {
				break
			} else if noWorse(other, own) {
				continue next
			} else if len(own) == 2 {
				break // the others are worse still in the second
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
