// Package envname makes environment variable names from users' names.
package envname

import "strings"

// Of returns name in upper case, with "_" for all but ASCII letters and digits.
func Of(name string) string {
	return strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' {
			return r
		}
		return '_'
	}, strings.ToUpper(name))
}
