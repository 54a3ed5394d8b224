package reexec

import (
	"crypto/sha256"
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/corral-ml/corral/internal/atomicfile"
)

// CheckPortable fails unless this program can run on any Linux machine of its architecture.
func CheckPortable() error {
	path, err := Self()
	if err != nil {
		return err
	}
	const remedy = "build it with CGO_ENABLED=0 GOOS=linux go build, and submit from Linux"
	program, err := elf.Open(path)
	if err != nil {
		return errors.New("this program travels with the job, and is not built for Linux; " + remedy)
	}
	defer program.Close()
	if slices.ContainsFunc(program.Progs, func(segment *elf.Prog) bool { return segment.Type == elf.PT_INTERP }) {
		return errors.New("this program travels with the job, and is dynamically linked; " + remedy)
	}
	return nil
}

// Ship keeps a copy of this program under root and returns its path, so that a
// queued job is unaffected by an upgrade. Each build is copied once.
func Ship(root string) (string, error) {
	path, err := Self()
	if err != nil {
		return "", err
	}
	info, err := os.Stat(path)
	if err != nil {
		return "", err
	}
	original, _ := os.Executable()
	build := sha256.Sum256(fmt.Append(nil, original, info.Size(), info.ModTime().UnixNano()))
	copied := filepath.Join(root, fmt.Sprintf("%x", build[:8]), "corral")
	if _, err := os.Stat(copied); err != nil {
		data, err := os.ReadFile(path)
		if err = errors.Join(err, os.MkdirAll(filepath.Dir(copied), 0o700)); err == nil {
			err = atomicfile.Write(copied, data)
		}
		if err != nil {
			return "", err
		}
	}
	return copied, os.Chmod(copied, 0o755)
}
