package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"

	core "k8s.io/api/core/v1"
	rbac "k8s.io/api/rbac/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/corral-ml/corral/internal/backend/remote"
	"github.com/corral-ml/corral/internal/store/jobdir"
	"github.com/corral-ml/corral/scheduler"
)

// createObjects makes all of a job's objects. If it fails, dirty says whether any of them may exist.
func createObjects(ctx context.Context, a *api, dir jobdir.Dir, record jobdir.Record) (dirty bool, err error) {
	parts, bundleErr := remote.Bundle(record)
	state, stateErr := remote.NewState(record)
	key, keyErr := os.ReadFile(dir.Key())
	if err := errors.Join(bundleErr, stateErr, keyErr); err != nil {
		return false, err
	}
	id := record.Handle.ID
	common := meta.ObjectMeta{Name: nameOf(id), Labels: map[string]string{jobLabel: id}}
	owner := core.ConfigMap{ObjectMeta: common, Data: state}
	if err := a.call(ctx, http.MethodPost, "configmaps", owner, &owner); err != nil {
		return ctx.Err() != nil, err
	}
	common.OwnerReferences = []meta.OwnerReference{
		{APIVersion: "v1", Kind: "ConfigMap", Name: owner.Name, UID: owner.UID},
	}
	return true, createOwned(ctx, a, record.Job, common, parts, key)
}

// createOwned makes the objects that the job's ConfigMap owns, with the Jobs last.
func createOwned(
	ctx context.Context, a *api, job scheduler.Job, common meta.ObjectMeta, parts []remote.Part, key []byte,
) error {
	var chunks []core.VolumeProjection
	for _, part := range parts {
		more, err := upload(ctx, a, part, common)
		if err != nil {
			return fmt.Errorf("store the %s: %w", part.Name, err)
		}
		chunks = append(chunks, more...)
	}
	if err := a.create(ctx, "secrets", secretOf(job, common, key)); err != nil {
		return err
	}
	service := core.Service{ObjectMeta: common, Spec: core.ServiceSpec{
		ClusterIP: core.ClusterIPNone, PublishNotReadyAddresses: true, Selector: common.Labels,
	}}
	if err := a.create(ctx, "services", service); err != nil {
		return err
	}
	if err := grantRights(ctx, a, common, job.Config.Text("service_account")); err != nil {
		return err
	}
	for index := range job.App.Roles {
		manifest, err := jobManifest(job, index, common.OwnerReferences, chunks)
		if err != nil {
			return err
		}
		if err := a.create(ctx, "jobs", manifest); err != nil {
			return err
		}
	}
	return nil
}

// grantRights lets the pods change their job's state and list pods, and nothing else. A user who may not grant
// rights can name an account that has them.
func grantRights(ctx context.Context, a *api, common meta.ObjectMeta, account string) error {
	coreGroup := []string{core.GroupName}
	role := rbac.Role{ObjectMeta: common, Rules: []rbac.PolicyRule{
		{
			APIGroups: coreGroup, Resources: []string{"configmaps"}, ResourceNames: []string{common.Name},
			Verbs: []string{"get", "patch"},
		},
		{APIGroups: coreGroup, Resources: []string{"pods"}, Verbs: []string{"list"}},
	}}
	subject := rbac.Subject{Kind: rbac.ServiceAccountKind, Namespace: a.namespace, Name: cmp.Or(account, "default")}
	binding := rbac.RoleBinding{
		ObjectMeta: common, Subjects: []rbac.Subject{subject},
		RoleRef: rbac.RoleRef{APIGroup: rbac.GroupName, Kind: "Role", Name: common.Name},
	}
	grant := func(kind string, body any) error {
		err := a.create(ctx, kind, body)
		if account != "" && hasCode(err, http.StatusForbidden) {
			return nil
		}
		return err
	}
	if err := grant("roles", role); err != nil {
		return err
	}
	return grant("rolebindings", binding)
}
