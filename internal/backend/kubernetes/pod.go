package kubernetes

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	core "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/corral-ml/corral/internal/backend/remote"
	"github.com/corral-ml/corral/internal/host/reexec"
	"github.com/corral-ml/corral/internal/job/keeper"
	"github.com/corral-ml/corral/internal/store/jobdir"
	"github.com/corral-ml/corral/spec"
)

// The modes of this program in a pod: the replica's first process, and the init container of an agent image.
const (
	podMode     = "_kubernetes_pod"
	installMode = "_kubernetes_install"
)

const (
	addressVariable = "CORRAL_POD_IP"
	// A pod has its network to itself, so the coordinator's port can be fixed.
	coordinatorPort = 29399
)

func init() {
	reexec.Register(podMode, func(args []string) error {
		state, err := runPod(args)
		switch state {
		case spec.Failed:
			os.Exit(failedCode)
		case spec.Pending: // it was deleted or evicted, and is to be replaced
			os.Exit(128 + int(syscall.SIGTERM))
		}
		return err
	})
	reexec.Register(installMode, func([]string) error {
		program, err := os.ReadFile("/proc/self/exe")
		if err != nil {
			return err
		}
		return os.WriteFile(filepath.Join(installPath, filepath.Base(programPath)), program, 0o755)
	})
}

// runPod runs the replica of the job and role in args, and returns what remote.Replica.Run does.
func runPod(args []string) (spec.State, error) {
	leaving, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	var p platform
	var task jobdir.Task
	words := strings.Join(args, " ") + " " + os.Getenv("JOB_COMPLETION_INDEX")
	_, err := fmt.Sscan(words, &p.id, &task.Role, &task.Replica)
	if err != nil {
		return "", fmt.Errorf("only an Indexed Job of Corral's starts this: %w", err)
	}
	p.api, err = connectFromPod()
	if err != nil {
		return "", err
	}
	state, _, err := p.ReadState(context.Background())
	if err == nil {
		p.record, err = state.Record("the ConfigMap " + nameOf(p.id))
	}
	if err != nil {
		return "", fmt.Errorf("read the job's state: %w", err)
	}
	replica, err := remote.SetUp(p.record, task, layoutOf(p.record.Job), joinChunks)
	if err != nil {
		return "", err
	}
	return replica.Run(leaving, p, os.Stdout)
}

func connectFromPod() (*api, error) {
	config, err := rest.InClusterConfig()
	if err != nil {
		return nil, err
	}
	namespace, err := os.ReadFile("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
	if err != nil {
		return nil, err
	}
	return newAPI(config, location{namespace: string(namespace)})
}

// joinChunks is the remote.PartReader of a pod.
func joinChunks(part string) (io.Reader, error) {
	names, _ := filepath.Glob(filepath.Join(shippedPath, part+".*"))
	var whole bytes.Buffer
	for _, name := range names {
		chunk, err := os.ReadFile(name)
		if err != nil {
			return nil, err
		}
		whole.Write(chunk)
	}
	return &whole, nil
}

// A platform is the remote.Platform of a pod. The job's state is its ConfigMap.
type platform struct {
	api    *api
	id     string
	record jobdir.Record
}

func (p platform) ReadState(ctx context.Context) (state remote.State, version string, err error) {
	err = retry(ctx, func() (err error) {
		state, version, err = p.api.getState(ctx, p.id)
		return err
	})
	return state, version, err
}

func (p platform) SetState(ctx context.Context, key, value string) error {
	return retry(ctx, func() error { return p.api.setState(ctx, p.id, key, value) })
}

func (p platform) AddKey(ctx context.Context, key, version string) (bool, error) {
	change := object{"metadata": object{"resourceVersion": version}, "data": object{key: ""}}
	err := retry(ctx, func() error { return p.api.patch(ctx, stateOf(p.id), change) })
	if hasCode(err, http.StatusConflict) {
		return false, nil
	}
	return err == nil, err
}

// AllPlaced reports true if the pod may not list the others.
func (p platform) AllPlaced(ctx context.Context) bool {
	if len(p.record.Request.Tasks) == 1 {
		return true
	}
	var pods core.PodList
	err := retry(ctx, func() error { return p.api.get(ctx, ofJob("pods", p.id), &pods) })
	placed := slices.DeleteFunc(pods.Items, func(pod core.Pod) bool {
		gone := pod.DeletionTimestamp != nil || pod.Status.Phase == core.PodFailed
		return !isReplica(pod) || pod.Spec.NodeName == "" || gone
	})
	return err != nil || len(placed) >= len(keeper.Required(p.record.App))
}

func (p platform) Addresses() (ownHost, coordinatorHost string, port int) {
	// The job's headless Service resolves the host names that an Indexed Job gives its pods.
	return os.Getenv(addressVariable), jobNameOf(p.id, 0) + "-0." + nameOf(p.id), coordinatorPort
}

// retry waits out an API server that does not answer. It also repeats a refused call a few times, since a job's new
// rights take a moment to spread.
func retry(ctx context.Context, call func() error) error {
	const maxRefusals = 5
	refusals := 0
	for pause := shortestPause; ; pause = min(2*pause, longestPause) {
		err := call()
		if err == nil || ctx.Err() != nil || hasCode(err, http.StatusConflict) || hasCode(err, http.StatusNotFound) {
			return err
		}
		reply, replied := errors.AsType[*apiError](err)
		if replied && reply.Code < http.StatusInternalServerError && reply.Code != http.StatusTooManyRequests {
			refusals++
		}
		if refusals > maxRefusals {
			return err
		}
		time.Sleep(pause)
	}
}
