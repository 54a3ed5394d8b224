package kubernetes

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	core "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/corral-ml/corral/internal/host/pycmd"
	"github.com/corral-ml/corral/internal/store/jobdir"
	"github.com/corral-ml/corral/internal/store/workspace"
	"github.com/corral-ml/corral/internal/workload"
)

// setUp makes the pod's job folder and working directory from what was shipped.
func (p *pod) setUp(args []string) error {
	var task jobdir.Task
	if _, err := fmt.Sscan(strings.Join(args, " ")+" "+os.Getenv("JOB_COMPLETION_INDEX"), &p.id, &task.Role, &task.Replica); err != nil {
		return fmt.Errorf("only an Indexed Job of Corral's starts this: %w", err)
	}
	config, err := rest.InClusterConfig()
	if err != nil {
		return err
	}
	namespace, err := os.ReadFile("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
	if err = errors.Join(err, os.MkdirAll(string(p.dir), 0o700), os.Symlink(filepath.Join(shippedPath, keyName), p.dir.Key())); err != nil {
		return err
	}
	if p.api, err = newAPI(config, "", string(namespace)); err != nil {
		return err
	}
	state, _, err := p.readState()
	if err == nil {
		p.record, err = recordIn(state)
	}
	if err != nil {
		return fmt.Errorf("read the job's state: %w", err)
	}
	r := &p.record
	code, shared := r.Request.Workspace, r.Config.Text("volume") != ""
	p.task, r.Dir, r.Request.Workspace = slices.Index(r.Request.Tasks, task), workDirOf(r.Job), nil
	r.CacheDir, r.Request.Fleeting = filepath.Join(scratchPath, "cache"), isFleeting(r.Job)
	if shared {
		r.Request.LogDir, r.Request.StorageRoot = logDirOf(r.Job), volumePath
	}
	if r.Input != "" {
		r.Input = p.dir.Input()
		if err := unpackInput(r.Input); err != nil {
			return err
		}
	}
	// On a volume the others wait for the first pod's coordinator, and so for its copy.
	if code != nil && (!shared || p.task == 0) {
		code.Root = volumePath
		if err := unpack(code, r.Dir); err != nil {
			return err
		}
	}
	if workload.Of(r.App).DriversSendCode {
		if err := os.MkdirAll(r.Dir, 0o755); err != nil {
			return err
		}
	}
	if r.SDKDir, err = pycmd.InstallSDK(filepath.Join(scratchPath, "sdk")); err != nil {
		return err
	}
	return p.dir.Write(p.record)
}

// recordIn refuses the job of a newer Corral than the pod's, which an agent image may well have.
func recordIn(state core.ConfigMap) (jobdir.Record, error) {
	return jobdir.ParseRecord("the ConfigMap "+state.Name, []byte(state.Data[recordKey]))
}

func unpack(code *workspace.Listing, dir string) error {
	omissions, err := joinChunks("omissions")
	if err == nil {
		err = json.NewDecoder(omissions).Decode(&code.LeftOut)
	}
	if err != nil {
		return err
	}
	archive, err := joinChunks("workspace")
	if err != nil {
		return err
	}
	return code.Unpack(archive, dir)
}

func unpackInput(path string) error {
	input, err := joinChunks("input")
	if err != nil {
		return err
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, input)
	return errors.Join(err, file.Close())
}

func joinChunks(prefix string) (io.Reader, error) {
	names, _ := filepath.Glob(filepath.Join(shippedPath, prefix+".*"))
	var whole bytes.Buffer
	for _, name := range names {
		part, err := os.ReadFile(name)
		if err != nil {
			return nil, err
		}
		whole.Write(part)
	}
	return gzip.NewReader(&whole)
}
