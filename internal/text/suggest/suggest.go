// Package suggest proposes a valid name in place of a mistyped one.
package suggest

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// maxListed keeps a list of valid names to about a line.
const maxListed = 16

// Nearest returns the valid name most like name, and whether it is close
// enough to be what was meant.
func Nearest(name string, valid []string) (nearest string, plausible bool) {
	typed := fold(name)
	best := -1
	for _, candidate := range slices.Sorted(slices.Values(valid)) {
		folded := fold(candidate)
		distance := levenshtein.ComputeDistance(typed, folded)
		if min(len(typed), len(folded)) >= 3 && (strings.Contains(folded, typed) || strings.HasPrefix(typed, folded)) {
			distance = min(distance, 2)
		}
		if distance == 2 && slices.Equal(sortedRunes(typed), sortedRunes(folded)) {
			distance = 1 // two letters have changed places
		}
		if best < 0 || distance < best {
			nearest, best = candidate, distance
		}
	}
	return nearest, best >= 0 && best < len(typed) && best <= max(2, len(typed)/3)
}

// Hint returns a clause that names the nearest valid name, or all of them.
func Hint(name string, valid []string) string {
	nearest, plausible := Nearest(name, valid)
	switch {
	case len(valid) == 0:
		return "none is accepted here"
	case plausible:
		return fmt.Sprintf("did you mean %q?", nearest)
	case len(valid) > maxListed:
		return fmt.Sprintf("the nearest is %q", nearest)
	}
	return "choose from " + strings.Join(slices.Sorted(slices.Values(valid)), ", ")
}

func fold(name string) string {
	return strings.ToLower(strings.NewReplacer("-", "", "_", "").Replace(name))
}

func sortedRunes(text string) []rune { return slices.Sorted(slices.Values([]rune(text))) }
