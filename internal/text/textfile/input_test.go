package textfile

import (
	"encoding/binary"
	"encoding/json"
	"os"
	"strings"
	"testing"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/corral-ml/corral/internal/testkit/proptest"
)

func FuzzEveryWayToSaveATextReadsAlike(f *testing.F) {
	proptest.Seeds(f, "a: é\nb\n", "\ufeffa\r\n", "\xff\xfea\x00", "a\rb", "😀", "\xe9")
	f.Fuzz(func(t *testing.T, data string) {
		text, err := Read(proptest.File(t, "file", data))
		if err != nil {
			return
		} else if !utf8.ValidString(text) || strings.ContainsAny(text, "\r\x00") {
			t.Fatalf("got %q", text)
		}
		windows := "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n")
		little, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune(windows)))
		big, _ := binary.Append(nil, binary.BigEndian, utf16.Encode([]rune(windows)))
		for _, saved := range []string{windows, string(little), string(big)} {
			if again, err := ReadUpTo(proptest.File(t, "file", saved), 4); again != text {
				t.Errorf("%q reads as %q, %v", saved, again, err)
			}
		}
	})
}

func FuzzCheckDepthAgreesWithTheLibrary(f *testing.F) {
	proptest.Seeds(f, `1`, `[[], {"a": [1]}]`, `["[\"[", "\\"]`)
	f.Fuzz(func(t *testing.T, text string) {
		if !json.Valid([]byte(text)) {
			return
		}
		depth, deepest, decoder := 0, 0, json.NewDecoder(strings.NewReader(text))
		decoder.UseNumber()
		for token, err := decoder.Token(); err == nil; token, err = decoder.Token() {
			depth += map[any]int{
				json.Delim('['): 1, json.Delim('{'): 1, json.Delim(']'): -1, json.Delim('}'): -1,
			}[token]
			deepest = max(deepest, depth)
		}
		atLimit := strings.Repeat("[", max(0, Deepest-deepest)) + text
		if (CheckDepth(atLimit) == nil) != (deepest <= Deepest) || CheckDepth("["+atLimit) == nil {
			t.Errorf("it is %d deep, and the limit falls elsewhere", deepest)
		}
	})
}

func TestAHugeFileIsRefusedUnread(t *testing.T) {
	path := proptest.File(t, "data.csv", "")
	if err := os.Truncate(path, 1<<40); err != nil {
		t.Fatal(err)
	}
	// Reading up to this limit would use up any test machine's memory.
	if _, err := ReadUpTo(path, 1<<19); err == nil || !strings.Contains(err.Error(), "over the limit") {
		t.Error(err)
	}
}
