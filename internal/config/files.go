package config

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

// FileName is the name of Corral's config files.
const FileName = ".corralconfig"

const torchxFileName = ".torchxconfig"

// findFiles returns the config files that apply in dir, strongest first.
func findFiles(dir string) ([]string, error) {
	for _, variable := range []string{"CORRALCONFIG", "TORCHXCONFIG"} {
		path, set := os.LookupEnv(variable)
		if !set {
			continue
		}
		if path == "" {
			return nil, nil
		}
		if _, err := os.Stat(path); err != nil {
			return nil, fmt.Errorf(`%s names no file (%w); set it to "" for no config`, variable, err)
		}
		return []string{path}, nil
	}
	files := filesIn(dir)
	for len(files) == 0 && dir != filepath.Dir(dir) {
		dir = filepath.Dir(dir)
		files = filesIn(dir)
	}
	if i := slices.IndexFunc(files, untrusted); i >= 0 {
		return nil, fmt.Errorf("%s is another user's, in a folder that anyone can write to; "+
			`set CORRALCONFIG to it if you trust it, or to ""`, files[i])
	}
	if home, err := os.UserHomeDir(); err == nil && filepath.Clean(home) != dir {
		files = append(files, filesIn(home)...)
	}
	return files, nil
}

func filesIn(dir string) (files []string) {
	for _, name := range []string{FileName, torchxFileName} {
		if _, err := os.Lstat(filepath.Join(dir, name)); err == nil {
			files = append(files, filepath.Join(dir, name))
		}
	}
	return files
}

// untrusted reports whether a stranger could have left the file, say in /tmp. A
// config file can run commands, through a component's setup flag.
func untrusted(path string) bool {
	file, fileErr := os.Lstat(path)
	folder, folderErr := os.Stat(filepath.Dir(path))
	if fileErr != nil || folderErr != nil {
		return false
	}
	const othersWrite = fs.FileMode(0o002)
	owner := int(file.Sys().(*syscall.Stat_t).Uid)
	return folder.Mode()&othersWrite != 0 && owner != 0 && owner != os.Getuid()
}
