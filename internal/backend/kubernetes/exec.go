package kubernetes

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	batch "k8s.io/api/batch/v1"
	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/remotecommand"

	"github.com/corral-ml/corral/internal/host/reexec"
	"github.com/corral-ml/corral/internal/store/jobdir"
	"github.com/corral-ml/corral/internal/store/workspace"
	"github.com/corral-ml/corral/internal/transport/tunnel"
	"github.com/corral-ml/corral/spec"
)

// The modes of this program for copying: one packs a path, and one keeps a pod up meanwhile.
const (
	packMode = "_kubernetes_pack"
	idleMode = "_kubernetes_idle"
)

func init() {
	reexec.Register(packMode, func(args []string) error {
		out := bufio.NewWriterSize(os.Stdout, 1<<20)
		return errors.Join(workspace.Pack(out, strings.Join(args, "")), out.Flush())
	})
	reexec.Register(idleMode, func([]string) error {
		time.Sleep(6 * time.Hour) // in case its client dies
		return nil
	})
}

// run runs this program in a pod.
func (a *api) run(ctx context.Context, pod string, command []string, stdin io.Reader, stdout io.Writer) error {
	query := url.Values{"container": {containerName}, "command": command, "stdin": {fmt.Sprint(stdin != nil)}, "stdout": {"true"}, "stderr": {"true"}}
	executor, err := remotecommand.NewWebSocketExecutor(a.config, http.MethodGet, a.url("pods/"+pod+"/exec?"+query.Encode()))
	if err != nil {
		return err
	}
	var stderr bytes.Buffer
	if err := executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdin: stdin, Stdout: stdout, Stderr: &stderr}); err != nil {
		if ctx.Err() != nil {
			return err // stderr may still be written to
		}
		_, said, _ := strings.Cut(strings.TrimSpace(stderr.String()), ": ")
		return fmt.Errorf("in pod %s: %s (%w)", pod, said, err)
	}
	return nil
}

// firstPod returns the running pod of the job's first replica, or "".
func (k *kubernetes) firstPod(ctx context.Context, record jobdir.Record) string {
	for _, pod := range k.look(ctx, k.Dir(record.Handle.ID), record).pods {
		if pod.Status.Phase == core.PodRunning && pod.Labels[roleLabel] == "0" && pod.Annotations[batch.JobCompletionIndexAnnotation] == "0" {
			return pod.Name
		}
	}
	return ""
}

func (k *kubernetes) tunnel(ctx context.Context, record jobdir.Record, _ string) (net.Conn, error) {
	a, err := k.apiOf(record.Config)
	pod := k.firstPod(ctx, record)
	if err != nil || pod == "" {
		return nil, errors.Join(errors.New("the job's first pod is not running"), err)
	}
	return tunnel.Through(func(ctx context.Context, stdin io.Reader, stdout io.Writer) error {
		return a.run(ctx, pod, []string{programOf(record.Config), tunnel.Mode, fmt.Sprint("127.0.0.1:", coordinatorPort)}, stdin, stdout)
	}), nil
}

// Copy reads from the job's first pod or, once that has ended, from its volume through a pod of its own.
func (k *kubernetes) Copy(ctx context.Context, id, source, destination string) error {
	a, record, err := k.open(id)
	if err != nil {
		return err
	}
	pod := k.firstPod(ctx, record)
	if pod == "" {
		if record.Config.Text("volume") == "" {
			return errors.New("the job's first pod is not running, and its files last no longer; run it with -cfg volume=CLAIM to keep them")
		}
		pod, err = startReader(ctx, a, id)
		defer func() {
			_ = a.call(context.WithoutCancel(ctx), http.MethodDelete, "pods/"+pod+"?gracePeriodSeconds=1", nil, nil)
		}()
		if err != nil {
			return err
		}
	}
	if !path.IsAbs(source) {
		source = path.Join(workDirOf(record.Job), source)
	}
	landing, err := os.MkdirTemp(string(k.Dir(id)), "copy")
	if err != nil {
		return err
	}
	defer os.RemoveAll(landing)
	reader, writer := io.Pipe()
	defer reader.Close()
	go func() {
		writer.CloseWithError(a.run(ctx, pod, []string{programOf(record.Config), packMode, source}, nil, writer))
	}()
	err = new(workspace.Listing).Extract(reader, landing)
	if err == nil {
		_, err = io.Copy(io.Discard, reader) // the command's failure comes last
	}
	arrived, _ := os.ReadDir(landing)
	if err != nil || len(arrived) != 1 {
		return errors.Join(fmt.Errorf("cannot copy %s", source), err)
	}
	// A link in the job's folder may have led to another name.
	named := filepath.Join(landing, path.Base(source))
	if err := os.Rename(filepath.Join(landing, arrived[0].Name()), named); err != nil && arrived[0].Name() != path.Base(source) {
		return err
	}
	return jobdir.CopyPath(named, destination)
}

// startReader starts a pod like the job's first, but idle and small, and returns its name.
func startReader(ctx context.Context, a *api, id string) (string, error) {
	var job batch.Job
	name := fmt.Sprintf("%s-cp-%x", nameOf(id), time.Now().UnixNano()&0xffffff)
	if err := a.get(ctx, "jobs/"+jobNameOf(id, 0), &job); err != nil {
		return name, err
	}
	pod := core.Pod{ObjectMeta: meta.ObjectMeta{Name: name, Labels: map[string]string{jobLabel: id}, OwnerReferences: job.OwnerReferences}, Spec: job.Spec.Template.Spec}
	c := &pod.Spec.Containers[slices.IndexFunc(pod.Spec.Containers, func(c core.Container) bool { return c.Name == containerName })]
	c.Args, c.Resources = []string{idleMode}, resourcesOf(spec.Role{})
	if err := a.call(ctx, http.MethodPost, "pods", pod, nil); err != nil {
		return name, err
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Minute)
	defer cancel()
	// It is ready when this program has been unpacked, and answers.
	for program := c.Command[len(c.Command)-1]; ; time.Sleep(2 * shortestPause) {
		if err := awaitReader(ctx, a, name); err != nil {
			return name, err
		}
		if a.run(ctx, name, []string{program, packMode, os.DevNull}, nil, io.Discard) == nil {
			return name, nil
		}
	}
}

// readerPatience is how long a reader may be in trouble. Kubernetes tries again to place a pod,
// pull its image and mount its volumes, and on a busy node a first mount may fail.
const readerPatience = time.Minute

// awaitReader returns once the pod runs, has failed, or has been in trouble for readerPatience.
func awaitReader(ctx context.Context, a *api, name string) error {
	for untroubled := time.Now(); ; time.Sleep(2 * shortestPause) {
		var pod core.Pod
		if err := a.get(ctx, "pods/"+name, &pod); err != nil {
			return err
		}
		switch why := podTrouble(ctx, a, pod); {
		case why == "" && pod.Status.Phase == core.PodRunning:
			return nil
		case why == "":
			untroubled = time.Now()
		case pod.Status.Phase != core.PodPending || time.Since(untroubled) > readerPatience:
			return fmt.Errorf("the pod that would read the volume %s", why)
		}
	}
}
