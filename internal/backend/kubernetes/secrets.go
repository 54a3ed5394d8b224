package kubernetes

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"slices"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/corral-ml/corral/internal/store/credential"
	"github.com/corral-ml/corral/internal/store/jobdir"
	"github.com/corral-ml/corral/scheduler"
)

// secretVariables returns those that a role's pods take from the job's Secret.
func secretVariables(job scheduler.Job, role int) []string {
	names := slices.Clone(job.App.Roles[role].Secrets)
	names = slices.DeleteFunc(names, func(name string) bool { return job.Withholds(role, name) })
	if job.Withheld != nil {
		names = append(names, credential.Variable)
	}
	return names
}

func secretOf(job scheduler.Job, object meta.ObjectMeta, key []byte) core.Secret {
	secret := core.Secret{ObjectMeta: object, Data: map[string][]byte{keyName: key}}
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

// confidentialCargo says which of a job's cargo must not go in ConfigMaps, which far more people can read than
// Secrets. A job file or a script may spell a key out, and an input is a pickle of whatever its function refers to.
func confidentialCargo(record jobdir.Record) map[string]bool {
	var values []string
	for _, role := range credential.Restore(record.App, record.Withheld).Roles {
		for _, name := range role.Secrets {
			values = slices.Concat(values, credential.Masks(role.Env[name]), credential.Masks(os.Getenv(name)))
		}
	}
	code := record.Request.Workspace
	return map[string]bool{"input": true, "workspace": code != nil && code.HoldsCredential(values)}
}

// uploadSecretly is upload into Secrets of the job's own. Sharing them would take the right to read Secrets.
func uploadSecretly(ctx context.Context, a *api, prefix string, data []byte, job meta.ObjectMeta) ([]core.VolumeProjection, error) {
	var projections []core.VolumeProjection
	for chunk := range slices.Chunk(data, chunkSize) {
		secret := core.Secret{ObjectMeta: job, Immutable: new(true), Data: map[string][]byte{"chunk": chunk}}
		secret.Name = fmt.Sprintf("%s-%s-%d", job.Name, prefix, len(projections))
		if err := a.call(ctx, http.MethodPost, "secrets", secret, nil); err != nil {
			return nil, err
		}
		projections = append(projections, core.VolumeProjection{Secret: &core.SecretProjection{
			LocalObjectReference: core.LocalObjectReference{Name: secret.Name},
			Items:                []core.KeyToPath{{Key: "chunk", Path: fmt.Sprintf("%s.%04d", prefix, len(projections))}},
		}})
	}
	return projections, nil
}
