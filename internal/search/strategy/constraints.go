package strategy

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/corral-ml/corral/internal/text/units"
)

// If nothing has met the constraints, a search gives up after this long, but not before minRefusals.
const (
	giveUpAfter = 5 * time.Second
	minRefusals = 1000
)

// ErrUnmet says that no configuration has been found to meet the constraints.
var ErrUnmet = errors.New("no configuration was found that meets the constraints")

// A constraintState is what a searcher knows of its constraints.
type constraintState struct {
	interrupted func() error
	// failure ends the proposal that is being made, and every later one.
	failure error
	// Until something has met the constraints, refusals counts the points that each has refused, and since is when the
	// first was.
	met      bool
	refusals map[string]int
	refused  int
	since    time.Time
}

// permits reports whether params meet the constraints, and are in the table if there is one.
func (s *Searcher) permits(params string) bool {
	if s.failure == nil {
		s.failure = s.interrupted()
	}
	if s.failure != nil || !s.space.Lists(params) {
		return false
	}
	var unmet string
	unmet, s.failure = s.space.Unmet(params)
	if s.failure != nil {
		return false
	}
	s.met = s.met || unmet == ""
	if s.met {
		return unmet == ""
	}
	if s.refusals == nil {
		s.refusals, s.since = map[string]int{}, time.Now()
	}
	s.refusals[unmet]++
	s.refused++
	if s.refused >= minRefusals && time.Since(s.since) > giveUpAfter {
		s.giveUp()
	}
	return false
}

// giveUp fails with ErrUnmet, unless something has met the constraints, perhaps in an earlier run.
func (s *Searcher) giveUp() {
	for i := 0; i < len(s.begun) && !s.met && s.failure == nil; i++ {
		var unmet string
		unmet, s.failure = s.space.Unmet(s.begun[i].params)
		s.met = unmet == ""
	}
	if s.met || s.failure != nil || s.refusals == nil {
		return
	}
	var counts []string
	for _, name := range slices.Sorted(maps.Keys(s.refusals)) {
		counts = append(counts, fmt.Sprintf("%s refused %s", name, units.Count(s.refusals[name], "draw")))
	}
	s.failure = fmt.Errorf("%w: %s; loosen them, or give params that meet them as a first trial", ErrUnmet,
		strings.Join(counts, ", and "))
}
