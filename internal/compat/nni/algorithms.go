package nni

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/corral-ml/corral/internal/text/suggest"
	"github.com/corral-ml/corral/internal/text/yamldoc"
)

// A counterpart is the method that Corral runs for one of NNI's algorithms.
type counterpart struct {
	name string
	// same means that it is the same method. settings maps NNI's arguments to its own.
	same     bool
	settings map[string]string
	// lacking, if set, says what to do instead, since Corral has no such method.
	lacking string
}

var tuners = map[string]counterpart{
	"TPE": {
		name: "tpe", same: true,
		settings: map[string]string{"n_startup_jobs": "startup", "n_ei_candidates": "candidates"},
	},
	"Random":     {name: "random", same: true},
	"GridSearch": {name: "grid", same: true},
	"Batch":      {name: "grid", same: true},
	"Evolution":  {name: "evolution", settings: map[string]string{"population_size": "population"}},
	"PPO":        {name: "policy"},
	"Anneal":     {name: "surrogate"},
	"SMAC":       {name: "surrogate"},
	"GP":         {name: "surrogate"},
	"Metis":      {name: "surrogate"},
	"DNGO":       {name: "surrogate"},
	"Hyperband":  {lacking: trialBudget},
	"BOHB":       {lacking: trialBudget},
	"PBT":        {lacking: "choose another tuner"},
}

const trialBudget = "remove it, have the trial train in full and report each epoch, " +
	"in the place of reading TRIAL_BUDGET, and pass --early-stopping asha"

var assessors = map[string]counterpart{
	"Medianstop":   {name: "median", same: true, settings: map[string]string{"start_step": "grace"}},
	"Curvefitting": {name: "median", settings: map[string]string{"start_step": "grace"}},
}

func (f *File) tuner(n yamldoc.Node) (err error) {
	var name string
	name, f.Strategy, err = f.algorithm(n, tuners)
	f.work.Unwrap = name == "Batch"
	return err
}

func (f *File) assessor(n yamldoc.Node) (err error) {
	_, f.EarlyStopping, err = f.algorithm(n, assessors)
	return err
}

// algorithm reads a tuner or an assessor. It returns NNI's name for it, and its counterpart with any settings.
func (f *File) algorithm(n yamldoc.Node, known map[string]counterpart) (name, methodSpec string, err error) {
	var arguments *yamldoc.Node
	var given string
	named := yamldoc.Into(&given, yamldoc.Node.Text)
	custom := func(yamldoc.Node) error {
		return errors.New("a class of your own cannot be loaded; name a built-in one, " +
			"or write it as a strategy for corral.search.run")
	}
	err = f.read(n, n.Name()+".", fields{
		"name": named, "builtinTunerName": named, "builtinAssessorName": named, "builtinAdvisorName": named,
		"className": custom,
		"classArgs": yamldoc.Into(&arguments, func(n yamldoc.Node) (*yamldoc.Node, error) { return &n, nil }),
	})
	names := slices.Collect(maps.Keys(known))
	wanted := strings.TrimSuffix(fold(given), "tuner")
	place := slices.IndexFunc(names, func(name string) bool { return fold(name) == wanted })
	if err != nil || given == "" {
		return "", "", cmp.Or(err, errors.New("it has no name"))
	}
	if place < 0 {
		return "", "", fmt.Errorf("unknown name %q; %s", given, suggest.Hint(given, names))
	}
	own := known[names[place]]
	if own.lacking != "" {
		return "", "", fmt.Errorf("there is nothing in Corral like %s; %s", given, own.lacking)
	}
	if !own.same {
		warning := n.Errorf("%s runs as Corral's %s, which is not the same method", given, own.name)
		f.Warnings = append(f.Warnings, warning.Error())
	}
	methodSpec = own.name
	if arguments != nil {
		settings, err := f.settings(*arguments, n.Name()+".classArgs.", own)
		return names[place], strings.TrimSuffix(methodSpec+":"+settings, ":"), err
	}
	return names[place], methodSpec, nil
}

func (f *File) settings(arguments yamldoc.Node, prefix string, own counterpart) (string, error) {
	var settings []string
	parseSeed := func(text string) (*int64, error) {
		seed, err := strconv.ParseInt(text, 10, 64)
		if err != nil {
			err = fmt.Errorf("%q is not a whole number", text)
		}
		return &seed, err
	}
	known := fields{"optimize_mode": f.mode, "seed": yamldoc.Into(&f.Seed, yamldoc.Parsed(parseSeed))}
	for theirs, ours := range own.settings {
		known[theirs] = func(n yamldoc.Node) error {
			value, err := n.Int()
			settings = append(settings, fmt.Sprintf("%s=%d", ours, max(value, 1)))
			return err
		}
	}
	if own.name == "tpe" {
		inner := maps.Clone(known)
		known["tpe_args"] = func(n yamldoc.Node) error { return f.read(n, prefix+"tpe_args.", inner) }
	}
	err := f.read(arguments, prefix, known)
	return strings.Join(settings, ","), err
}

func (f *File) mode(n yamldoc.Node) error {
	text, err := n.Text()
	switch mode := map[string]string{"maximize": "max", "minimize": "min"}[text]; {
	case err != nil:
		return err
	case mode == "":
		return fmt.Errorf("it is maximize or minimize, not %q", text)
	case f.Mode != "" && f.Mode != mode:
		return errors.New("the tuner and the assessor disagree; give both the same")
	default:
		f.Mode = mode
		return nil
	}
}
