package search

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/corral-ml/corral/internal/store/credential"
	"github.com/corral-ml/corral/spec"
)

// The indices of a record's parts among the roles that asApp returns.
const (
	trialsPart = iota
	containersPart
	trainerPart
	parts
)

// asApp returns the parts of a record that may hold a credential, as package credential takes them.
func (r record) asApp() spec.App {
	roles, work := make([]spec.Role, parts), r.Objective.work
	roles[trialsPart] = spec.Role{Env: r.Env, Setup: r.Setup, Args: work.Command, RestartArgs: []string{work.Shell}}
	// This is Docker's option. Planning reports a bad one.
	env, _ := spec.RunOption{Type: spec.MapOption}.Convert(r.RunConfig["env"])
	roles[containersPart].Env, _ = env.(map[string]string)
	if work.Python != nil && work.Python.Training != nil {
		own := work.Python.Training.Role
		roles[trainerPart] = spec.Role{Env: own.Env, Setup: own.Setup}
	}
	return spec.App{Roles: roles}
}

// with undoes asApp: it returns a copy of the record with the parts of app.
func (r record) with(app spec.App) record {
	trials, work := app.Roles[trialsPart], &r.Objective.work
	r.Env, r.Setup, work.Command, work.Shell = trials.Env, trials.Setup, trials.Args, trials.RestartArgs[0]
	if containers := app.Roles[containersPart]; len(containers.Secrets) > 0 {
		r.RunConfig = maps.Clone(r.RunConfig)
		r.RunConfig["env"] = containers.Env
	}
	if work.Python != nil && work.Python.Training != nil {
		work.Python = new(*work.Python)
		work.Python.Training = new(*work.Python.Training)
		role := &work.Python.Training.Role
		role.Env, role.Setup = app.Roles[trainerPart].Env, app.Roles[trainerPart].Setup
	}
	return r
}

// withhold returns the record as it may be stored, and the credentials that were in it.
func (r record) withhold() (record, []map[string]string) {
	app, withheld := credential.Withhold(r.asApp())
	r.Secrets = nil
	if withheld == nil {
		return r, nil
	}
	for _, role := range app.Roles {
		r.Secrets = append(r.Secrets, role.Secrets)
	}
	return r.with(app), withheld
}

// restore undoes withhold, with the values that a detached driver was given, or else those in the environment.
func (r record) restore() (record, error) {
	withheld, err := credential.Take()
	if len(r.Secrets) != parts || err != nil {
		return r, err
	}
	app, missing := r.asApp(), []string{}
	withheld = append(withheld, make([]map[string]string, parts)...)
	for part, names := range r.Secrets {
		app.Roles[part].Secrets = names
		if withheld[part] != nil {
			continue
		}
		withheld[part] = map[string]string{}
		for _, name := range names {
			var set bool
			withheld[part][name], set = os.LookupEnv(name)
			if !set && !slices.Contains(missing, name) {
				missing = append(missing, name)
			}
		}
	}
	if len(missing) > 0 {
		return r, fmt.Errorf("secrets are not stored, and this environment lacks %s; "+
			"export what the search %s was given, then resume it",
			strings.Join(missing, ", "), r.Name)
	}
	return r.with(credential.Restore(app, withheld)), nil
}
