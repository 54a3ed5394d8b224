package trial

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/corral-ml/corral/internal/text/suggest"
	"github.com/corral-ml/corral/spec"
)

// macro matches ${name}, and $${name}, which escapes it.
var macro = regexp.MustCompile(`(\$?)\$\{([^${}]+)\}`)

// plainName matches what could only be meant as a parameter's name, unlike ${x:-1} or ${oc.env:HOME}.
var plainName = regexp.MustCompile(`^[A-Za-z_][\w.-]*$`)

var jobMacros = []string{spec.MacroAppID, spec.MacroImgRoot, spec.MacroRank0Env, spec.MacroReplicaID}

// literal keeps a job's macros from expanding in text.
func literal(text string) string {
	for _, name := range jobMacros {
		text = strings.ReplaceAll(text, name, "$"+name)
	}
	return text
}

// expand puts the params' values into a word of a command.
func expand(word string, params []byte) string {
	values := gjson.ParseBytes(params).Map()
	return macro.ReplaceAllStringFunc(word, func(found string) string {
		match := macro.FindStringSubmatch(found)
		value, isParam := values[match[2]]
		isOurs := isParam || plainName.MatchString(match[2]) && !slices.Contains(jobMacros, found[1:])
		switch {
		case match[1] != "" && isOurs:
			return found[1:]
		case match[1] == "" && isParam:
			return textOf(value)
		}
		return found
	})
}

// CheckMacros fails if the command has a ${name} that is none of the params, and that nothing else will expand.
func (w Work) CheckMacros(params []string) error {
	inShell := false
	for i, word := range w.Command {
		followsShell := i > 0 && strings.HasSuffix(filepath.Base(w.Command[i-1]), "sh")
		inShell = inShell || followsShell && strings.HasPrefix(word, "-")
		for _, match := range macro.FindAllStringSubmatch(word, -1) {
			name := match[2]
			switch formatted, _, _ := strings.Cut(name, ":"); {
			case match[1] == "" && !slices.Contains(params, name) && slices.Contains(params, formatted):
				return fmt.Errorf("the command has ${%s}, and a parameter takes no format or default; write ${%s}",
					name, formatted)
			case match[1] != "" || slices.Contains(params, name) || !plainName.MatchString(name):
			case w.Ranks != "" && slices.Contains(jobMacros, match[0]):
			case inShell && isVariable(name, word, params):
			default:
				return fmt.Errorf("the command has ${%s}, which is no parameter that every trial has (%s); "+
					"to pass it on as text, write $${%[1]s}",
					name, suggest.Hint(name, params))
			}
		}
	}
	return nil
}

// isVariable reports whether a shell is likely to have a variable of that name when it runs the script.
func isVariable(name, script string, params []string) bool {
	_, exported := os.LookupEnv(name)
	capitals := name == strings.ToUpper(name) && !slices.Contains(params, strings.ToLower(name))
	quoted := regexp.QuoteMeta(name)
	assignment := regexp.MustCompile(`(^|[\s;&|(])` + quoted + `=|\b(for|read)\b[^;\n$]*\s` + quoted + `\b`)
	return exported || capitals || assignment.MatchString(script)
}
