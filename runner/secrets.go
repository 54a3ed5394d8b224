package runner

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/corral-ml/corral/internal/store/credential"
	"github.com/corral-ml/corral/scheduler"
)

// withhold turns the credentials in a job into secrets, before any back end sees it.
func withhold(job *scheduler.Job) {
	// The run option env sets variables for every role, and gives way to a role's own.
	if shared, given := job.Config["env"].(map[string]string); given {
		var credentials map[string]string
		job.Config["env"], credentials = credential.Split(shared)
		for i, role := range job.App.Roles {
			env := maps.Clone(credentials)
			maps.Copy(env, role.Env)
			job.App.Roles[i].Env = env
		}
	}
	job.App, job.Withheld = credential.Withhold(job.App)
}

// inheritedSecrets returns the names of the secrets whose values must come from this environment.
func inheritedSecrets(job scheduler.Job) (names []string) {
	for i, role := range job.App.Roles {
		for _, name := range role.Secrets {
			if !job.Withholds(i, name) && !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	return names
}

// checkSecrets adds to plan what its job needs of this environment.
func checkSecrets(plan *scheduler.Plan, rerun bool) {
	names := inheritedSecrets(plan.Job)
	missing := slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		_, set := os.LookupEnv(name)
		return set
	})
	switch {
	case len(missing) == 0 && len(names) > 0 && rerun:
		note := "secrets are not stored, so these come from this environment: " + strings.Join(names, ", ")
		plan.Notes = append(plan.Notes, note)
	case len(missing) == 0 || plan.Obstacle != nil:
	case rerun:
		plan.Obstacle = fmt.Errorf(
			"secrets are not stored, and this environment lacks %s; export what the job was given, then rerun it",
			strings.Join(missing, ", "))
	default:
		plan.Obstacle = fmt.Errorf("secret %s is not in the environment; export it first", missing[0])
	}
}
