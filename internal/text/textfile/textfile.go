// Package textfile reads the text files that users write, in the encodings and line ends that editors save.
package textfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Read returns the text of a hand-written file, with "\n" line ends. It accepts UTF-8 with or without a byte-order
// mark, and UTF-16 with one. It refuses a file over 1 MiB, such as a data set that was named by mistake.
func Read(path string) (string, error) { return ReadUpTo(path, 1) }

// ReadUpTo is Read with a limit in MiB.
func ReadUpTo(path string, limit int) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	tooLarge := fmt.Errorf("%s is over the limit of %d MiB; is it the right file?", path, limit)
	if info, err := file.Stat(); err == nil && info.Size() > int64(limit)<<20 {
		return "", tooLarge
	}
	limited := &io.LimitedReader{R: file, N: int64(limit)<<20 + 1} // a pipe has no size
	var decoded strings.Builder
	if _, err := io.Copy(&decoded, transform.NewReader(limited, unicode.BOMOverride(transform.Nop))); err != nil {
		return "", err
	}
	if limited.N == 0 {
		return "", tooLarge
	}
	text := strings.ReplaceAll(strings.ReplaceAll(decoded.String(), "\r\n", "\n"), "\r", "\n")
	number := 0
	for line := range strings.Lines(text) {
		number++
		if !utf8.ValidString(line) || strings.ContainsRune(line, 0) {
			return "", fmt.Errorf("%s:%d: this is not UTF-8 text; save the file as UTF-8", path, number)
		}
	}
	return text, nil
}

// Deepest is how many levels of lists and objects JSON and YAML may have.
const Deepest = 200

// CheckDepth refuses JSON that is nested beyond Deepest, since walking such a document could take minutes.
func CheckDepth(text string) error {
	for i, depth, quoted := 0, 0, false; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case quoted:
		case c == ']' || c == '}':
			depth--
		case c == '[' || c == '{':
			depth++
			if depth > Deepest {
				return fmt.Errorf("it is nested beyond the limit of %d levels", Deepest)
			}
		}
	}
	return nil
}

// CheckJSON returns an error with the file and line if text is not valid JSON. The text starts at the given line.
func CheckJSON(path string, line int, text string) error {
	if json.Valid([]byte(text)) {
		return nil
	}
	err := json.Unmarshal([]byte(text), new(any))
	if syntax, is := errors.AsType[*json.SyntaxError](err); is {
		line += strings.Count(text[:max(syntax.Offset-1, 0)], "\n")
	}
	return fmt.Errorf("%s:%d: this is not valid JSON: %w", path, line, err)
}
