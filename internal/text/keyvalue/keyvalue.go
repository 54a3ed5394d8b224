// Package keyvalue reads the KEY=VALUE lists, lists and booleans of TorchX's
// command line.
package keyvalue

import (
	"fmt"
	"strings"
)

// A Pair is one KEY=VALUE.
type Pair struct{ Key, Value string }

// Parse reads "A=1,B=2" in order. A comma or semicolon ends a value only where
// "KEY=" follows, so values may hold both, and "=" too. Quotes around a whole
// value protect everything in it. Spaces around keys and values are dropped.
func Parse(text string) ([]Pair, error) {
	var list []Pair
	for rest := strings.TrimSpace(text); rest != ""; {
		key, after, ok := cutKey(rest)
		if !ok {
			return nil, fmt.Errorf("%q is not KEY=VALUE", rest)
		}
		var value string
		value, rest = cutValue(after)
		list = append(list, Pair{key, value})
	}
	return list, nil
}

// cutKey splits text after a leading "KEY=".
func cutKey(text string) (key, rest string, ok bool) {
	text = strings.TrimSpace(text)
	end := strings.IndexFunc(text, func(r rune) bool { return r < 0x80 && !isKeyByte(byte(r)) })
	if end <= 0 || strings.IndexByte(".-/", text[0]) >= 0 {
		return "", "", false
	}
	rest, ok = strings.CutPrefix(strings.TrimSpace(text[end:]), "=")
	return text[:end], strings.TrimSpace(rest), ok
}

func isKeyByte(c byte) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || strings.IndexByte("_.-/", c) >= 0
}

// cutValue splits text after its first value and that value's separator.
func cutValue(text string) (value, rest string) {
	if text != "" && (text[0] == '"' || text[0] == '\'') {
		if quoted, after, closed := strings.Cut(text[1:], text[:1]); closed {
			after = strings.TrimSpace(after)
			if after == "" {
				return quoted, ""
			}
			if startsPair(after) {
				return quoted, after[1:]
			}
		}
	}
	for i := range len(text) {
		if startsPair(text[i:]) {
			return strings.TrimSpace(text[:i]), text[i+1:]
		}
	}
	return text, ""
}

// startsPair reports whether text is a separator followed by "KEY=".
func startsPair(text string) bool {
	if !isSeparator(rune(text[0])) {
		return false
	}
	_, _, ok := cutKey(text[1:])
	return ok
}

func isSeparator(r rune) bool { return r == ',' || r == ';' }

// List splits text at commas and semicolons, dropping empty items.
func List(text string) []string {
	var items []string
	for _, item := range strings.FieldsFunc(text, isSeparator) {
		item = strings.TrimSpace(item)
		if item != "" {
			items = append(items, item)
		}
	}
	return items
}

// Bool reads true, yes, on or 1, and their opposites, in any case.
func Bool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0":
		return false, nil
	}
	return false, fmt.Errorf("%q is not true or false", text)
}
