package cli

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
)

func (c *cli) copyCommand() *cobra.Command {
	return &cobra.Command{
		Use: "cp HANDLE:PATH DESTINATION", Short: "Copy a file or folder from a job's working directory, overwriting nothing",
		Args: func(command *cobra.Command, args []string) error {
			if len(args) != 2 || pathStart(args[0]) == 0 {
				return usagef("the form is: corral %s, as in corral cp last:out/model.pt .", command.Use)
			}
			return nil
		},
		RunE: func(command *cobra.Command, args []string) error {
			start := pathStart(args[0])
			handle, err := c.runner.Resolve(command.Context(), args[0][:start-1])
			if err != nil {
				return err
			}
			job, err := c.runner.Describe(command.Context(), handle)
			if err != nil {
				return err
			}
			source := args[0][start:]
			if !filepath.IsAbs(source) {
				source = filepath.Join(job.Dir, source)
			}
			return copyPath(source, args[1])
		},
	}
}

// pathStart returns where the path begins in HANDLE:PATH, or 0 if there is none.
func pathStart(text string) int {
	skipped := 0
	if before, _, isHandle := strings.Cut(text, "://"); isHandle && !strings.Contains(before, ":") {
		skipped = len(before) + len("://")
	}
	if colon := strings.IndexByte(text[skipped:], ':'); colon >= 0 {
		return skipped + colon + 1
	}
	return 0
}

// copyPath copies as cp -r would, but never over a file.
func copyPath(source, destination string) error {
	info, err := os.Stat(source)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("the job has no %s", source)
	} else if err != nil {
		return err
	}
	if existing, err := os.Stat(destination); err == nil && existing.IsDir() {
		destination = filepath.Join(destination, filepath.Base(source))
	}
	if existing, err := os.Stat(destination); err == nil && os.SameFile(info, existing) {
		return nil // the job wrote it here
	} else if err == nil {
		return fmt.Errorf("%s exists already; name another destination", destination)
	}
	if absolute, _ := filepath.Abs(destination); strings.HasPrefix(absolute, source+"/") {
		return fmt.Errorf("%s is inside %s; name another destination", destination, source)
	}
	if info.IsDir() {
		return os.CopyFS(destination, os.DirFS(source))
	}
	from, err := os.Open(source)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := os.OpenFile(destination, os.O_WRONLY|os.O_CREATE|os.O_EXCL, info.Mode().Perm())
	if err != nil {
		return err
	}
	_, err = io.Copy(to, from)
	if err = errors.Join(err, to.Close()); err != nil {
		_ = os.Remove(destination)
	}
	return err
}
