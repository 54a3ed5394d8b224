package pycmd

import (
	"fmt"
	"strings"
	"testing"
)

func TestParse(t *testing.T) {
	for line, want := range map[string]string{
		"python train.py -m x":              "{[]  train.py  [-m x]} true",
		"/env/python3.12 -uIm pkg.a -E":     "{[-uI] uI  pkg.a [-E]} true",
		"python -W ignore -Xdev -O -- -a":   "{[-W ignore -X dev -O] O -a  []} true",
		"python -mpkg":                      "{[]   pkg []} true",
		"python -c pass train.py":           "{[]    []} true",
		"python - train.py":                 "{[]    []} true",
		"python -W":                         "{[-W ]    []} true",
		"python-language-server --tcp a.py": "{[]    []} false",
	} {
		words := strings.Fields(line)
		if got := fmt.Sprint(Parse(words[0], words[1:])); got != want {
			t.Errorf("%s: got %s, want %s", line, got, want)
		}
	}
}
