package cli

import (
	"strconv"

	"github.com/spf13/cobra"

	"github.com/corral-ml/corral/internal/driver/launch"
	"github.com/corral-ml/corral/spec"
)

func (c *cli) resourcesCommand() *cobra.Command {
	type named struct {
		Name string `json:"name"`
		spec.Resource
	}
	return c.withJSON(&cobra.Command{
		Use: "resources [NAME]", Short: "List the named resources that -h takes", Args: takes(0, 1),
		RunE: func(command *cobra.Command, names []string) error {
			settings, err := c.loadConfig()
			if err != nil {
				return err
			}
			launch.NewFinder(command.Context(), settings.Resources, c.warn).LoadPlugins()
			if len(names) == 0 {
				names = spec.ResourceNames()
			}
			rows := [][]string{{"NAME", "CPU", "GPU", "MEMMB", "DEVICES"}}
			var objects []named
			for _, name := range names {
				r, err := spec.NamedResource(name)
				if err != nil {
					return usageError{err}
				}
				rows = append(rows, []string{
					name, strconv.Itoa(r.CPU), strconv.Itoa(r.GPU), strconv.Itoa(r.MemMB), keyValues(r.Devices),
				})
				objects = append(objects, named{name, r})
			}
			if c.json {
				return c.printJSON(objects)
			}
			return c.printTable(rows)
		},
	})
}
