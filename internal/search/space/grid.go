package space

import "math"

// A Grid numbers a space's points. A point that leaves out a conditional parameter has several numbers.
type Grid struct {
	// Size may be infinite, or too large for At.
	Size float64
	// Whole means that the grid has every value of every Dim.
	Whole bool

	space *Space
	// steps counts the values that are taken of each Dim. sizes also counts the points of their sub-spaces.
	steps, sizes []float64
}

// Grid takes that many evenly spread values of each Dim that has infinitely many. With zero steps, such a Dim makes
// Size infinite.
func (s *Space) Grid(steps int) *Grid {
	if s.Rows != nil {
		return &Grid{Size: float64(len(s.Rows)), Whole: true, space: s}
	}
	g := &Grid{Whole: true, space: s, steps: make([]float64, len(s.Dims)), sizes: make([]float64, len(s.Dims))}
	for i := len(s.Dims) - 1; i >= 0; i-- {
		d := &s.Dims[i]
		g.steps[i] = d.Count()
		if math.IsInf(g.steps[i], 0) && steps > 0 {
			g.steps[i], g.Whole = float64(steps), false
		}
		if d.Options == nil {
			g.sizes[i] = g.steps[i]
		}
		for _, option := range d.Options {
			g.sizes[i] += g.sizeOf(option.fields)
		}
	}
	g.Size = g.sizeOf(s.top)
	return g
}

func (g *Grid) sizeOf(fields []field) float64 {
	size := 1.0
	for _, m := range fields {
		if m.fixed == "" {
			size *= g.sizes[m.dim]
		}
	}
	return size
}

// Numbered reports whether At reaches every point.
func (g *Grid) Numbered() bool { return g.Size < maxExactInt }

// At returns the point at an index below Size.
func (g *Grid) At(index uint64) Point {
	if g.space.Rows != nil {
		return g.space.Rows[index]
	}
	p := g.space.blank()
	g.fill(p, g.space.top, index)
	return g.space.prune(p)
}

func (g *Grid) fill(p Point, fields []field, index uint64) {
	for _, m := range fields {
		if m.fixed != "" {
			continue
		}
		d, size := &g.space.Dims[m.dim], uint64(g.sizes[m.dim])
		own := index % size
		index /= size
		switch {
		case math.IsInf(d.Count(), 0):
			p[m.dim] = d.FromUnit(float64(own+1) / (g.steps[m.dim] + 1))
		case g.sizes[m.dim] == g.steps[m.dim] && (d.Options == nil || d.Options[own].JSON != ""):
			p[m.dim] = d.Value(float64(own))
		default:
			for i, option := range d.Options {
				if beneath := uint64(g.sizeOf(option.fields)); own >= beneath {
					own -= beneath
					continue
				}
				p[m.dim] = float64(i)
				g.fill(p, option.fields, own)
				break
			}
		}
	}
}
