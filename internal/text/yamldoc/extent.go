package yamldoc

import (
	"fmt"

	"go.yaml.in/yaml/v4"

	"github.com/corral-ml/corral/internal/text/textfile"
)

// These limits apply to a document with its aliases expanded, so code that walks one needs no limit of its own.
const (
	maxValues = 1_000_000
	maxMiB    = 16
)

// An extent counts the values and bytes of a document, with its aliases expanded.
type extent struct{ values, bytes int }

// add counts a node. It stops at the limits, so it ends quickly even if aliases multiply or refer to themselves.
func (e *extent) add(node *yaml.Node, depth int) error {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	e.values, e.bytes = e.values+1, e.bytes+len(node.Value)
	switch {
	case len(node.Content) > 0 && depth == textfile.Deepest:
		return fmt.Errorf("it is nested beyond the limit of %d levels, or its aliases never end", textfile.Deepest)
	case e.values > maxValues || e.bytes > maxMiB<<20:
		return fmt.Errorf("with its aliases written out, it is over the limit of %d values or %d MiB", maxValues,
			maxMiB)
	}
	for _, inner := range node.Content {
		if err := e.add(inner, depth+1); err != nil {
			return err
		}
	}
	return nil
}
