package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/corral-ml/corral/internal/terminal"
	"github.com/corral-ml/corral/internal/units"
	"github.com/corral-ml/corral/spec"
)

func (c *cli) stacksCommand() *cobra.Command {
	var allThreads, saved bool
	command := c.jobCommand("stacks", "Show where each rank is in its Python code", func(ctx context.Context, handle spec.Handle) error {
		status, err := c.runner.Status(ctx, handle)
		if err != nil {
			return err
		}
		var stacks []spec.Stack
		switch hang := cmp.Or(status.Failure, status.LastRestart); {
		case !saved && !status.State.Terminal():
			if stacks, err = c.runner.Stacks(ctx, handle, allThreads); err != nil {
				return err
			} else if len(stacks) == 0 {
				return fmt.Errorf("%s has no rank running at this moment, as during its set-up or a restart; try again", handle)
			}
		case hang == nil || hang.Stacks == nil:
			return fmt.Errorf("%s; stacks are saved only when --hang_timeout ends an attempt", headline(status))
		default:
			c.say("these were saved when attempt %d hung", hang.Attempt)
			stacks = hang.Stacks
		}
		if c.json {
			return c.printJSON(stacks)
		}
		_, err = fmt.Fprint(c.stdout, describeStacks(stacks, len(status.Roles) > 1))
		return err
	})
	command.Flags().BoolVar(&allThreads, "threads", false, "also show the other threads, for one rank of each group")
	command.Flags().BoolVar(&saved, "saved", false, "show the stacks of the hang behind the last restart")
	return c.withJSON(command)
}

func describeStacks(stacks []spec.Stack, nameRoles bool) string {
	const mostHosts = 3
	var lines []string
	for _, s := range stacks {
		title := units.Ranks(s.Ranks)
		if nameRoles {
			title = s.Role + " " + title
		}
		if len(s.Hosts) > mostHosts {
			title += " on " + units.Count(len(s.Hosts), "host")
		} else {
			title += " on " + strings.Join(s.Hosts, ", ")
		}
		if s.Note != "" {
			title += ": " + s.Note
		}
		if s.Suspect != "" {
			title += "  <- the odd one out: " + s.Suspect
		}
		lines = append(lines, title)
		for i, frames := range slices.Concat([][]string{s.Frames}, s.Threads) {
			if i > 0 {
				lines = append(lines, fmt.Sprintf("  another thread of rank %d:", s.Ranks[0]))
			}
			for _, frame := range frames {
				if _, short, installed := strings.Cut(frame, "-packages/"); installed {
					frame = short
				}
				lines = append(lines, "    "+frame)
			}
		}
		lines = append(lines, "")
	}
	for i := range lines {
		lines[i] = terminal.Printable(lines[i])
	}
	return strings.Join(lines, "\n")
}
