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

// These lists classify the words of a name, in upper case.
var (
	// certainWords mark a credential whatever the value. They also count at the end of a word, as in PGPASSWORD.
	certainWords = []string{"SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "APIKEY", "TOKEN"}
	// keyPrefixes mark a credential when they come before KEY.
	keyPrefixes = []string{"API", "ACCESS", "PRIVATE", "ACCOUNT", "LICENSE", "SIGNING", "ENCRYPTION", "AUTH", "WANDB"}
	// passwordPrefixes mark a credential when they come before PASS or PWD.
	passwordPrefixes = []string{
		"DB", "MYSQL", "PG", "POSTGRES", "REDIS", "MONGO", "SMTP", "USER", "ADMIN", "ROOT", "PROXY",
	}
	// likelyWords mark a credential if the value looks random.
	likelyWords = []string{
		"KEY", "KEYS", "PASS", "PWD", "PAT", "AUTH", "AUTHORIZATION", "CREDENTIAL", "CREDENTIALS", "COOKIE",
	}
	// tokenizerWords show that TOKEN means a language model's token.
	tokenizerWords = []string{
		"PAD", "EOS", "BOS", "EOT", "EOD", "UNK", "SEP", "CLS", "MASK", "STOP", "START", "END", "SPECIAL", "IMAGE",
		"PER", "NEXT", "MAX", "MIN", "NUM", "PLACEHOLDER", "INITIALIZER",
	}
	// metadataSuffixes end the name of a value that only describes a credential.
	metadataSuffixes = []string{
		"FILE", "PATH", "DIR", "URL", "URI", "ENDPOINT", "NAME", "ID", "IDS", "ARN", "TYPE", "MODE", "LIMIT", "LENGTH",
		"LEN", "COUNT", "SIZE", "BUDGET", "TTL", "DROPOUT", "COLUMN", "FIELD",
	}
	// switchValues turn a setting on or off, and are never credentials.
	switchValues = []string{"", "true", "false", "yes", "no", "on", "off", "none", "null", "empty", "auto"}
)

// The patterns are compiled on first use, since every Corral process loads this package.
var (
	// issuedToken matches the tokens of well-known services.
	issuedToken = lazyRegexp(
		`\b(?:hf_[A-Za-z0-9]{30,}|gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}|` +
			`sk-(?:ant-|proj-)[\w-]{20,}|sk-[A-Za-z0-9]{32,}|xox[abprs]-[\w-]{20,}|AIza[\w-]{35}|wandb_v1_\w{30,})`)
	// inURL has a group for each place where a URL holds a credential: its password, a token in the place of its
	// user, a signature, and the path of a webhook.
	inURL = lazyRegexp(`://[^\s/:@'"]*:([^\s/'"]+)@|https?://([\w-]{20,})@|` +
		`[?&](?i:sig|signature|x-amz-signature|x-goog-signature|token|access_token|api_?key|password)=([^\s&'"]+)|` +
		`(?:hooks\.slack\.com/services|discord\.com/api/webhooks)/([\w/-]+)`)
	longWord = lazyRegexp(`[A-Za-z0-9]{12,}`)
)

func lazyRegexp(text string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(text) })
}

// Is reports whether a variable holds a credential, by its name or by its value.
func Is(name, value string) bool {
	if strings.HasPrefix(name, "CORRAL_PARAM") {
		return false // a trial's params, which its search records
	}
	return namesCredential(name, value) || len(findByShape(value)) > 0 || holdsPrivateKey(value)
}

func wordsOf(name string) []string {
	return strings.FieldsFunc(strings.ToUpper(name), func(r rune) bool { return r < 'A' || r > 'Z' })
}

// namesCredential reports whether a variable's name marks its value as a credential.
func namesCredential(name, value string) bool {
	words := wordsOf(name)
	has := func(list []string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return slices.Contains(list, word) })
	}
	if len(words) == 0 || slices.Contains(switchValues, strings.ToLower(value)) {
		return false
	}
	last := words[len(words)-1]
	if _, err := strconv.ParseFloat(value, 64); err == nil && len(value) < 12 && !strings.Contains(last, "PASSW") {
		return false
	}
	if slices.Contains(metadataSuffixes, last) && !strings.HasSuffix(strings.Join(words, "_"), "ACCESS_KEY_ID") {
		return false
	}
	for i, word := range words {
		follows := func(list []string) bool { return i > 0 && slices.Contains(list, words[i-1]) }
		switch {
		case strings.HasSuffix(word, "TOKEN") && (has(tokenizerWords) || i == 0 && len(words) > 1):
		case slices.ContainsFunc(certainWords, func(end string) bool { return strings.HasSuffix(word, end) }),
			word == "KEY" && follows(keyPrefixes), (word == "PASS" || word == "PWD") && follows(passwordPrefixes):
			return true
		}
	}
	return (slices.Contains(likelyWords, last) || words[0] == "TOKEN") && looksRandom(value)
}

// looksRandom tells a key from a word or a path.
func looksRandom(value string) bool {
	if strings.HasPrefix(value, "/") || strings.HasPrefix(value, ".") || strings.HasPrefix(value, "~") {
		return false
	}
	words := longWord().FindAllString(strings.ReplaceAll(value, "-", ""), -1)
	return slices.ContainsFunc(words, func(word string) bool {
		return strings.ContainsAny(word, "0123456789")
	})
}

func holdsPrivateKey(text string) bool {
	_, rest, found := strings.Cut(text, "-----BEGIN ")
	return found && (strings.Contains(rest, "PRIVATE KEY-----") || strings.HasPrefix(rest, "PGP PRIVATE KEY"))
}

// A span is the position of a credential in a text, with a name for it.
type span struct {
	start, end int
	name       string
}

// findByShape finds the credentials that can be recognised without a name: well-known tokens, and secrets in URLs.
func findByShape(text string) (spans []span) {
	if len(text) >= 20 {
		for _, at := range issuedToken().FindAllStringIndex(text, -1) {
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

// isReference reports whether text is a placeholder that a shell or a template fills in.
func isReference(text string) bool {
	return strings.HasPrefix(text, "$") || strings.HasPrefix(text, "{") || strings.HasPrefix(text, "`")
}

// Masks returns the texts that must not show in output, for a value that Is has recognised.
func Masks(value string) []string {
	texts := []string{value}
	for _, s := range findByShape(value) {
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
