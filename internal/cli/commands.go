package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/corral-ml/corral/internal/text/suggest"
	"github.com/corral-ml/corral/spec"
)

// group returns a command that holds others.
func group(name, short string, members ...*cobra.Command) *cobra.Command {
	var names []string
	for _, member := range members {
		names = append(names, member.Name())
	}
	command := &cobra.Command{
		Use: name + " " + strings.Join(names, "|"), Short: short, Args: cobra.ArbitraryArgs,
		RunE: func(_ *cobra.Command, args []string) error {
			last := len(names) - 1
			if len(args) == 0 {
				return usagef("say what to do: corral %s %s or %s", name, strings.Join(names[:last], ", "), names[last])
			}
			return usagef("unknown command %q; %s", name+" "+args[0], suggest.Hint(args[0], names))
		},
	}
	command.AddCommand(members...)
	return command
}

// takes returns a check that a command has from least to most arguments.
func takes(least, most int) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		switch {
		case len(args) < least:
			return usagef("name a job by its handle, the start of its id, or last; the form is: corral %s", command.Use)
		case len(args) > most:
			return usagef("unexpected argument %q; the form is: corral %s", args[most], command.Use)
		}
		return nil
	}
}

// jobCommand returns a command that acts on one job.
func (c *cli) jobCommand(name, short string, act func(context.Context, spec.Handle) error) *cobra.Command {
	return &cobra.Command{
		Use: name + " HANDLE", Short: short, Args: takes(1, 1), ValidArgsFunction: completeJob,
		RunE: func(command *cobra.Command, args []string) error {
			handle, err := c.runner.Resolve(command.Context(), args[0])
			if err != nil {
				return err
			}
			return act(command.Context(), handle)
		},
	}
}

// withJSON gives a command the --json flag.
func (c *cli) withJSON(command *cobra.Command) *cobra.Command {
	command.Flags().BoolVar(&c.json, "json", false, "print JSON")
	return command
}
