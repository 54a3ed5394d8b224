package credential

import (
	"cmp"
	"slices"
	"strings"
)

var (
	// assignment matches a shell's NAME=value. Its value is in one of the last three groups.
	assignment = pattern(`(?:^|[\s;&|(])([A-Z_][A-Z0-9_]*)=(?:'([^']*)'|"([^"$\\` + "`" + `]*)"|` +
		`([^\s'";&|()<>$\\` + "`" + `]+)(?:$|[\s;&|)]))`)
	// option matches --name=value and --name value, and Hydra's name=value.
	option = pattern(`(?:^|\s)(?:--?([\w.-]+)[= ]|\+*([\w.]+)=)['"]?([\w+/=.-]{8,})`)
)

// inCommand finds the credentials in a command line, in order and with no overlap.
func inCommand(text string) []span {
	var spans []span
	// A match takes the space after it, which the next may need.
	for from := 0; strings.Contains(text[from:], "="); {
		at := assignment().FindStringSubmatchIndex(text[from:])
		if at == nil {
			break
		}
		s := span{from + max(at[4], at[6], at[8]), from + max(at[5], at[7], at[9]), text[from+at[2] : from+at[3]]}
		if from = s.end; named(s.name, text[s.start:s.end]) && !strings.Contains(text[s.start:s.end], "${") {
			spans = append(spans, s)
		}
	}
	if strings.ContainsAny(text, "-=") {
		// Many a script's --token or --key is a word, so here the value must look the part too.
		for _, at := range option().FindAllStringSubmatchIndex(text, -1) {
			name, value := text[max(at[2], at[4]):max(at[3], at[5])], text[at[6]:at[7]]
			if named(name, value) && (looksRandom(value) || strings.HasSuffix(strings.ToLower(name), "password")) {
				spans = append(spans, span{at[6], at[7], strings.Join(wordsOf(name), "_")})
			}
		}
	}
	spans = append(spans, shaped(text)...)
	slices.SortStableFunc(spans, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	var apart []span
	for _, s := range spans {
		if len(apart) == 0 || s.start >= apart[len(apart)-1].end {
			apart = append(apart, s)
		}
	}
	return apart
}

// setting matches NAME=value, NAME: value and ["NAME"] = "value" in any language.
var setting = pattern(`([A-Z][A-Z0-9_]*)['"\]]* *[=:] *['"]?([\w+/.-]{8,})`)

// InText reports whether the content of a file seems to hold a credential.
func InText(text string) bool {
	clues := []string{"KEY", "TOKEN", "SECRET", "PASS", "://", "hf_", "ghp_", "_pat_", "sk-"}
	for line := range strings.Lines(text) {
		if !slices.ContainsFunc(clues, func(clue string) bool { return strings.Contains(line, clue) }) {
			continue // which spares most lines the patterns
		}
		if len(shaped(line)) > 0 || holdsPrivateKey(line) {
			return true
		}
		for _, match := range setting().FindAllStringSubmatch(line, -1) {
			if named(match[1], match[2]) && !strings.HasPrefix(match[2], "os.") {
				return true
			}
		}
	}
	return false
}
