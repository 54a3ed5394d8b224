//go:build slow

package test

import "testing"

func TestSlowConformance(t *testing.T) {
	t.Parallel()
	conform(t, "local", slowConformance)
}
