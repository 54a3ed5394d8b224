package table

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/corral-ml/corral/internal/search/space"
)

// A column with more than maxOptions numbers is a range.
const maxOptions = 32

// Space returns a space, as JSON, that holds every row.
func (t *Table) Space() []byte {
	members := make([]string, len(t.params))
	for i, name := range t.params {
		var values []gjson.Result
		written, seen := map[string]bool{}, map[string]bool{}
		for _, row := range t.rows {
			if !written[row.values[i]] {
				written[row.values[i]] = true
				if value := gjson.Parse(row.values[i]); !seen[space.Canonical(value)] {
					seen[space.Canonical(value)], values = true, append(values, value)
				}
			}
		}
		kind, arguments := describe(values)
		members[i] = fmt.Sprintf(`%s:{"_type":%q,"_value":[%s]}`, space.Quote(name), kind, arguments)
	}
	return []byte("{" + strings.Join(members, ",") + "}")
}

func describe(values []gjson.Result) (kind, arguments string) {
	slices.SortFunc(values, func(a, b gjson.Result) int {
		return cmp.Or(cmp.Compare(a.Type, b.Type), cmp.Compare(a.Num, b.Num), cmp.Compare(a.Raw, b.Raw))
	})
	var written []string
	numbers, whole := true, true
	for _, value := range values {
		written = append(written, value.Raw)
		numbers = numbers && value.Type == gjson.Number && math.Abs(value.Num) < 1<<52
		whole = whole && value.Num == math.Trunc(value.Num)
	}
	least, middle, most := values[0].Num, values[len(values)/2].Num, values[len(values)-1].Num
	switch geometric := least > 0 && middle-math.Sqrt(least*most) < (least+most)/2-middle; {
	case !numbers || len(values) <= maxOptions:
		return "choice", strings.Join(written, ",")
	case whole && geometric:
		return "qloguniform", fmt.Sprintf("%v,%v,1", least, most)
	case whole:
		return "randint", fmt.Sprintf("%v,%v", least, most+1)
	case geometric:
		return "loguniform", fmt.Sprintf("%v,%v", least, most)
	}
	return "uniform", fmt.Sprintf("%v,%v", least, most)
}

// Restrict limits s to the points that the table has.
func (t *Table) Restrict(s *space.Space) error {
	quoted := make([]string, len(t.params))
	for i, name := range t.params {
		quoted[i] = space.Quote(name) + ":"
	}
	var points []space.Point
	var mismatch error
	for _, row := range t.rows {
		var all, given []string
		for i, value := range row.values {
			all = append(all, quoted[i]+value)
			if value != "null" {
				given = append(given, all[i])
			}
		}
		point, err := s.Locate("{" + strings.Join(all, ",") + "}")
		if err != nil && len(given) < len(all) { // its nulls may be parameters that are not in use
			point, err = s.Locate("{" + strings.Join(given, ",") + "}")
		}
		mismatch = cmp.Or(mismatch, err)
		if err != nil {
			continue
		}
		// The space may round a number differently from the table, or leave out a parameter that is not in use.
		values, _ := t.valuesOf(s.Render(point))
		if key := keyOf(values); t.index[key] == nil || t.index[key] == row {
			t.index[key], points = row, append(points, point)
		}
	}
	if points == nil {
		return fmt.Errorf("no row of the table is in the space; in the first, %w", mismatch)
	}
	s.Restrict(points)
	return nil
}
