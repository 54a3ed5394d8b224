package search

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/corral-ml/corral/internal/text/keyvalue"
	"github.com/corral-ml/corral/internal/text/units"
	"github.com/corral-ml/corral/internal/training/reports"
)

// A goal says which values of a result are its scores, and which way is better. Everything else works on losses, for
// which less is better.
type goal struct {
	metrics []string
	signs   []float64
}

func newGoal(mode string, metrics []string) (g goal, err error) {
	for _, word := range keyvalue.List(mode) {
		sign := map[string]float64{"min": 1, "minimize": 1, "max": -1, "maximize": -1}[word]
		g.signs = append(g.signs, sign)
		if sign == 0 {
			return g, fmt.Errorf("the mode is min or max, not %q", word)
		}
	}
	g.metrics = append(g.metrics, metrics...)
	switch {
	case g.signs == nil:
		return g, errors.New("say whether a lower or a higher score is better, with the mode min or max")
	case len(metrics) > 0 && len(metrics) != len(g.signs):
		return g, fmt.Errorf("there are %s and %s; give a mode for each metric, as in max,min",
			units.Count(len(metrics), "metric"), units.Count(len(g.signs), "mode"))
	case slices.Contains(metrics, "") || len(slices.Compact(slices.Sorted(slices.Values(metrics)))) < len(metrics):
		return g, errors.New("each metric needs a name of its own")
	}
	return g, nil
}

func (g goal) losses(scores []float64) (losses []float64) {
	for i, score := range scores[:min(len(scores), len(g.signs))] {
		losses = append(losses, g.signs[i]*score)
	}
	return losses
}

// scores returns the first count scores in a result. An error's text completes a sentence about the trial.
func (g goal) scores(result []byte, count int) (scores []float64, err error) {
	fields := []reports.Field{{Value: result}}
	switch parsed := gjson.ParseBytes(result); {
	case parsed.IsObject():
		fields, err = g.pick(reports.Fields(result), count)
		if err != nil {
			return nil, err
		}
	case parsed.IsArray() && len(parsed.Array()) == len(g.signs):
		fields = nil
		for _, item := range parsed.Array()[:count] {
			fields = append(fields, reports.Field{Value: []byte(item.Raw)})
		}
	case parsed.IsArray() || count > 1:
		return nil, fmt.Errorf("reported %.60s, and the search has %s", result, units.Count(len(g.signs), "mode"))
	}
	for _, field := range fields {
		score, isNumber := field.Number()
		scores = append(scores, score)
		if !isNumber {
			return nil, fmt.Errorf("reported %.60s, which is not a number", field.Value)
		}
	}
	return scores, nil
}

// numbersIn returns the fields that could be a score.
func numbersIn(fields []reports.Field) []reports.Field {
	return slices.DeleteFunc(slices.Clone(fields), func(field reports.Field) bool {
		_, is := field.Number()
		return !is || reports.IsCounter(field.Name)
	})
}

func ambiguousScore(names []string) error {
	return fmt.Errorf("reported {%.200s}; say which is the score, with the search's metric", strings.Join(names, ", "))
}

func (g goal) pick(fields []reports.Field, count int) (picked []reports.Field, err error) {
	var names []string
	for _, field := range fields {
		names = append(names, field.Name)
	}
	numbers := numbersIn(fields)
	switch place := slices.Index(names, "default"); {
	case len(g.metrics) > 0:
	case len(g.signs) == 1 && place >= 0:
		return fields[place : place+1], nil
	case len(g.signs) == 1 && len(numbers) == 1:
		return numbers, nil
	default:
		return nil, ambiguousScore(names)
	}
	for _, metric := range g.metrics[:count] {
		place := slices.Index(names, metric)
		if place < 0 {
			return nil, fmt.Errorf("reported {%.200s}, which lacks the metric %q", strings.Join(names, ", "), metric)
		}
		picked = append(picked, fields[place])
	}
	return picked, nil
}

// final returns all the scores in a result, which must be finite.
func (g goal) final(result []byte) ([]float64, error) {
	scores, err := g.scores(result, len(g.signs))
	for _, score := range scores {
		if math.IsNaN(score) || math.IsInf(score, 0) {
			return nil, fmt.Errorf("reported %v as its score", score)
		}
	}
	return scores, err
}
