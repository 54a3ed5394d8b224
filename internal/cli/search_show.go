package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/corral-ml/corral/internal/text/flags"
	"github.com/corral-ml/corral/internal/text/terminal"
	"github.com/corral-ml/corral/internal/text/units"
	"github.com/corral-ml/corral/internal/ui/explain"
	"github.com/corral-ml/corral/search"
)

func (c *cli) printBest(e *search.Experiment, most int) error {
	trials := e.Ranked()
	if strings.Contains(e.Mode, ",") {
		trials, most = e.Front(), len(trials)
	}
	return c.printTrials(e, trials[:min(most, len(trials))], rankedScore)
}

func (c *cli) printTrials(e *search.Experiment, trials []search.Model, score func(search.Model) string) error {
	if len(trials) == 0 {
		return nil
	}
	rows := [][]string{
		{"TRIAL", "STATE", strings.ToUpper(cmp.Or(strings.Join(e.Metrics, ", "), "score")), "TIME", "PARAMS", ""},
	}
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

// scoreOf returns a trial's scores or, if it has none, its latest intermediate result in brackets.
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

// rankedScore returns what a trial is ranked by: its score, or the mean over its repeats.
func rankedScore(m search.Model) string {
	if r := m.Repeats; r != nil {
		return explain.Mean(r.Count, r.Mean, r.Stderr)
	}
	return scoreOf(m)
}

func (c *cli) searchShowCommand() *cobra.Command {
	var all, log bool
	var trial *int
	const short = "Show a search's progress, best trials and failures"
	command := c.namedSearchCommand("show", short, func(ctx context.Context, name string) error {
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
	fmt.Fprintf(c.stdout, "%s engine, %s strategy, seed %d, mode %s\n", e.Engine,
		terminal.Printable(cmp.Or(e.Strategy, "its own")), *cmp.Or(e.Seed, new(int64)), e.Mode)
	if e.Pool != "" {
		fmt.Fprintln(c.stdout, "pool", terminal.Printable(e.Pool))
	}
	if e.Message != "" {
		fmt.Fprint(c.stdout, quoted(e.Message))
	}
	fmt.Fprintln(c.stdout)
	if all {
		return c.printTrials(e, e.Trials, scoreOf)
	}
	if err := c.printBest(e, shown); err != nil {
		return err
	}
	others := slices.DeleteFunc(slices.Clone(e.Trials), func(m search.Model) bool {
		return m.State != search.Running && m.State != search.Failed
	})
	if len(others) > 0 && len(e.Order()) > 0 {
		fmt.Fprintln(c.stdout)
	}
	return c.printTrials(e, others[max(0, len(others)-shown):], scoreOf)
}

func (c *cli) showTrial(e *search.Experiment, m search.Model) error {
	if c.json {
		return c.printJSON(m)
	}
	rows := [][]string{
		{"trial:", fmt.Sprintf("%d of %s, %s", m.ID, e.Name, m.State)}, {"params:", string(m.Params)},
		{"score:", scoreOf(m)},
	}
	if m.Outdated {
		rows = append(rows, []string{"unranked:", "it " + explain.Outdated})
	} else if m.Repeats != nil {
		rows = append(rows, []string{"repeats:", rankedScore(m)})
	}
	if m.Seed != 0 {
		rows = append(rows, []string{"seed:", strconv.FormatInt(m.Seed, 10)})
	}
	for _, row := range [][]string{
		{"result:", string(m.Metrics)}, {"curve:", strings.Trim(fmt.Sprintf("%.6g", m.Curve), "[]")}, {"job:", m.Job},
		{"network:", m.Network}, {"ran:", m.Note}, {"files:", e.Folder(m.ID)},
	} {
		if row[1] != "" {
			rows = append(rows, row)
		}
	}
	for _, mutation := range m.Mutations {
		rows = append(rows, []string{
			"mutation:", mutation.Mutator + " " + cmp.Or(strings.Join(mutation.Edits, "; "), "changed nothing"),
		})
	}
	err := c.printTable(rows)
	if m.Cause != nil {
		fmt.Fprint(c.stdout, quoted("it "+m.Cause.Message+"\n"+m.Cause.Output))
	}
	return err
}

// A byteCount is a writer that only counts.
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
