package textfile

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestRead(t *testing.T) {
	for name, c := range map[string]struct{ data, text, problem string }{
		"Windows":    {data: "\ufeffé\r\nb", text: "é\nb"},
		"UTF-16":     {data: "\xff\xfe\xe9\x00\r\x00\n\x00b\x00", text: "é\nb"},
		"big-endian": {data: "\xfe\xff\x00\xe9\x00\r\x00b", text: "é\nb"},
		"no mark":    {data: "a\x00b\x00", problem: "file:1: this is not UTF-8"},
		"false mark": {data: "\ufeffa\n\xe9", problem: "file:2: this is not UTF-8"},
		"Latin-1":    {data: "a\n\xe9", problem: "file:2: this is not UTF-8"},
		"binary":     {data: "\x00\x01", problem: "file:1: this is not UTF-8"},
		"data set":   {data: strings.Repeat("a", 1<<20+1), problem: "over the limit"},
	} {
		path := filepath.Join(t.TempDir(), "file")
		if err := os.WriteFile(path, []byte(c.data), 0o600); err != nil {
			t.Fatal(err)
		}
		text, err := Read(path)
		if text != c.text || (err == nil) != (c.problem == "") ||
			err != nil && !strings.Contains(err.Error(), c.problem) {
			t.Errorf("%s: got %q, %v", name, text, err)
		}
	}
}
