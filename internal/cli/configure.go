package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/corral-ml/corral/internal/config"
	"github.com/corral-ml/corral/spec"
)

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
			text.WriteString("# [component:dist.ddp]\n# max_retries = 3\n\n# [resource:workstation]\n# cpu = 16\n" +
				"# gpu = 2\n# memory = 64GiB\n")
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
	}
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	if err = errors.Join(err, file.Close()); err == nil {
		c.say("wrote %s", config.FileName)
	}
	return err
}
