// Package credential recognises keys, tokens and passwords, in variables, commands and files, and keeps them out
// of what Corral stores. A wrong guess changes nothing that a job sees: the value still reaches it.
package credential

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// shortestMasked keeps a password such as "test" from mangling output.
const shortestMasked = 6

// The words of a name, in capitals.
var (
	// certain words make a credential of any value, also at the end of a longer word, as in PGPASSWORD.
	certain = []string{"SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "APIKEY", "TOKEN"}
	// ofKeys come before KEY.
	ofKeys = []string{"API", "ACCESS", "PRIVATE", "ACCOUNT", "LICENSE", "SIGNING", "ENCRYPTION", "AUTH", "WANDB"}
	// ofPasswords come before PASS or PWD.
	ofPasswords = []string{"DB", "MYSQL", "PG", "POSTGRES", "REDIS", "MONGO", "SMTP", "USER", "ADMIN", "ROOT", "PROXY"}
	// likely words make a credential of a value that looks random.
	likely = []string{"KEY", "KEYS", "PASS", "PWD", "PAT", "AUTH", "AUTHORIZATION", "CREDENTIAL", "CREDENTIALS", "COOKIE"}
	// ofModels mark a TOKEN as a piece of text.
	ofModels = []string{
		"PAD", "EOS", "BOS", "EOT", "EOD", "UNK", "SEP", "CLS", "MASK", "STOP", "START", "END", "SPECIAL", "IMAGE", "PER",
		"NEXT", "MAX", "MIN", "NUM", "PLACEHOLDER", "INITIALIZER",
	}
	// about end the name of something that only describes a credential.
	about = []string{
		"FILE", "PATH", "DIR", "URL", "URI", "ENDPOINT", "NAME", "ID", "IDS", "ARN", "TYPE", "MODE", "LIMIT", "LENGTH",
		"LEN", "COUNT", "SIZE", "BUDGET", "TTL", "DROPOUT", "COLUMN", "FIELD",
	}
	// switches are the values of a setting.
	switches = []string{"", "true", "false", "yes", "no", "on", "off", "none", "null", "empty", "auto"}
)

// The patterns are compiled on first use, since every process of Corral's loads this package.
var (
	// issued matches what well-known services hand out.
	issued = pattern(`\b(?:hf_[A-Za-z0-9]{30,}|gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}|` +
		`sk-(?:ant-|proj-)[\w-]{20,}|sk-[A-Za-z0-9]{32,}|xox[abprs]-[\w-]{20,}|AIza[\w-]{35}|wandb_v1_\w{30,})`)
	// inURL has a group for each place where a URL holds a credential: its password, a token in the place of its
	// user, a signature, and the path of a webhook.
	inURL = pattern(`://[^\s/:@'"]*:([^\s/'"]+)@|https?://([\w-]{20,})@|` +
		`[?&](?i:sig|signature|x-amz-signature|x-goog-signature|token|access_token|api_?key|password)=([^\s&'"]+)|` +
		`(?:hooks\.slack\.com/services|discord\.com/api/webhooks)/([\w/-]+)`)
	longWord = pattern(`[A-Za-z0-9]{12,}`)
)

func pattern(text string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(text) })
}

// Is reports whether a variable holds a credential, by its name or by its value.
func Is(name, value string) bool {
	if strings.HasPrefix(name, "CORRAL_PARAM") {
		return false // a trial's params, which its search records
	}
	return named(name, value) || len(shaped(value)) > 0 || holdsPrivateKey(value)
}

func wordsOf(name string) []string {
	return strings.FieldsFunc(strings.ToUpper(name), func(r rune) bool { return r < 'A' || r > 'Z' })
}

// named reports whether name calls value a credential.
func named(name, value string) bool {
	words := wordsOf(name)
	has := func(list []string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return slices.Contains(list, word) })
	}
	if len(words) == 0 || slices.Contains(switches, strings.ToLower(value)) {
		return false
	}
	last := words[len(words)-1]
	if _, err := strconv.ParseFloat(value, 64); err == nil && len(value) < 12 && !strings.Contains(last, "PASSW") {
		return false
	} else if slices.Contains(about, last) && !strings.HasSuffix(strings.Join(words, "_"), "ACCESS_KEY_ID") {
		return false
	}
	for i, word := range words {
		follows := func(list []string) bool { return i > 0 && slices.Contains(list, words[i-1]) }
		switch {
		case strings.HasSuffix(word, "TOKEN") && (has(ofModels) || i == 0 && len(words) > 1):
		case slices.ContainsFunc(certain, func(end string) bool { return strings.HasSuffix(word, end) }),
			word == "KEY" && follows(ofKeys), (word == "PASS" || word == "PWD") && follows(ofPasswords):
			return true
		}
	}
	return (slices.Contains(likely, last) || words[0] == "TOKEN") && looksRandom(value)
}

// looksRandom tells a key from a word or a path.
func looksRandom(value string) bool {
	if strings.HasPrefix(value, "/") || strings.HasPrefix(value, ".") || strings.HasPrefix(value, "~") {
		return false
	}
	return slices.ContainsFunc(longWord().FindAllString(strings.ReplaceAll(value, "-", ""), -1), func(word string) bool {
		return strings.ContainsAny(word, "0123456789")
	})
}

func holdsPrivateKey(text string) bool {
	_, rest, found := strings.Cut(text, "-----BEGIN ")
	return found && (strings.Contains(rest, "PRIVATE KEY-----") || strings.HasPrefix(rest, "PGP PRIVATE KEY"))
}

// A span is where a text holds a credential, and a name for it.
type span struct {
	start, end int
	name       string
}

// shaped finds the credentials that can be told with no name.
func shaped(text string) (spans []span) {
	if len(text) >= 20 {
		for _, at := range issued().FindAllStringIndex(text, -1) {
			spans = append(spans, span{at[0], at[1], "TOKEN"})
		}
	}
	if !strings.Contains(text, "://") {
		return spans
	}
	for _, groups := range inURL().FindAllStringSubmatchIndex(text, -1) {
		for at := range slices.Chunk(groups[2:], 2) {
			if at[0] >= 0 && !isReference(text[at[0]:at[1]]) {
				spans = append(spans, span{at[0], at[1], "PASSWORD"})
			}
		}
	}
	return spans
}

// isReference reports whether a shell or a template puts something else in the place of text.
func isReference(text string) bool {
	return strings.HasPrefix(text, "$") || strings.HasPrefix(text, "{") || strings.HasPrefix(text, "`")
}

// Masks returns the texts that must not show in output, for a value that Is has recognised.
func Masks(value string) []string {
	texts := []string{value}
	for _, s := range shaped(value) {
		texts = append(texts, value[s.start:s.end])
	}
	return slices.DeleteFunc(texts, func(text string) bool { return len(text) < shortestMasked })
}

// MasksIn returns the Masks of every credential among some variables.
func MasksIn(env map[string]string) (texts []string) {
	for name, value := range env {
		if Is(name, value) {
			texts = append(texts, Masks(value)...)
		}
	}
	return texts
}
