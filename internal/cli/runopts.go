package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/corral-ml/corral/spec"
)

// eachScheduler visits the named schedulers, or all of them.
func (c *cli) eachScheduler(names []string, visit func(name string, options spec.RunOptions)) error {
	if len(names) == 0 {
		names = c.runner.Schedulers()
	}
	for _, name := range names {
		usual, options, err := c.runner.Scheduler(name)
		if err != nil {
			return err
		}
		visit(usual, options)
	}
	return nil
}

// defaultText returns an option's default as a config file spells it.
func defaultText(option spec.RunOption) string {
	if option.Default == nil {
		return "None"
	}
	return fmt.Sprint(option.Default)
}

func (c *cli) runoptsCommand() *cobra.Command {
	return c.withJSON(&cobra.Command{
		Use: "runopts [SCHEDULER]", Short: "List the run options that -cfg takes", Args: takes(0, 1),
		RunE: func(_ *cobra.Command, names []string) error {
			rows, byScheduler := [][]string{
				{"SCHEDULER", "OPTION", "TYPE", "DEFAULT", "MEANING"},
			}, map[string]spec.RunOptions{}
			err := c.eachScheduler(names, func(name string, options spec.RunOptions) {
				byScheduler[name] = options
				for _, option := range options {
					rows = append(rows, []string{
						name, option.Name, string(option.Type), defaultText(option), option.Help,
					})
				}
			})
			if err != nil {
				return err
			}
			if c.json {
				return c.printJSON(byScheduler)
			}
			return c.printTable(rows)
		},
	})
}
