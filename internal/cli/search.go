package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/corral-ml/corral/internal/store/journal"
	"github.com/corral-ml/corral/internal/text/terminal"
	"github.com/corral-ml/corral/search"
)

func (c *cli) searchCommand() *cobra.Command {
	return group("search", "Find the parameters with which a model does best",
		c.searchRunCommand(), c.searchResumeCommand(), c.searchListCommand(), c.searchShowCommand(),
		c.searchExportCommand(),
		c.withJSON(c.namedSearchCommand("wait", "Wait for a search, and exit as an attached one would",
			func(ctx context.Context, name string) error {
				e, err := search.Wait(ctx, name)
				if err != nil {
					return err
				}
				c.say("%s", e)
				return c.reportSearchEnd(e)
			})),
		c.searchStopCommand(),
		c.namedSearchCommand("delete", "Remove a search's record; what its trials wrote stays", search.Delete))
}

// namedSearchCommand returns a command that acts on one search.
func (c *cli) namedSearchCommand(name, short string, act func(ctx context.Context, name string) error) *cobra.Command {
	return &cobra.Command{
		Use: name + " NAME", Short: short, ValidArgsFunction: completeSearch,
		RunE: func(command *cobra.Command, args []string) error {
			if len(args) != 1 {
				return usagef("name one search, by its name, the start of that, or last; corral search list shows them")
			}
			// A script that reads JSON, or a deletion, must never act on a search whose name only starts alike.
			if c.json || name == "delete" {
				return act(command.Context(), args[0])
			}
			whole, err := search.Complete(args[0])
			if err != nil {
				return err
			} else if whole != args[0] {
				c.say("there is no search called %s, so this is %s", args[0], whole)
			}
			return act(command.Context(), whole)
		},
	}
}

// reportSearchEnd prints how a search ended, and returns its exit code.
func (c *cli) reportSearchEnd(e *search.Experiment) error {
	if c.json {
		if err := c.printJSON(e); err != nil {
			return err
		}
	}
	switch {
	case e.State == search.ExperimentFailed:
		fmt.Fprint(c.stderr, "corral: ", quoted(e.Message))
		return exitCode(1)
	case e.State == search.ExperimentInterrupted:
		return exitCode(journal.CancelledCode)
	case e.State == search.ExperimentDone && !c.json:
		return c.printBest(e, 5)
	}
	return nil
}

// quoted keeps the first line of text as it is, and marks the others as quoted output.
func quoted(text string) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	for i, line := range lines {
		lines[i] = terminal.Printable(line)
	}
	return strings.Join(lines, "\n  | ") + "\n"
}

func (c *cli) searchStopCommand() *cobra.Command {
	var trials []int
	const short = "Interrupt a search, which can be resumed, or cancel some of its trials"
	command := c.namedSearchCommand("stop", short, func(ctx context.Context, name string) error {
		e, err := search.Open(name)
		if err == nil {
			err = e.Stop(ctx, trials...)
		}
		if err == nil {
			c.say("%s", e)
		}
		return err
	})
	command.Flags().IntSliceVar(&trials, "trial", nil, "cancel only these trials")
	return command
}
