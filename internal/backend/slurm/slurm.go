// Package slurm runs jobs through Slurm's own commands. Corral's home and the
// folder that a job is submitted from must be on a file system that the nodes share.
package slurm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/corral-ml/corral/internal/backend"
	"github.com/corral-ml/corral/internal/host/atomicfile"
	"github.com/corral-ml/corral/internal/host/reexec"
	"github.com/corral-ml/corral/internal/store/credential"
	"github.com/corral-ml/corral/internal/store/jobdir"
	"github.com/corral-ml/corral/internal/text/units"
	"github.com/corral-ml/corral/internal/transport/tunnel"
	"github.com/corral-ml/corral/scheduler"
	"github.com/corral-ml/corral/spec"
)

// Definition declares the Slurm back end.
var Definition = backend.Definition{
	Name:         "slurm",
	Capabilities: backend.Capabilities{SharedFolder: true, Requeues: true, Tunneled: true},
	Options:      options(),
	IgnoredOptions: spec.RunOptions{{
		Name: "job_dir", Type: spec.StringOption,
		Help: "the code is always a snapshot, and the job runs in the working directory",
	}},
	New: func(jobs jobdir.Store) backend.Scheduler { return slurm{jobs, &queue{}} },
}

type slurm struct {
	jobs  jobdir.Store
	queue *queue
}

var _ backend.Sizer = slurm{}

// Tunnel goes through a job step, since sites often wall their nodes off from the login hosts.
func (slurm) Tunnel(ctx context.Context, record jobdir.Record, address string) (net.Conn, error) {
	rows, err := query(ctx, "squeue", "--all", "--noheader", ownJobs(), "--name="+record.Handle.ID, "--format=%i")
	if err != nil || len(rows) == 0 {
		return nil, errors.Join(errors.New("squeue does not list the job"), err)
	}
	id, _, _ := strings.Cut(rows[0][0], "+")
	return tunnel.Through(func(ctx context.Context, stdin io.Reader, stdout io.Writer) error {
		var stderr bytes.Buffer
		srun := exec.CommandContext(ctx, "srun", "--jobid="+id, "--overlap", "--nodes=1", "--ntasks=1",
			"--unbuffered", "--quiet", record.Program, tunnel.Mode, address)
		srun.Env, srun.Dir, srun.Stdout, srun.Stderr = submitEnv(os.Getenv("PATH")), "/", stdout, &stderr
		srun.Cancel = func() error { return nil } // the end of its stdin ends it cleanly
		srun.WaitDelay = 10 * time.Second
		input, err := srun.StdinPipe()
		if err != nil {
			return err
		}
		go func() {
			_, _ = io.Copy(input, stdin)
			_ = input.Close()
		}()
		if err := srun.Run(); err != nil {
			return fmt.Errorf("srun: %w: %s", err, bytes.TrimSpace(stderr.Bytes()))
		}
		return nil
	}), nil
}

func (slurm) Check(ctx context.Context) (string, error) {
	kinds, err := nodeKinds(ctx)
	if err != nil {
		return "", err
	}
	var partitions []string
	nodes := map[string]int{}
	for _, kind := range kinds {
		if nodes[kind.partition] == 0 {
			partitions = append(partitions, kind.partition)
		}
		nodes[kind.partition] += kind.count
	}
	for i, name := range partitions {
		partitions[i] = fmt.Sprintf("%s (%s)", name, units.Count(nodes[name], "node"))
	}
	return "partitions " + strings.Join(partitions, ", "), reexec.CheckAgent(runtime.GOARCH)
}

func (s slurm) Submit(ctx context.Context, plan *scheduler.Plan, _ *scheduler.Attachment) error {
	planned, ok := plan.Request.(request)
	if !ok {
		return errors.New("the plan is not Slurm's")
	}
	job, dir := plan.Job, s.jobs.Dir(plan.Job.Handle.ID)
	record, submitting, err := s.jobs.Create(job, planned.Request)
	if err != nil {
		return err
	}
	defer submitting.Close()
	script := filepath.Join(string(dir), "batch.sh")
	err = atomicfile.Publish(script, []byte(planned.script(record.Program, dir)))
	var output string
	if err == nil {
		env := append(submitEnv(job.Path), credential.Environ(job.Withheld)...)
		output, err = run(ctx, env, job.Dir, "sbatch", append(slices.Clone(planned.Sbatch), script)...)
	}
	if err != nil {
		// The words are sbatch's own, and it has no exit code for a timeout.
		if strings.Contains(err.Error(), "timed out") || ctx.Err() != nil {
			// Slurm may have accepted the job before the reply was lost. If the cancel fails too, that job ends
			// as soon as it starts, because its folder is gone.
			_ = cancel(context.WithoutCancel(ctx), job.Handle.ID)
		}
		return errors.Join(fmt.Errorf("submit to Slurm: %w", err), os.RemoveAll(string(dir)))
	}
	id, _, _ := strings.Cut(strings.TrimSpace(output), ";")
	return receipt{ID: id, At: time.Now()}.write(dir)
}

func (s slurm) Probe(ctx context.Context, record jobdir.Record) backend.Presence {
	return s.queue.probe(ctx, s.jobs.Dir(record.Handle.ID), record.Handle.ID)
}

// Cancel leaves a running job to its keepers, since scancel would apply the site's grace period and not the job's.
// A job that has no keepers counts as leftovers from now on.
func (s slurm) Cancel(ctx context.Context, id string, force bool) error {
	dir := s.jobs.Dir(id)
	if err := dir.RequestCancel(force); err != nil {
		return err
	}
	s.queue.invalidate()
	if force && s.queue.probe(ctx, dir, id).State == spec.Running {
		return cancel(ctx, id)
	}
	return nil
}

// Withdraw cancels a job that is pending, requeued or still in its set-up lines.
func (s slurm) Withdraw(ctx context.Context, record jobdir.Record) error {
	defer s.queue.invalidate()
	return cancel(ctx, record.Handle.ID)
}
