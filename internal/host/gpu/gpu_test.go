package gpu

import (
	"fmt"
	"testing"
)

func TestTheCallersListIsReadAsCUDADoes(t *testing.T) {
	all := parse("WARNING: infoROM is corrupted, at gpu 0\n0, GPU-aa\n1, GPU-bb\r\n2, GPU-cc\n")
	for list, want := range map[string]string{
		"":          "[]",
		"-1":        "[]",
		"2, 0,2":    "[{2 GPU-cc} {0 GPU-aa}]",
		"0,7,1":     "[{0 GPU-aa}]",
		"GPU-b,1":   "[{GPU-b GPU-bb}]",
		"MIG-slice": "[{MIG-slice MIG-slice}]",
	} {
		if got := fmt.Sprint(restrict(all, list)); got != want {
			t.Errorf("%q: got %s, want %s", list, got, want)
		}
	}
}
