package strategy

import (
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/corral-ml/corral/internal/search/methodspec"
	"github.com/corral-ml/corral/internal/search/space"
)

// Default is the strategy of a search that names none.
const Default = "surrogate"

// methods lists the strategies. To add one, write a file with a method and its definition, as evolution.go has, and
// add a line here. The tests that use eachMethod then cover it.
var methods = map[string]definition{
	"evolution": evolutionMethod,
	"grid":      gridMethod,
	"policy":    policyMethod,
	"random":    {Make: func(values) method { return randomSearch{} }},
	"surrogate": surrogateMethod,
	"tpe":       tpeMethod,
}

// Names returns the strategies' names, sorted.
func Names() []string { return slices.Sorted(maps.Keys(methods)) }

// A method is a search algorithm.
type method interface {
	// propose returns a point that s.accepts, or nil to have one drawn at random. So that a search resumes exactly,
	// the point must depend only on random and on the trials in s.
	propose(s *Searcher, random *rand.Rand) space.Point
}

type (
	// A definition lists a method's settings, and builds the method from their values.
	definition = methodspec.Method[method]
	settings   = map[string]methodspec.Setting
	values     = map[string]float64
)

type randomSearch struct{}

func (randomSearch) propose(*Searcher, *rand.Rand) space.Point { return nil }
