package space

import (
	"errors"
	"fmt"
	"math"
	"strconv"
)

// maxExactInt is where float64 starts to skip whole numbers.
const maxExactInt = 1 << 53

// A distribution is any of NNI's types but choice.
type distribution struct {
	// a and b are the bounds or, for a normal distribution, the mean and the standard deviation.
	a, b float64
	// q, unless it is zero, is what values are multiples of.
	q                    float64
	log, normal, integer bool
}

type numericType struct {
	distribution
	arguments []string
}

var numericTypes = map[string]numericType{
	"randint":     {distribution{integer: true}, []string{"low", "high"}},
	"uniform":     {distribution{}, []string{"low", "high"}},
	"quniform":    {distribution{}, []string{"low", "high", "q"}},
	"loguniform":  {distribution{log: true}, []string{"low", "high"}},
	"qloguniform": {distribution{log: true}, []string{"low", "high", "q"}},
	"normal":      {distribution{normal: true}, []string{"mu", "sigma"}},
	"qnormal":     {distribution{normal: true}, []string{"mu", "sigma", "q"}},
	"lognormal":   {distribution{normal: true, log: true}, []string{"mu", "sigma"}},
	"qlognormal":  {distribution{normal: true, log: true}, []string{"mu", "sigma", "q"}},
}

func (t numericType) with(values []float64) (distribution, error) {
	d := t.distribution
	d.a, d.b = values[0], values[1]
	if len(values) == 3 {
		d.q = values[2]
		if d.q <= 0 {
			return d, fmt.Errorf("q must be above 0, not %v", d.q)
		}
	}
	switch {
	case d.normal && d.b <= 0:
		return d, fmt.Errorf("sigma must be above 0, not %v", d.b)
	case d.normal:
	case d.a > d.b:
		return d, fmt.Errorf("low, %v, is above high, %v; swap them", d.a, d.b)
	case d.log && d.a <= 0:
		return d, fmt.Errorf("low must be above 0, not %v; the bounds are the values themselves, not their logarithms",
			d.a)
	case d.integer && !(isWhole(d.a) && isWhole(d.b)):
		return d, errors.New("its bounds must be whole numbers, below 2^53")
	case d.integer && d.a == d.b:
		return d, fmt.Errorf("it is empty, since high is left out; write [%.0f, %.0f] for that one value", d.a, d.a+1)
	}
	if least, most := d.FromUnit(0), d.FromUnit(1); math.IsInf(most-least, 0) || math.IsNaN(most-least) {
		return d, errors.New("its values would overflow; narrow it")
	}
	return d, nil
}

func isWhole(x float64) bool { return x == math.Trunc(x) && math.Abs(x) < maxExactInt }

// FromUnit is the inverse CDF: it returns the value below which that share of draws falls.
func (d *distribution) FromUnit(u float64) float64 {
	const tail = 1e-15
	var x float64
	u = min(max(u, 0), 1)
	switch {
	case d.integer:
		return min(d.a+math.Floor(u*(d.b-d.a)), d.b-1)
	case d.normal:
		x = d.a + d.b*math.Sqrt2*math.Erfinv(2*min(max(u, tail), 1-tail)-1)
		if d.log {
			x = math.Exp(x)
		}
		return d.round(x)
	case d.log:
		x = math.Exp((1-u)*math.Log(d.a) + u*math.Log(d.b))
	default:
		x = d.a + u*(d.b-d.a)
	}
	if count := d.count(); count < maxExactInt {
		return d.value(min(max(d.indexOf(x), 0), count-1))
	}
	return min(max(x, d.a), d.b)
}

// ToUnit undoes FromUnit.
func (d *distribution) ToUnit(x float64) float64 {
	a, b := d.a, d.b
	switch {
	case d.integer:
		x += 0.5
	case d.log:
		x = math.Log(max(x, d.q/4, math.SmallestNonzeroFloat64))
		if !d.normal {
			a, b = math.Log(a), math.Log(b)
		}
	}
	switch {
	case d.normal:
		return (1 + math.Erf((x-a)/b/math.Sqrt2)) / 2
	case a == b:
		return 0.5
	}
	return min(max((x-a)/(b-a), 0), 1)
}

// round returns the nearest multiple of q, if there is a q.
func (d *distribution) round(x float64) float64 {
	if d.q == 0 {
		return x
	}
	x = math.RoundToEven(x/d.q) * d.q
	if !isWhole(d.q) {
		x, _ = strconv.ParseFloat(strconv.FormatFloat(x, 'g', 15, 64), 64) // three times 0.1 is 0.3
	}
	return x + 0 // and not -0
}

// first is the multiple of q that the least values round to.
func (d *distribution) first() float64 { return math.Floor(d.a/d.q + 0.5) }

func (d *distribution) count() float64 {
	switch {
	case d.integer:
		return d.b - d.a
	case !d.normal && d.a == d.b:
		return 1
	case d.normal || d.q == 0:
		return math.Inf(1)
	}
	return max(1, math.Ceil(d.b/d.q-0.5)-d.first()+1)
}

func (d *distribution) value(index float64) float64 {
	if d.integer || d.q == 0 {
		return d.a + index
	}
	return min(max(d.round((d.first()+index)*d.q), d.a), d.b)
}

func (d *distribution) indexOf(x float64) float64 {
	switch {
	case d.integer:
		return x - d.a
	case d.q == 0 || x <= d.a:
		return 0
	case x >= d.b:
		return d.count() - 1
	}
	return math.RoundToEven(x/d.q) - d.first()
}

// holds returns the value of the distribution that x stands for, if there is one.
func (d *distribution) holds(x float64) (float64, bool) {
	var nearest float64
	switch count := d.count(); {
	case count < maxExactInt:
		nearest = d.value(min(max(math.Round(d.indexOf(x)), 0), count-1))
	case d.normal && d.log:
		nearest = d.round(max(x, 0))
	case d.normal:
		nearest = d.round(x)
	default:
		nearest = min(max(x, d.a), d.b)
	}
	return nearest, math.Abs(nearest-x) <= 1e-13*math.Abs(x)
}

// format writes x as an integer if every value of the distribution is one, and otherwise as a float.
func (d *distribution) format(text []byte, x float64) []byte {
	if !isWhole(x) {
		return strconv.AppendFloat(text, x, 'g', -1, 64)
	}
	text = strconv.AppendInt(text, int64(x), 10)
	if d.integer || d.q > 0 && isWhole(d.q) && (d.normal || isWhole(d.a) && isWhole(d.b)) {
		return text
	}
	return append(text, ".0"...)
}
