package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/corral-ml/corral/search"
)

func (c *cli) searchExportCommand() *cobra.Command {
	var path, format string
	var asCSV, model bool
	const short = "Write every trial as CSV or JSON, which --benchmark also reads"
	command := c.namedSearchCommand("export", short, func(ctx context.Context, name string) error {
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
		}
		if err == nil {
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
