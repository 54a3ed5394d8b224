package kubernetes

import (
	"os"
	"slices"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/corral-ml/corral/internal/store/credential"
	"github.com/corral-ml/corral/scheduler"
)

// secretVariables returns the variables that a role's pods take from the job's Secret.
func secretVariables(job scheduler.Job, role int) []string {
	names := slices.Clone(job.App.Roles[role].Secrets)
	names = slices.DeleteFunc(names, func(name string) bool { return job.Withholds(role, name) })
	if job.Withheld != nil {
		names = append(names, credential.Variable)
	}
	return names
}

func secretOf(job scheduler.Job, common meta.ObjectMeta, key []byte) core.Secret {
	secret := core.Secret{ObjectMeta: common, Data: map[string][]byte{keyName: key}}
	for role := range job.App.Roles {
		for _, name := range secretVariables(job, role) {
			secret.Data["env."+name] = []byte(os.Getenv(name))
		}
	}
	if job.Withheld != nil {
		secret.Data["env."+credential.Variable] = []byte(credential.Encode(job.Withheld))
	}
	return secret
}
