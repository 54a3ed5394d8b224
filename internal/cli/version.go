package cli

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/corral-ml/corral/internal/host/pycmd"
)

func (c *cli) versionCommand() *cobra.Command {
	return c.withJSON(&cobra.Command{
		Use: "version", Short: "Print Corral's version, and what it was built from", Args: takes(0, 0),
		RunE: func(*cobra.Command, []string) error {
			facts := map[string]string{
				"version": pycmd.Version(), "go": runtime.Version(), "platform": runtime.GOOS + "/" + runtime.GOARCH,
				"commit": "unknown",
			}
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
			_, err := fmt.Fprintf(c.stdout, "corral %s (commit %.12s, %s, %s)\n", facts["version"], facts["commit"],
				facts["go"], facts["platform"])
			return err
		},
	})
}
