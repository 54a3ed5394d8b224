package spreadsheet

import "testing"

func TestOnlyAFormulaIsEscapedAndItComesBack(t *testing.T) {
	for text, want := range map[string]string{
		"=1+1": "'=1+1", "+a": "'+a", "-a": "'-a", "@a": "'@a", "\ta": "'\ta", "a=1": "a=1", "'a": "'a", "": "",
	} {
		if got := Inert(text); got != want || Undo(got) != text {
			t.Errorf("%q became %q, and then %q", text, got, Undo(got))
		}
	}
}
