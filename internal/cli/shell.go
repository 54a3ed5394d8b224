package cli

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/corral-ml/corral/component"
	"github.com/corral-ml/corral/internal/driver/launch"
	"github.com/corral-ml/corral/internal/host/pycmd"
	"github.com/corral-ml/corral/internal/text/flags"
	"github.com/corral-ml/corral/runner"
	"github.com/corral-ml/corral/search"
)

func (c *cli) versionCommand() *cobra.Command {
	return c.withJSON(&cobra.Command{
		Use: "version", Short: "Print Corral's version, and what it was built from", Args: takes(0, 0),
		RunE: func(*cobra.Command, []string) error {
			facts := map[string]string{"version": pycmd.Version(), "go": runtime.Version(), "platform": runtime.GOOS + "/" + runtime.GOARCH, "commit": "unknown"}
			if build, known := debug.ReadBuildInfo(); known {
				for _, setting := range build.Settings {
					if setting.Key == "vcs.revision" {
						facts["commit"] = setting.Value
					}
				}
			}
			if c.json {
				return c.printJSON(facts)
			}
			_, err := fmt.Fprintf(c.stdout, "corral %s (commit %.12s, %s, %s)\n", facts["version"], facts["commit"], facts["go"], facts["platform"])
			return err
		},
	})
}

// completeJob offers ids for a command's first argument. It asks no scheduler, so it is quick.
func completeJob(command *cobra.Command, args []string, typed string) (ids []string, _ cobra.ShellCompDirective) {
	if r, err := runner.New(); err == nil {
		handles, _ := r.List(command.Context(), "") // a completion has no place for errors
		for _, handle := range handles {
			ids = append(ids, handle.ID)
		}
	}
	return offer(ids, args, typed)
}

func completeSearch(_ *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	names, _ := search.List()
	return offer(names, args, typed)
}

// completeRun offers flags and built-in components. The shell offers files if there are none.
func (c *cli) completeRun(_ *cobra.Command, _ []string, typed string) (words []string, _ cobra.ShellCompDirective) {
	propose := func(word, help string) {
		if strings.ContainsAny(typed, "-.") && strings.HasPrefix(word, typed) {
			words = append(words, cobra.CompletionWithDesc(word, help))
		}
	}
	for _, set := range []*pflag.FlagSet{c.runFlagSet(new(runFlags)), launch.ShortForm().Flags()} {
		set.VisitAll(func(flag *pflag.Flag) {
			if !flag.Hidden {
				propose(flags.Spell(flag.Name), flag.Usage)
			}
		})
	}
	for _, each := range component.All() {
		propose(each.Name, each.Summary)
	}
	return words, cobra.ShellCompDirectiveDefault
}

// offer returns the newest first.
func offer(oldestFirst, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	names := slices.DeleteFunc(append(oldestFirst, "last"), func(name string) bool { return len(args) > 0 || !strings.HasPrefix(name, typed) })
	slices.Reverse(names)
	return names, cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveKeepOrder
}
