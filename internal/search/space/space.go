// Package space describes the configurations that a search may try, in NNI's terms.
//
// A configuration has two forms. Its params are the JSON object that a trial gets, and equal
// configurations have equal text. Its Point is for arithmetic.
package space

import (
	"math"
	"math/rand/v2"
	"slices"
)

// A Point has a value for each Dim: a number, or the index of an option. It is NaN where a Dim is not in use.
type Point []float64

// A Dim is one parameter. It is a choice if it has Options.
type Dim struct {
	// Name is its path, as in "layer.kernel".
	Name    string
	Options []Option
	distribution

	// The Dim is in use only where the Dim at parent has that option. At the top level, parent is -1.
	parent, option int
	// A top-level Dim with cases is in use only where all the clauses of some case hold.
	cases [][]clause
	// draws has an index for each option as it was written, so that one given twice is twice as likely.
	draws []int
	index OptionIndex
}

// An Option is a value, or a sub-space.
type Option struct {
	// JSON is empty for a sub-space.
	JSON   string
	fields []field
}

// A field is one key of an object. Its value is either fixed or that of a Dim.
type field struct {
	name, quoted, fixed string
	dim                 int
}

// A Space lists each Dim after the one that it depends on.
type Space struct {
	Dims []Dim
	// Rows, if there are any, are the only points.
	Rows []Point

	top    []field
	listed map[string]bool
	// known has the paths that a constraint may read, sorted.
	known  []string
	checks []Check
}

// Count returns how many values d has, which may be infinite.
func (d *Dim) Count() float64 {
	if d.Options != nil {
		return float64(len(d.Options))
	}
	return d.count()
}

// Value returns the value at an index below a finite Count.
func (d *Dim) Value(index float64) float64 {
	if d.Options != nil {
		return index
	}
	return d.value(index)
}

// Index undoes Value.
func (d *Dim) Index(value float64) float64 {
	if d.Options != nil {
		return value
	}
	return d.indexOf(value)
}

// Sample draws a value.
func (d *Dim) Sample(random *rand.Rand) float64 {
	if d.Options != nil {
		return float64(d.draws[random.IntN(len(d.draws))])
	}
	return d.FromUnit(random.Float64())
}

// Sample draws a point, with no regard to constraints.
func (s *Space) Sample(random *rand.Rand) Point {
	if s.Rows != nil {
		return slices.Clone(s.Rows[random.IntN(len(s.Rows))])
	}
	p := s.blank()
	s.Repair(p, random)
	return p
}

func (s *Space) blank() Point {
	return slices.Repeat(Point{math.NaN()}, len(s.Dims))
}

// Repair fixes p after its choices have changed: it draws the values that have come into use, and blanks the rest.
func (s *Space) Repair(p Point, random *rand.Rand) {
	for i := range s.Dims {
		switch d := &s.Dims[i]; {
		case !d.inUse(p):
			p[i] = math.NaN()
		case math.IsNaN(p[i]):
			p[i] = d.Sample(random)
		}
	}
}

// Restrict limits the space to the given points, which must be distinct.
func (s *Space) Restrict(rows []Point) {
	if float64(len(rows)) == s.Grid(0).Size {
		return
	}
	s.Rows, s.listed = rows, make(map[string]bool, len(rows))
	for _, row := range rows {
		s.listed[s.Render(row)] = true
	}
}

// A Check returns the name of a constraint that params fail, or "".
type Check func(params string) (unmet string, err error)

// Require adds a constraint.
func (s *Space) Require(check Check) { s.checks = append(s.checks, check) }

// Lists reports whether params that Render has made are among the Rows, if there are any.
func (s *Space) Lists(params string) bool { return s.Rows == nil || s.listed[params] }

// Unmet returns the name of the first constraint that params fail, or "".
func (s *Space) Unmet(params string) (string, error) {
	for _, check := range s.checks {
		if unmet, err := check(params); unmet != "" || err != nil {
			return unmet, err
		}
	}
	return "", nil
}
