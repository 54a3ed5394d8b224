package kubernetes

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	core "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/corral-ml/corral/internal/backend/remote"
)

// requestLimit ends the wait on an API server that does not answer.
const requestLimit = 30 * time.Second

// An api is one namespace of one cluster. It speaks REST directly, because the
// typed clients would double the start-up time of every agent.
type api struct {
	config *rest.Config
	client *http.Client
	location
}

// A location is a context of the kubeconfig, and a namespace.
type location struct{ context, namespace string }

// An object is a part of a request that is written as JSON, such as a patch.
type object = map[string]any

// An apiError is the server's refusal.
type apiError struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

func (e *apiError) Error() string { return e.Message }

func hasCode(err error, code int) bool {
	refusal, refused := errors.AsType[*apiError](err)
	return refused && refusal.Code == code
}

// connect reads the kubeconfig, or in a pod its own credentials. Empty names mean the current ones.
func connect(where location) (*api, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	overrides := clientcmd.ConfigOverrides{CurrentContext: where.context}
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &overrides)
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no Kubernetes cluster is configured; set KUBECONFIG, or write ~/.kube/config")
	}
	if err != nil {
		return nil, fmt.Errorf("read the kubeconfig: %w", err)
	}
	raw, _ := loader.RawConfig() // these two fail only where ClientConfig does
	current, _, _ := loader.Namespace()
	return newAPI(config, location{cmp.Or(where.context, raw.CurrentContext), cmp.Or(where.namespace, current)})
}

func newAPI(config *rest.Config, where location) (*api, error) {
	client, err := rest.HTTPClientFor(config)
	return &api{config: config, client: client, location: where}, err
}

// url returns the address of a resource in the namespace, such as "pods/name/log?follow=true".
func (a *api) url(resource string) string {
	kind, _, _ := strings.Cut(strings.ReplaceAll(resource, "?", "/"), "/")
	const rbac = "apis/rbac.authorization.k8s.io/v1"
	group := cmp.Or(map[string]string{"jobs": "apis/batch/v1", "roles": rbac, "rolebindings": rbac}[kind], "api/v1")
	server, _, _ := rest.DefaultServerUrlFor(a.config) // newAPI has accepted the config
	if kind != "nodes" {
		group += "/namespaces/" + url.PathEscape(a.namespace)
	}
	return fmt.Sprintf("%s/%s/%s", strings.TrimSuffix(server.String(), "/"), group, resource)
}

// open sends a request, and returns the body of a successful reply.
func (a *api) open(ctx context.Context, method, resource string, body any, accept string) (io.ReadCloser, error) {
	var data bytes.Buffer
	if body != nil {
		if err := json.NewEncoder(&data).Encode(body); err != nil {
			return nil, err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, a.url(resource), &data)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", accept)
	request.Header.Set("Content-Type", "application/json")
	if method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/strategic-merge-patch+json")
	}
	reply, err := a.client.Do(request)
	if err != nil {
		return nil, fmt.Errorf("cannot reach Kubernetes at %s: %w", a.config.Host, errors.Unwrap(err))
	}
	if reply.StatusCode/100 == 2 {
		return reply.Body, nil
	}
	defer reply.Body.Close()
	refusal := &apiError{Code: reply.StatusCode, Message: reply.Status}
	_ = json.NewDecoder(reply.Body).Decode(refusal) // without a body, the status line will do
	return nil, refusal
}

// call sends a request, and decodes the reply into result unless that is nil.
func (a *api) call(ctx context.Context, method, resource string, body, result any) error {
	ctx, cancel := context.WithTimeout(ctx, requestLimit)
	defer cancel()
	accept := "application/json"
	if result == nil { // spares the download of a chunk that was only patched
		accept = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"
	}
	reply, err := a.open(ctx, method, resource, body, accept)
	if err != nil {
		return err
	}
	defer reply.Close()
	if result == nil {
		_, err = io.Copy(io.Discard, reply)
		return err
	}
	return json.NewDecoder(reply).Decode(result)
}

func (a *api) get(ctx context.Context, resource string, result any) error {
	return a.call(ctx, http.MethodGet, resource, nil, result)
}

// create refuses unknown fields, so that a slip in a user's patch is an error.
func (a *api) create(ctx context.Context, kind string, body any) error {
	return a.call(ctx, http.MethodPost, kind+"?fieldValidation=Strict", body, nil)
}

func (a *api) patch(ctx context.Context, resource string, change object) error {
	return a.call(ctx, http.MethodPatch, resource, change, nil)
}

func (a *api) delete(ctx context.Context, resource string) error {
	return a.call(ctx, http.MethodDelete, resource, nil, nil)
}

// stateOf returns the resource that holds a job's state.
func stateOf(id string) string { return "configmaps/" + nameOf(id) }

func (a *api) getState(ctx context.Context, id string) (state remote.State, version string, err error) {
	var stored core.ConfigMap
	err = a.get(ctx, stateOf(id), &stored)
	return stored.Data, stored.ResourceVersion, err
}

func (a *api) setState(ctx context.Context, id, key, value string) error {
	return a.patch(ctx, stateOf(id), object{"data": object{key: value}})
}

// ofJob selects a job's objects of one kind.
func ofJob(kind, id string) string {
	return kind + "?labelSelector=" + url.QueryEscape(jobLabel+"="+id)
}
