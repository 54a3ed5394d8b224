package kubernetes

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"
	"sync"

	core "k8s.io/api/core/v1"
	rbac "k8s.io/api/rbac/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/corral-ml/corral/internal/host/atomicfile"
	"github.com/corral-ml/corral/internal/store/jobdir"
	"github.com/corral-ml/corral/internal/store/workspace"
)

const (
	keyName = "key.pem"
	// chunkSize leaves room in a ConfigMap's 1 MiB.
	chunkSize      = 900 << 10
	uploadsAtATime = 4
)

// create makes all of a job's objects. If it fails, made says whether any may exist.
func create(ctx context.Context, a *api, dir jobdir.Dir, record jobdir.Record) (made bool, err error) {
	id, name := record.Handle.ID, nameOf(record.Handle.ID)
	shipped, err := cargo(record)
	confidential := confidentialCargo(record)
	if record.Request.Workspace != nil {
		record.Request.Workspace = &workspace.Listing{}
	}
	definition, recordErr := json.Marshal(record)
	key, keyErr := os.ReadFile(dir.Key())
	if err := errors.Join(err, recordErr, keyErr); err != nil {
		return false, err
	}
	object := meta.ObjectMeta{Name: name, Labels: map[string]string{jobLabel: id}}
	state := core.ConfigMap{ObjectMeta: object, Data: map[string]string{recordKey: string(definition)}}
	if err := a.call(ctx, http.MethodPost, "configmaps", state, &state); err != nil {
		return ctx.Err() != nil, err
	}
	object.OwnerReferences = []meta.OwnerReference{{APIVersion: "v1", Kind: "ConfigMap", Name: name, UID: state.UID}}

	var chunks []core.VolumeProjection
	for _, name := range slices.Sorted(maps.Keys(shipped)) {
		var more []core.VolumeProjection
		if confidential[name] {
			more, err = uploadSecretly(ctx, a, name, shipped[name], object)
		} else {
			more, err = upload(ctx, a, name, shipped[name], object.OwnerReferences)
		}
		if err != nil {
			return true, fmt.Errorf("store the %s: %w", name, err)
		}
		chunks = append(chunks, more...)
	}

	type creation struct {
		kind   string
		object any
	}
	creations := []creation{
		{"secrets", secretOf(record.Job, object, key)},
		{"services", core.Service{ObjectMeta: object, Spec: core.ServiceSpec{
			ClusterIP: core.ClusterIPNone, PublishNotReadyAddresses: true, Selector: object.Labels,
		}}},
		// The pods may change their job's state, and nothing else.
		{"roles", rbac.Role{ObjectMeta: object, Rules: []rbac.PolicyRule{
			{APIGroups: []string{""}, Resources: []string{"configmaps"}, ResourceNames: []string{name}, Verbs: []string{"get", "patch"}},
			{APIGroups: []string{""}, Resources: []string{"pods"}, Verbs: []string{"list"}},
		}}},
		{"rolebindings", rbac.RoleBinding{
			ObjectMeta: object, RoleRef: rbac.RoleRef{APIGroup: rbac.GroupName, Kind: "Role", Name: name},
			Subjects: []rbac.Subject{{Kind: rbac.ServiceAccountKind, Namespace: a.namespace, Name: cmp.Or(record.Config.Text("service_account"), "default")}},
		}},
	}
	for index := range record.App.Roles {
		manifest, err := jobManifest(record.Job, index, object.OwnerReferences, chunks)
		if err != nil {
			return true, err
		}
		creations = append(creations, creation{"jobs", manifest})
	}
	for _, c := range creations {
		err := a.call(ctx, http.MethodPost, c.kind+"?fieldValidation=Strict", c.object, nil)
		// A user who may not grant rights can name an account that has them.
		granted := (c.kind == "roles" || c.kind == "rolebindings") && record.Config.Text("service_account") != "" && hasCode(err, http.StatusForbidden)
		if err != nil && !granted {
			return true, err
		}
	}
	return true, nil
}

// cargo returns what the pods do not have already, compressed, by name.
func cargo(record jobdir.Record) (map[string][]byte, error) {
	shipped := map[string][]byte{}
	var programErr, snapshotErr, listErr, inputErr error
	if record.Config.Text("agent_image")+record.Config.Text("agent_path") == "" {
		shipped["program"], programErr = compressed(record.Program)
	}
	if code := record.Request.Workspace; code != nil {
		shipped["workspace"], snapshotErr = compressed(record.Snapshot)
		// The list of what was left out can be too long for the job's ConfigMap.
		var omissions []byte
		omissions, listErr = json.Marshal(code.LeftOut)
		shipped["omissions"] = compress(omissions)
	}
	if record.Input != "" {
		var input []byte
		input, inputErr = os.ReadFile(record.Input)
		shipped["input"] = compress(input)
	}
	return shipped, errors.Join(programErr, snapshotErr, listErr, inputErr)
}

// upload stores data as ConfigMaps named after their content. One that is there
// already only gains an owner, and goes when its last owner does.
func upload(ctx context.Context, a *api, prefix string, data []byte, owner []meta.OwnerReference) (projections []core.VolumeProjection, err error) {
	chunks := slices.Collect(slices.Chunk(data, chunkSize))
	failures, turns := make([]error, len(chunks)), make(chan struct{}, uploadsAtATime)
	var uploads sync.WaitGroup
	for i, chunk := range chunks {
		sum := sha256.Sum256(chunk)
		object := meta.ObjectMeta{Name: fmt.Sprintf("corral-%x", sum[:16]), OwnerReferences: owner}
		projections = append(projections, core.VolumeProjection{ConfigMap: &core.ConfigMapProjection{
			LocalObjectReference: core.LocalObjectReference{Name: object.Name},
			Items:                []core.KeyToPath{{Key: "chunk", Path: fmt.Sprintf("%s.%04d", prefix, i)}},
		}})
		uploads.Go(func() {
			turns <- struct{}{}
			defer func() { <-turns }()
			// Another submit may store the same chunk between the two calls.
			for range 3 {
				failures[i] = a.call(ctx, http.MethodPatch, "configmaps/"+object.Name, map[string]any{"metadata": map[string]any{"ownerReferences": owner}}, nil)
				if hasCode(failures[i], http.StatusNotFound) {
					failures[i] = a.call(ctx, http.MethodPost, "configmaps", core.ConfigMap{ObjectMeta: object, Immutable: new(true), BinaryData: map[string][]byte{"chunk": chunk}}, nil)
				}
				if !hasCode(failures[i], http.StatusConflict) {
					return
				}
			}
		})
	}
	uploads.Wait()
	return projections, cmp.Or(failures...)
}

// compressed returns the gzip of a file that never changes, and keeps it beside that file.
func compressed(path string) ([]byte, error) {
	if data, err := os.ReadFile(path + ".gz"); err == nil {
		return data, nil
	}
	plain, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	data := compress(plain)
	return data, atomicfile.Write(path+".gz", data)
}

func compress(plain []byte) []byte {
	var data bytes.Buffer
	writer := gzip.NewWriter(&data)
	_, _ = writer.Write(plain) // a Buffer cannot fail
	_ = writer.Close()
	return data.Bytes()
}
