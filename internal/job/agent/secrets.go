package agent

import (
	"fmt"
	"os"

	"github.com/corral-ml/corral/internal/store/credential"
	"github.com/corral-ml/corral/internal/store/logs"
	"github.com/corral-ml/corral/spec"
)

// secretsOf returns every role's secrets, since a replica inherits them all. A secret in a role's Env is a
// credential that was withheld at submit.
func secretsOf(app spec.App) logs.Secrets {
	var values []string
	for _, role := range app.Roles {
		for _, name := range role.Secrets {
			value, withheld := role.Env[name]
			if !withheld {
				value = os.Getenv(name)
				values = append(values, value)
			}
			values = append(values, credential.Masks(value)...)
		}
	}
	return logs.NewSecrets(values)
}

// checkSecrets fails if the scheduler has not passed one of the role's secrets on.
func (a *agent) checkSecrets() error {
	for _, name := range a.role.Secrets {
		_, withheld := a.role.Env[name]
		if _, inherited := os.LookupEnv(name); !withheld && !inherited {
			return fmt.Errorf("secret %s did not reach %s; let the scheduler pass the submitter's environment on",
				name, a.hostname)
		}
	}
	return nil
}
