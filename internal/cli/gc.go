package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/corral-ml/corral/internal/cli/gc"
	"github.com/corral-ml/corral/internal/text/terminal"
	"github.com/corral-ml/corral/internal/text/units"
)

func (c *cli) gcCommand() *cobra.Command {
	var olderThan string
	var dryRun bool
	command := &cobra.Command{
		Use:   "gc",
		Short: "Remove old jobs, with their workspaces and cluster objects, and never a checkpoint",
		Args:  takes(0, 0),
		RunE: func(command *cobra.Command, _ []string) error {
			age, err := units.ParseDuration(olderThan)
			if err != nil {
				return usagef("--older_than: %w", err)
			}
			if age != 0 && strings.Trim(olderThan, "0123456789. ") == "" {
				return usagef("--older_than needs a unit, as in %sd", olderThan)
			}
			report, err := gc.Collect(command.Context(), c.runner, age, dryRun)
			if err != nil && len(report.Jobs) == 0 {
				return err
			}
			if c.json {
				return errors.Join(err, c.printJSON(report))
			}
			verb := "removed"
			if dryRun {
				verb = "would remove"
				for _, job := range report.Jobs {
					fmt.Fprintln(c.stdout, terminal.Printable(job.String()))
				}
				for _, path := range report.Paths {
					fmt.Fprintln(c.stdout, terminal.Printable(path))
				}
			}
			for _, why := range report.Kept {
				c.say("kept %s", why)
			}
			c.say("%s %s that ended over %s ago, and %s: %s", verb, units.Count(len(report.Jobs), "job"), olderThan,
				units.Count(len(report.Paths), "unused item"), units.FormatBytes(report.Bytes))
			return err
		},
	}
	command.Flags().StringVar(&olderThan, "older_than", "30d", "remove the jobs that ended longer ago than this")
	command.Flags().BoolVar(&dryRun, "dryrun", false, "list what would go, and change nothing")
	return c.withJSON(command)
}
