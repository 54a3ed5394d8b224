package explain

import (
	"fmt"
	"strings"
)

// Outdated says why an outdated trial is not ranked.
const Outdated = "ran under an earlier version of the objective"

// Mean formats the scores of trials with equal params, as in "0.5 ± 0.02 (mean of 3)".
func Mean(count int, mean, stderr []float64) string {
	words := make([]string, len(mean))
	for i := range mean {
		words[i] = fmt.Sprintf("%.6g ± %.2g", mean[i], stderr[i])
	}
	return fmt.Sprintf("%s (mean of %d)", strings.Join(words, ", "), count)
}
