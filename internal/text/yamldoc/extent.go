package yamldoc

import (
	"fmt"

	"go.yaml.in/yaml/v4"

	"github.com/corral-ml/corral/internal/text/textfile"
)

// These hold for a document with its aliases written out, so whatever walks one needs no limit of its own.
const (
	mostValues = 1_000_000
	largestMiB = 16
)

// An extent is how much of a document has been walked.
type extent struct{ values, bytes int }

// add fails at the limits, so it ends soon even where aliases multiply or refer to themselves.
func (e *extent) add(node *yaml.Node, depth int) error {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	switch e.values, e.bytes = e.values+1, e.bytes+len(node.Value); {
	case len(node.Content) > 0 && depth == textfile.Deepest:
		return fmt.Errorf("it is nested beyond the limit of %d levels, or its aliases never end", textfile.Deepest)
	case e.values > mostValues || e.bytes > largestMiB<<20:
		return fmt.Errorf("with its aliases written out, it is over the limit of %d values or %d MiB", mostValues, largestMiB)
	}
	for _, inner := range node.Content {
		if err := e.add(inner, depth+1); err != nil {
			return err
		}
	}
	return nil
}
