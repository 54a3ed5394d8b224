package component

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/kballard/go-shellquote"

	"github.com/corral-ml/corral/spec"
)

// supervision holds the flags that say how a role's processes are looked after.
type supervision struct {
	Env         map[string]string `help:"environment variables"`
	Secret      []string          `help:"variables to pass on from this environment, never stored or shown"`
	Setup       string            `help:"a shell command to run once in each replica; what it exports reaches the job"`
	MaxRetries  *int              `help:"restarts allowed after failures (default 0)"`
	RetryPolicy spec.RetryPolicy  `help:"what restarts: application, role or replica (default application)"`
	NoRequeue   bool              `help:"on a cluster, fail the job if a node is lost or pre-empted"`
	RestartArgs string            `help:"arguments added from the second attempt on, split as a shell would"`
	Grace       *spec.Duration    `help:"time from SIGTERM to SIGKILL (default 10s)"`
	Timeout     *spec.Duration    `help:"fail the job if it runs for longer, set-up and restarts included"`
	Preload     string            `help:"warm starts: auto, none, or modules such as torch,pandas (default auto)"`
}

// apply sets on role what was given, and leaves the rest.
func (s supervision) apply(role *spec.Role) (err error) {
	if len(s.Env) > 0 {
		env := map[string]string{}
		maps.Copy(env, role.Env)
		maps.Copy(env, s.Env)
		role.Env = env
	}
	role.NoRequeue = role.NoRequeue || s.NoRequeue
	role.Secrets = slices.Concat(role.Secrets, s.Secret)
	role.Setup, role.Preload = cmp.Or(s.Setup, role.Setup), cmp.Or(s.Preload, role.Preload)
	role.RetryPolicy, role.Grace = cmp.Or(s.RetryPolicy, role.RetryPolicy), cmp.Or(s.Grace, role.Grace)
	if s.MaxRetries != nil {
		role.MaxRetries = *s.MaxRetries
	}
	if s.Timeout != nil {
		role.Timeout = *s.Timeout
	}
	if s.RestartArgs != "" {
		if role.RestartArgs, err = shellquote.Split(s.RestartArgs); err != nil {
			return fmt.Errorf("--restart_args: %w", err)
		}
	}
	return nil
}

// container holds the flags for schedulers that run images.
type container struct {
	Image  string `help:"the container image"`
	Mounts string `help:"type=bind|volume|device,src=PATH,dst=PATH[,readonly][,perm=rwm], repeated for more"`
}

// contain sets the role's image and mounts.
func (c container) contain(role *spec.Role) (err error) {
	home, _ := os.UserHomeDir() // without one, "~" stands for the root
	role.Image = c.Image
	if role.Mounts, err = spec.ParseMounts(c.Mounts, home); err != nil {
		return fmt.Errorf("--mounts: %w", err)
	}
	return nil
}

// oneRole returns the app called name that is role, once the flags have been applied to it.
func oneRole(name string, role spec.Role, appliers ...func(*spec.Role) error) (spec.App, error) {
	for _, apply := range appliers {
		if err := apply(&role); err != nil {
			return spec.App{}, err
		}
	}
	return spec.App{Name: name, Roles: []spec.Role{role}}, nil
}
