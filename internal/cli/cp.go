package cli

import (
	"strings"

	"github.com/spf13/cobra"
)

func (c *cli) copyCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "cp HANDLE:PATH DESTINATION",
		Short: "Copy a file or folder from a job's working directory, overwriting nothing",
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
			return c.runner.Copy(command.Context(), handle, args[0][start:], args[1])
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
