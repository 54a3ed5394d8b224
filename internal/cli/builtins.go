package cli

import (
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/corral-ml/corral/internal/driver/launch"
)

func (c *cli) builtinsCommand() *cobra.Command {
	var shown string
	command := &cobra.Command{
		Use: "builtins", Short: "List the components", Args: takes(0, 0),
		RunE: func(command *cobra.Command, _ []string) error {
			known := launch.NewFinder(command.Context(), nil, c.warn)
			if shown != "" {
				return c.printComponent(known, shown)
			}
			var rows [][]string
			var objects []map[string]string
			summaries := known.Summaries()
			for _, name := range slices.Sorted(maps.Keys(summaries)) {
				rows = append(rows, []string{name, summaries[name]})
				objects = append(objects, map[string]string{"name": name, "summary": summaries[name]})
			}
			if c.json {
				return c.printJSON(objects)
			}
			return c.printTable(rows)
		},
	}
	command.Flags().StringVar(&shown, "print", "",
		"print this component's source or, if it is not in Python, its flags")
	return c.withJSON(command)
}

func (c *cli) printComponent(known *launch.Finder, name string) error {
	found, function, err := known.Find(name)
	if err != nil {
		return usageError{err}
	}
	defer function.Close()
	text := found.Help()
	if function == nil {
		c.say("%s is part of this program and has no Python source, so here are its flags", name)
	} else {
		text, err = function.Text()
	}
	if err != nil {
		return err
	}
	_, err = fmt.Fprint(c.stdout, text)
	return err
}
