package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/corral-ml/corral/internal/config"
	"github.com/corral-ml/corral/internal/driver/launch"
	"github.com/corral-ml/corral/spec"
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
	command.Flags().StringVar(&shown, "print", "", "print this component's source or, if it is not in Python, its flags")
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
	} else if text, err = function.Text(); err != nil {
		return err
	}
	_, err = fmt.Fprint(c.stdout, text)
	return err
}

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
				rows = append(rows, []string{name, strconv.Itoa(r.CPU), strconv.Itoa(r.GPU), strconv.Itoa(r.MemMB), keyValues(r.Devices)})
				objects = append(objects, named{name, r})
			}
			if c.json {
				return c.printJSON(objects)
			}
			return c.printTable(rows)
		},
	})
}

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
			rows, byScheduler := [][]string{{"SCHEDULER", "OPTION", "TYPE", "DEFAULT", "MEANING"}}, map[string]spec.RunOptions{}
			err := c.eachScheduler(names, func(name string, options spec.RunOptions) {
				byScheduler[name] = options
				for _, option := range options {
					rows = append(rows, []string{name, option.Name, string(option.Type), defaultText(option), option.Help})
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

func (c *cli) configureCommand() *cobra.Command {
	var names []string
	var toStdout, all bool
	command := &cobra.Command{
		Use: "configure", Short: "Write a " + config.FileName + " to fill in", Args: takes(0, 0),
		RunE: func(*cobra.Command, []string) error {
			var text strings.Builder
			err := c.eachScheduler(names, func(name string, options spec.RunOptions) {
				fmt.Fprintf(&text, "[%s]\n", name)
				for _, option := range options {
					comment := "# "
					if all || option.Required {
						comment = ""
					}
					fmt.Fprintf(&text, "# %s\n%s%s = %s\n\n", option.Help, comment, option.Name, defaultText(option))
				}
			})
			text.WriteString("# [component:dist.ddp]\n# max_retries = 3\n\n# [resource:workstation]\n# cpu = 16\n# gpu = 2\n# memory = 64GiB\n")
			switch {
			case err != nil:
				return err
			case toStdout:
				_, err = fmt.Fprint(c.stdout, text.String())
				return err
			}
			return c.writeConfig(text.String())
		},
	}
	command.Flags().StringSliceVarP(&names, "schedulers", "s", nil, "only these schedulers' sections")
	command.Flags().BoolVar(&toStdout, "print", false, "print it and write nothing")
	command.Flags().BoolVarP(&all, "all", "a", false, "set every option to its default, not just mention it")
	return command
}

func (c *cli) writeConfig(text string) error {
	file, err := os.OpenFile(config.FileName, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists already; edit it, or see a fresh one with --print", config.FileName)
	} else if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	if err = errors.Join(err, file.Close()); err == nil {
		c.say("wrote %s", config.FileName)
	}
	return err
}
