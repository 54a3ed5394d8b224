package cli

import (
	"cmp"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/corral-ml/corral/search"
)

func (c *cli) searchListCommand() *cobra.Command {
	return c.withJSON(&cobra.Command{
		Use: "list", Short: "List searches, oldest first", Args: takes(0, 0),
		RunE: func(*cobra.Command, []string) error {
			type entry struct {
				Name      string                 `json:"name"`
				State     search.ExperimentState `json:"state"`
				Created   time.Time              `json:"created"`
				NumTrials int                    `json:"num_trials"`
				Best      *search.Model          `json:"best"`
			}
			names, err := search.List()
			entries, rows := []entry{}, [][]string{{"NAME", "STATE", "TRIALS", "BEST", "STARTED"}}
			for _, name := range names {
				e, err := search.Open(name)
				if err != nil {
					c.say("warning: %v", err)
					continue
				}
				trials, best := strconv.Itoa(e.Used()), cmp.Or(e.Best(), new(search.Model))
				if e.MaxTrials > 0 {
					trials += "/" + strconv.Itoa(e.MaxTrials)
				}
				entries = append(entries, entry{e.Name, e.State, e.Created, e.Used(), e.Best()})
				rows = append(rows, []string{
					e.Name, string(e.State), trials, rankedScore(*best), e.Created.Local().Format("2006-01-02 15:04"),
				})
			}
			switch {
			case err != nil:
				return err
			case c.json:
				return c.printJSON(entries)
			case len(entries) == 0:
				c.say("there is no search yet; corral search run starts one")
				return nil
			}
			return c.printTable(rows)
		},
	})
}
