package space

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/tidwall/gjson"
)

// whenKey holds the cases in which a top-level parameter is in use, as in {"kernel": [{"op": ["conv"]}]}.
// Unlike a sub-space, that lets a parameter belong to several branches.
const whenKey = "_when"

// A clause holds if the Dim is in use, and has one of the options.
type clause struct {
	dim     int
	options []float64
}

// inUse reports whether p uses the Dim, going by the Dims before it.
func (d *Dim) inUse(p Point) bool {
	if d.parent >= 0 {
		return p[d.parent] == float64(d.option)
	}
	return d.cases == nil || slices.ContainsFunc(d.cases, func(clauses []clause) bool {
		return !slices.ContainsFunc(clauses, func(c clause) bool { return !slices.Contains(c.options, p[c.dim]) })
	})
}

// prune blanks what p does not use.
func (s *Space) prune(p Point) Point {
	for i := range s.Dims {
		if !s.Dims[i].inUse(p) {
			p[i] = math.NaN()
		}
	}
	return p
}

func (s *Space) parseWhen(when gjson.Result) error {
	places := map[string]int{}
	for _, m := range s.top {
		places[m.name] = m.dim
	}
	for name, cases := range when.ForEach {
		own, known := places[name.Str]
		err := errors.New(`it needs a parameter's name, and a list of cases such as {"op": ["conv"]}`)
		if known && cases.IsArray() && len(cases.Array()) > 0 {
			s.Dims[own].cases, err = s.parseCases(cases, own, places)
		}
		if err != nil {
			return fmt.Errorf("%s of %q: %w", whenKey, name.Str, err)
		}
	}
	return nil
}

func (s *Space) parseCases(cases gjson.Result, own int, places map[string]int) (parsed [][]clause, err error) {
	for _, one := range cases.Array() {
		var clauses []clause
		for name, values := range one.ForEach {
			dim, known := places[name.Str]
			if !known || dim >= own || s.Dims[dim].Options == nil {
				return nil, fmt.Errorf("%q is no choice that comes before it", name.Str)
			}
			c := clause{dim: dim}
			for _, value := range values.Array() {
				option, known := s.Dims[dim].index.Find(value)
				c.options = append(c.options, float64(option))
				if !known {
					return nil, fmt.Errorf("%s is not among the values of %q", value.Raw, name.Str)
				}
			}
			clauses = append(clauses, c)
		}
		parsed = append(parsed, clauses)
	}
	return parsed, nil
}
