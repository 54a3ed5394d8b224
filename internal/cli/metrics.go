package cli

import (
	"context"
	"encoding/csv"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/corral-ml/corral/internal/reports"
	"github.com/corral-ml/corral/internal/spreadsheet"
	"github.com/corral-ml/corral/runner"
	"github.com/corral-ml/corral/spec"
)

func (c *cli) metricsCommand() *cobra.Command {
	options := runner.MetricsOptions{Warn: func(text string) { c.say("%s", text) }}
	var asCSV bool
	command := c.jobCommand("metrics", "Print what a job has reported", func(ctx context.Context, handle spec.Handle) error {
		if asCSV && c.json {
			return usagef("give one of --csv and --json")
		}
		rows, err := c.runner.Metrics(ctx, handle, options)
		switch {
		case errors.As(err, new(*runner.SelectionError)):
			return usageError{err}
		case err != nil:
			return err
		case c.json:
			return c.printJSON(rows)
		case len(rows) == 0:
			c.say("%s has reported nothing; a script does so with corral.train.report", handle)
			return nil
		case asCSV:
			return csv.NewWriter(c.stdout).WriteAll(tabulate(rows, true))
		}
		return c.printTable(tabulate(rows, false))
	})
	command.Flags().BoolVar(&asCSV, "csv", false, "print CSV")
	command.Flags().BoolVar(&options.Redone, "all", false, "also show the rows that were done again after a restart")
	command.Flags().IntSliceVar(&options.Ranks, "rank", nil, "only these ranks")
	return c.withJSON(command)
}

// tabulate returns a header and a line for each row, with a column for each metric. For a spreadsheet, values are in full.
func tabulate(rows []runner.Row, full bool) [][]string {
	own := []string{"time", "role", "attempt", "rank"}
	value, layout, text := reports.Field.Brief, time.TimeOnly, func(text string) string { return text }
	if full {
		value, layout, text = reports.Field.Text, "2006-01-02T15:04:05.000Z07:00", spreadsheet.Inert
	}
	table, columns := [][]string{slices.Clone(own)}, map[string]int{}
	for _, row := range rows {
		line := []string{row.Time.Local().Format(layout), text(row.Role), strconv.Itoa(row.Attempt), strconv.Itoa(row.Rank)}
		for _, field := range reports.Fields(row.Metrics) {
			if columns[field.Name] == 0 {
				columns[field.Name], table[0] = len(table[0]), append(table[0], text(field.Name))
			}
			line = widen(line, columns[field.Name]+1)
			if line[columns[field.Name]] = value(field); field.Value[0] == '"' && field.Text() != "-Infinity" {
				line[columns[field.Name]] = text(value(field))
			}
		}
		table = append(table, line)
	}
	for i, name := range own {
		if columns[name] != 0 { // a metric keeps its name
			table[0][i] = "corral_" + name
		}
	}
	oneRole, width := !slices.ContainsFunc(rows, func(row runner.Row) bool { return row.Role != rows[0].Role }), len(table[0])
	for i := range table {
		if table[i] = widen(table[i], width); oneRole {
			table[i] = slices.Delete(table[i], 1, 2)
		}
	}
	return table
}

func widen(line []string, width int) []string {
	return append(line, make([]string, max(0, width-len(line)))...)
}
