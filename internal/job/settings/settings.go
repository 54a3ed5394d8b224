// Package settings says what a job runs and with which settings, so that runs can be told apart.
package settings

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/corral-ml/corral/internal/job/coordinator"
	"github.com/corral-ml/corral/internal/training/reports"
	"github.com/corral-ml/corral/spec"
)

// A Setting is a value of a training's config or a trial's params, a flag, a variable or the job's shape.
type Setting struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// A Run is a job, as far as that matters for comparing it.
type Run struct {
	// Program is its training function, as in "train()", or else its script, its module or its entrypoint.
	Program string `json:"program"`
	// Function is set for a training, whose command is Corral's own.
	Function string    `json:"function,omitempty"`
	Settings []Setting `json:"settings"`
}

// Of describes an app. With several roles, the program is that of the first, and the settings of each other role start
// with its name.
func Of(app spec.App) Run {
	run := Run{Settings: []Setting{}}
	for _, key := range slices.Sorted(maps.Keys(app.Metadata)) {
		if name, found := strings.CutPrefix(key, configPrefix); found {
			run.add(name, app.Metadata[key])
		}
	}
	for i, role := range app.Roles {
		own := ofRole(role)
		if i == 0 {
			run.Program, run.Function = own.Program, own.Function
		}
		for _, s := range own.Settings {
			if i > 0 {
				s.Name = role.Name + "/" + s.Name
			}
			run.add(s.Name, s.Value)
		}
	}
	return run
}

// add joins the values of a name that is given twice.
func (r *Run) add(name, value string) {
	if i := slices.IndexFunc(r.Settings, func(s Setting) bool { return s.Name == name }); i >= 0 {
		r.Settings[i].Value += " " + value
	} else {
		r.Settings = append(r.Settings, Setting{name, value})
	}
}

func ofRole(role spec.Role) (run Run) {
	params, isTrial := role.Env["CORRAL_PARAMS"]
	for _, field := range reports.Fields(json.RawMessage(params)) {
		run.add(field.Name, field.Brief())
	}
	run.Function = role.Env[coordinator.TrainerVariable]
	if run.Function != "" {
		run.Program = run.Function + "()"
	} else {
		var args []string
		run.Program, args = programOf(role)
		if !isTrial { // a trial's arguments repeat its params
			run.addArgs(args)
		}
	}
	if isTrial {
		run.Program = "a trial of " + role.Env["NNI_EXP_ID"]
	}
	for _, name := range slices.Sorted(maps.Keys(role.Env)) {
		prefix, _, _ := strings.Cut(name, "_")
		if !slices.Contains([]string{"CORRAL", "NNI", "TORCHX"}, prefix) { // Corral sets those itself
			run.add(name, role.Env[name])
		}
	}
	run.add("workers", fmt.Sprintf("%dx%d", max(role.NumReplicas, 1), role.ProcessesPerReplica()))
	if role.Image != "" {
		run.add("image", role.Image)
	}
	return run
}

// programOf returns the script or module that a role runs, skipping an interpreter and its options.
func programOf(role spec.Role) (program string, args []string) {
	for i, word := range role.Args {
		if i > 0 && role.Args[i-1] == "-m" || strings.HasSuffix(word, ".py") && !strings.ContainsAny(word, " =") {
			return word, role.Args[i+1:]
		} else if !strings.HasPrefix(word, "-") || strings.HasPrefix(word, "--") {
			break
		}
	}
	return role.Entrypoint, role.Args
}

// addArgs reads --name value, --name=value, a lone --name and Hydra's name=value. Other words go under "args".
func (r *Run) addArgs(args []string) {
	isFlag := func(word string) bool {
		_, notNumber := strconv.ParseFloat(word, 64)
		return strings.HasPrefix(word, "-") && strings.Trim(word, "-") != "" && notNumber != nil
	}
	flag := ""
	for i, word := range args {
		name, value, assigns := strings.Cut(word, "=")
		switch {
		case assigns && name != "" && !strings.Contains(name, " ") &&
			(isFlag(word) || flag == "" || !isFlag(args[i-1])):
			flag = ""
			r.add(strings.TrimLeft(name, "-+"), value)
		case isFlag(word):
			flag = strings.TrimLeft(word, "-")
			if i+1 == len(args) || isFlag(args[i+1]) {
				r.add(flag, "true")
			}
		default:
			r.add(cmp.Or(flag, "args"), word)
		}
	}
}

// Differences returns for each run those of its settings that some other run of the same program does not share.
func Differences(runs []Run) [][]Setting {
	type shared struct {
		program string
		Setting
	}
	runsOf, sharers := map[string]int{}, map[shared]int{}
	for _, run := range runs {
		runsOf[run.Program]++
		for _, s := range run.Settings {
			sharers[shared{run.Program, s}]++
		}
	}
	differences := make([][]Setting, len(runs))
	for i, run := range runs {
		for _, s := range run.Settings {
			if sharers[shared{run.Program, s}] < runsOf[run.Program] {
				differences[i] = append(differences[i], s)
			}
		}
	}
	return differences
}

// Sentence returns settings as in "lr=0.1 epochs=3", cut to fit a table.
func Sentence(settings []Setting) string {
	const longest = 80
	var words []string
	for _, s := range settings {
		words = append(words, s.Name+"="+s.Value)
	}
	text := []rune(strings.Join(words, " "))
	if len(text) > longest {
		text = append(text[:longest-1], '…')
	}
	return string(text)
}
