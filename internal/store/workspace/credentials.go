package workspace

import (
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/corral-ml/corral/internal/store/credential"
)

const whyCredential = "may hold secrets"

func (e entry) isCredential(root string) bool {
	return credential.IsFile(filepath.Join(root, e.path), e)
}

// asksFor reports whether a negated pattern includes e by its name. A wildcard such as !* or !*.json does not count,
// since it is meant for other files.
func (r rules) asksFor(e entry) bool {
	return slices.ContainsFunc(r.own, func(p pattern) bool {
		return p.negated && !strings.HasPrefix(path.Base(p.glob), "*") && p.matches(e.path, e.IsDir())
	})
}

// isCredentialBelow reports whether file is a credential, or is inside a folder of credentials that lies below top.
func isCredentialBelow(top, file string) bool {
	if info, err := os.Stat(top); err == nil && credential.IsFile(top, info) {
		return false // the user has named it
	}
	for top = filepath.Clean(top); len(file) > len(top); file = filepath.Dir(file) {
		if info, err := os.Stat(file); err == nil && credential.IsFile(file, info) {
			return true
		}
	}
	return false
}

// leaveOutCredential records an omission. It returns fs.SkipDir for a folder, so that the walk skips it.
func (l *Listing) leaveOutCredential(name string, found fs.DirEntry) error {
	if !slices.ContainsFunc(l.LeftOut, func(o Omission) bool { return o.Path == name }) {
		l.LeftOut = append(l.LeftOut, Omission{name, whyCredential, found.IsDir()})
	}
	if found.IsDir() {
		return fs.SkipDir
	}
	return nil
}

// HoldsCredential reports whether the snapshot has a credential: a file that the user asked for, one of the known
// values, or what looks like a key in a script, a job file or a config.
func (l *Listing) HoldsCredential(values []string) bool {
	const largestSource = 1 << 20
	return l.askedForCredential || slices.ContainsFunc(l.entries, func(e entry) bool {
		if !e.Mode().IsRegular() || e.Size() > largestSource {
			return false
		}
		data, _ := os.ReadFile(filepath.Join(l.Root, e.path)) // taking the snapshot reports any error
		text := string(data)
		return slices.ContainsFunc(values, func(value string) bool { return strings.Contains(text, value) }) ||
			!strings.ContainsRune(text, 0) && credential.InText(text)
	})
}
