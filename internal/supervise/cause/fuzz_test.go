package cause

import (
	"reflect"
	"strings"
	"testing"

	"github.com/corral-ml/corral/internal/testkit/proptest"
)

func FuzzATracebackReadsAlikeUnderARanksMark(f *testing.F) {
	proptest.Seeds(f, "Traceback (most recent call last):\n  File \"/a/train.py\", line 4, in step\n    f()\n"+
		"  File \"/lib/python3/x.py\", line 1\nValueError: bad \xff\n\n"+
		"During handling of the above exception, another exception occurred:\n  File \"b.py\", line 2, in <module>\n"+
		"torch.DistNetworkError",
		"terminate called after throwing an instance of 'c10::Error'\n  what():  timeout")
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, "[rank") {
			return
		}
		lines := strings.Split(text, "\n")
		withMarks := "[rank3]: " + strings.ReplaceAll(text, "\n", "\n[rank3]: ")
		raise, marked := FindTraceback(lines), FindTraceback(strings.Split(withMarks, "\n"))
		if !reflect.DeepEqual(raise, marked) || raise != nil && IsLibrary(raise.Location) {
			t.Errorf("got %+v, and under the mark %+v", raise, marked)
		}
		for _, found := range []*Raise{raise, findNativeThrow(lines)} {
			if found != nil && (!strings.Contains(text, found.Type) || strings.Contains(found.Summary(), "\n")) {
				t.Errorf("got %+v", found)
			}
		}
	})
}
