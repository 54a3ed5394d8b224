//go:build slow

package search_test

import "testing"

// Each case imports PyTorch anew.
func TestConformanceOfTheGraphEngines(t *testing.T) { conform(t, "base", "cgo") }
