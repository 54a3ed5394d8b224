package cli

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/corral-ml/corral/internal/store/journal"
	"github.com/corral-ml/corral/internal/text/flags"
	"github.com/corral-ml/corral/internal/text/terminal"
	"github.com/corral-ml/corral/internal/text/units"
	"github.com/corral-ml/corral/internal/ui/explain"
	"github.com/corral-ml/corral/search"
)

func (c *cli) searchCommand() *cobra.Command {
	return group("search", "Find the parameters with which a model does best",
		c.searchRunCommand(), c.searchResumeCommand(), c.searchListCommand(), c.searchShowCommand(), c.searchExportCommand(),
		c.withJSON(c.onSearch("wait", "Wait for a search, and exit as an attached one would", func(ctx context.Context, name string) error {
			e, err := search.Wait(ctx, name)
			if err != nil {
				return err
			}
			c.say("%s", e)
			return c.concludeSearch(e)
		})),
		c.searchStopCommand(),
		c.onSearch("delete", "Remove a search's record; what its trials wrote stays", search.Delete))
}

// onSearch returns a command that acts on one search.
func (c *cli) onSearch(name, short string, act func(ctx context.Context, name string) error) *cobra.Command {
	return &cobra.Command{
		Use: name + " NAME", Short: short, ValidArgsFunction: completeSearch,
		RunE: func(command *cobra.Command, args []string) error {
			if len(args) != 1 {
				return usagef("name one search, by its name, the start of that, or last; corral search list shows them")
			}
			// What may be a program gets exactly the search that it names.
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

// concludeSearch says what is left to say of a search, and returns its exit code.
func (c *cli) concludeSearch(e *search.Experiment) error {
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

// quoted returns a sentence, and below it the output that follows its first line.
func quoted(text string) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	for i, line := range lines {
		lines[i] = terminal.Printable(line)
	}
	return strings.Join(lines, "\n  | ") + "\n"
}

func (c *cli) printBest(e *search.Experiment, most int) error {
	trials := e.Ranked()
	if strings.Contains(e.Mode, ",") {
		trials, most = e.Front(), len(trials)
	}
	return c.printTrials(e, trials[:min(most, len(trials))], meritOf)
}

func (c *cli) printTrials(e *search.Experiment, trials []search.Model, score func(search.Model) string) error {
	if len(trials) == 0 {
		return nil
	}
	rows := [][]string{{"TRIAL", "STATE", strings.ToUpper(cmp.Or(strings.Join(e.Metrics, ", "), "score")), "TIME", "PARAMS", ""}}
	for _, m := range trials {
		took := "-"
		if m.State.Ended() {
			took = units.FormatDuration(m.Ended - m.Started)
		}
		cause := m.Note
		switch {
		case m.Twin != nil:
			cause = fmt.Sprintf("the same network as trial %d", *m.Twin)
		case m.Cause != nil:
			cause = fmt.Sprintf("%.100s", m.Cause.Message)
		case m.Outdated:
			cause = explain.Outdated
		}
		rows = append(rows, []string{strconv.Itoa(m.ID), string(m.State), score(m), took, m.Params.String(), cause})
	}
	return c.printTable(rows)
}

// scoreOf puts in brackets where a trial that has no score had got to.
func scoreOf(m search.Model) string {
	var words []string
	for _, score := range m.Scores {
		words = append(words, fmt.Sprintf("%.6g", score))
	}
	if words == nil && len(m.Curve) > 0 {
		return fmt.Sprintf("(%.6g)", m.Curve[len(m.Curve)-1])
	}
	return cmp.Or(strings.Join(words, ", "), "-")
}

// meritOf returns what a trial is ranked by.
func meritOf(m search.Model) string {
	if r := m.Repeats; r != nil {
		return explain.Mean(r.Count, r.Mean, r.Stderr)
	}
	return scoreOf(m)
}

func (c *cli) searchShowCommand() *cobra.Command {
	var all, log bool
	var trial *int
	command := c.onSearch("show", "Show a search's progress, best trials and failures", func(ctx context.Context, name string) error {
		if log && (trial == nil || c.json) {
			return usagef("--log prints one trial's output as it is; give it --trial ID, and no --json")
		}
		e, err := search.Open(name)
		switch {
		case err != nil:
			return err
		case trial != nil && (*trial < 0 || *trial >= len(e.Trials)):
			return usagef("there is no trial %d; the ids count from 0, and %s has %d", *trial, e.Name, len(e.Trials))
		case log:
			return c.printTrialLog(ctx, e, *trial)
		case trial != nil:
			return c.showTrial(e, e.Trials[*trial])
		case c.json:
			return c.printJSON(e)
		}
		return c.showSearch(e, all)
	})
	command.Flags().BoolVar(&all, "all", false, "list every trial, in order")
	command.Flags().Var(flags.Value(&trial), "trial", "show one trial, with its curve and the cause of its failure")
	command.Flags().BoolVar(&log, "log", false, "with --trial, print what that trial has printed")
	return c.withJSON(command)
}

func (c *cli) showSearch(e *search.Experiment, all bool) error {
	const shown = 10
	fmt.Fprintln(c.stdout, terminal.Printable(e.String()))
	fmt.Fprintf(c.stdout, "%s engine, %s strategy, seed %d, mode %s\n", e.Engine, terminal.Printable(cmp.Or(e.Strategy, "its own")), *cmp.Or(e.Seed, new(int64)), e.Mode)
	if e.Pool != "" {
		fmt.Fprintln(c.stdout, "pool", terminal.Printable(e.Pool))
	}
	if e.Message != "" {
		fmt.Fprint(c.stdout, quoted(e.Message))
	}
	if fmt.Fprintln(c.stdout); all {
		return c.printTrials(e, e.Trials, scoreOf)
	} else if err := c.printBest(e, shown); err != nil {
		return err
	}
	others := slices.DeleteFunc(slices.Clone(e.Trials), func(m search.Model) bool { return m.State != search.Running && m.State != search.Failed })
	if len(others) > 0 && len(e.Order()) > 0 {
		fmt.Fprintln(c.stdout)
	}
	return c.printTrials(e, others[max(0, len(others)-shown):], scoreOf)
}

func (c *cli) showTrial(e *search.Experiment, m search.Model) error {
	if c.json {
		return c.printJSON(m)
	}
	rows := [][]string{{"trial:", fmt.Sprintf("%d of %s, %s", m.ID, e.Name, m.State)}, {"params:", string(m.Params)}, {"score:", scoreOf(m)}}
	if m.Outdated {
		rows = append(rows, []string{"unranked:", "it " + explain.Outdated})
	} else if m.Repeats != nil {
		rows = append(rows, []string{"repeats:", meritOf(m)})
	}
	if m.Seed != 0 {
		rows = append(rows, []string{"seed:", strconv.FormatInt(m.Seed, 10)})
	}
	for _, row := range [][]string{
		{"result:", string(m.Metrics)}, {"curve:", strings.Trim(fmt.Sprintf("%.6g", m.Curve), "[]")}, {"job:", m.Job}, {"network:", m.Network}, {"ran:", m.Note}, {"files:", e.Folder(m.ID)},
	} {
		if row[1] != "" {
			rows = append(rows, row)
		}
	}
	for _, mutation := range m.Mutations {
		rows = append(rows, []string{"mutation:", mutation.Mutator + " " + cmp.Or(strings.Join(mutation.Edits, "; "), "changed nothing")})
	}
	err := c.printTable(rows)
	if m.Cause != nil {
		fmt.Fprint(c.stdout, quoted("it "+m.Cause.Message+"\n"+m.Cause.Output))
	}
	return err
}

// A byteCount is how much has been written to it.
type byteCount int

func (n *byteCount) Write(data []byte) (int, error) {
	*n += byteCount(len(data))
	return len(data), nil
}

func (c *cli) printTrialLog(ctx context.Context, e *search.Experiment, trial int) error {
	var written byteCount
	err := e.WriteLog(ctx, io.MultiWriter(c.stdout, &written), trial)
	if twin := e.Trials[trial].Twin; err == nil && written == 0 && twin != nil {
		c.say("trial %d was not run, since it is the same network as trial %d", trial, *twin)
	} else if err == nil && written == 0 {
		c.say("trial %d has no output", trial)
	}
	return err
}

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
				rows = append(rows, []string{e.Name, string(e.State), trials, meritOf(*best), e.Created.Local().Format("2006-01-02 15:04")})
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

func (c *cli) searchExportCommand() *cobra.Command {
	var path, format string
	var asCSV, model bool
	command := c.onSearch("export", "Write every trial as CSV or JSON, which --benchmark also reads", func(ctx context.Context, name string) error {
		asCSV, c.json = asCSV || format == "csv", c.json || format == "json"
		if asCSV && c.json || !slices.Contains([]string{"", "csv", "json"}, format) {
			return usagef("the format is one of csv and json")
		}
		e, err := search.Open(name)
		if err != nil {
			return err
		}
		var data bytes.Buffer
		switch ranked := e.Ranked(); {
		case model && (asCSV || c.json || len(ranked) == 0):
			return usagef("--model takes no format, and needs a trial that has been trained")
		case model:
			source, err := e.ExportModel(ctx, ranked[0], path)
			if err == nil && path == "" {
				_, err = io.WriteString(c.stdout, source)
			}
			return err
		case c.json || !asCSV && filepath.Ext(path) == ".json":
			err = json.NewEncoder(&data).Encode(e)
		default:
			err = e.WriteCSV(&data)
		}
		if err == nil && path != "" {
			return os.WriteFile(path, data.Bytes(), 0o666)
		} else if err == nil {
			_, err = data.WriteTo(c.stdout)
		}
		return err
	})
	command.Flags().StringVarP(&path, "output", "o", "", "the file to write (default stdout)")
	command.Flags().StringVar(&format, "format", "", "csv or json (default csv, unless the file's name ends in .json)")
	command.Flags().BoolVar(&model, "model", false, "write the best model's source, for an architecture search")
	command.Flags().BoolVar(&asCSV, "csv", false, "print CSV")
	return c.withJSON(command)
}

func (c *cli) searchStopCommand() *cobra.Command {
	var trials []int
	command := c.onSearch("stop", "Interrupt a search, which can be resumed, or cancel some of its trials", func(ctx context.Context, name string) error {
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
