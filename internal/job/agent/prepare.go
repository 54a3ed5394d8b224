package agent

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/corral-ml/corral/internal/host/process"
	"github.com/corral-ml/corral/internal/host/pycmd"
	"github.com/corral-ml/corral/internal/host/reexec"
	"github.com/corral-ml/corral/internal/store/logs"
	"github.com/corral-ml/corral/internal/supervise/cause"
	"github.com/corral-ml/corral/internal/supervise/warm"
	"github.com/corral-ml/corral/internal/workload"
	"github.com/corral-ml/corral/spec"
)

// prepare does all that comes before the first attempt. Being stopped is no error.
func (a *agent) prepare(ctx context.Context, ports map[string]int) (err error) {
	a.reportMovedPorts(ports)
	if err := a.openLogs(); err != nil {
		return err
	}
	if a.inbox, err = openInbox(a.Socket); err != nil {
		return err
	}
	env := a.replicaEnv(ports)
	if a.role.Setup != "" {
		if env, err = a.setUp(ctx, env); err != nil || ctx.Err() != nil {
			return err
		}
	}
	if workload.Of(a.App).OnDemand {
		return a.preparePool(env)
	}
	if err := cmp.Or(a.useSnapshot(env), a.checkOrigin(ctx, env)); err != nil {
		return err
	}
	program, err := reexec.Self()
	if a.role.Entrypoint != reexec.Entrypoint {
		program, err = process.Find(a.role.Entrypoint, a.WorkDir, env["PATH"])
	}
	if err = cmp.Or(err, a.prepareTraining(env), os.WriteFile(a.sampler.File, nil, 0o600)); err != nil {
		return err
	}
	a.starter = &warm.Starter{
		Role: a.role,
		Command: process.Command{
			// Python finds its virtual environment from its first argument.
			Path: program, Argv: append([]string{program}, a.role.Args...),
			Env: a.commonEnv(env).List(), Dir: a.WorkDir, Tethered: true,
		},
		PerWorker: a.perWorker, Stdin: os.Stdin, CacheDir: a.CacheDir, Reaper: a.reaper, Recorder: a.recorder, Notify: a.notify,
		Abort: a.abortStart,
	}
	if _, isPython := pycmd.Parse(a.role.Entrypoint, a.role.Args); !isPython {
		if err := a.starter.ServeWrappers(a.Socket + ".start"); err != nil {
			return err
		}
	}
	a.starter.Prepare(ctx, 0)
	return nil
}

// setupScript runs its argument, then lists its environment on descriptor 3,
// which it first moves out of the way of the user's redirections. The trap is for
// a command that exits, and the last line for one that replaces the trap.
const setupScript = `exec 9>&3 3>&-; corral_setup=$1; shift
trap '/usr/bin/env -0 >&9' EXIT
eval "$corral_setup"
corral_status=$?; /usr/bin/env -0 >&9; exit $corral_status`

// setUp runs the role's set-up command, and returns the environment that it leaves.
func (a *agent) setUp(ctx context.Context, env process.Env) (process.Env, error) {
	shell, err := process.Find("bash", a.WorkDir, env["PATH"])
	if err != nil {
		shell = "/bin/sh"
	}
	listing, err := os.CreateTemp(filepath.Dir(a.Socket), "env")
	if err != nil {
		return nil, err
	}
	defer listing.Close()
	_ = os.Remove(listing.Name()) // it will hold secrets
	null, err := os.Open(os.DevNull)
	if err != nil {
		return nil, err
	}
	defer null.Close()
	// It stays open for the job's life, since the command may leave daemons.
	if a.setupOutput, err = a.recorder.Capture(0, logs.SetupRank); err != nil {
		return nil, err
	}
	child, err := a.reaper.Start(process.Command{
		Path: shell, Argv: []string{shell, "-c", setupScript, "setup", a.role.Setup}, Env: env.List(), Dir: a.WorkDir,
		Files: []*os.File{null, a.setupOutput.Stdout, a.setupOutput.Stderr, listing}, Tethered: true,
	})
	if err != nil {
		return nil, err
	}
	if err := a.awaitSetup(ctx, child); err != nil || ctx.Err() != nil {
		return nil, err
	}
	a.daemons = map[int]bool{}
	for _, daemon := range a.reaper.Descendants(process.All) {
		a.daemons[daemon.PID], a.daemons[daemon.Session] = true, true
	}
	return a.exported(listing, env)
}

func (a *agent) awaitSetup(ctx context.Context, child *process.Child) error {
	excesses, stopWatching := a.watchMemory(func(int) bool { return false })
	defer stopWatching()
	var failure *spec.Failure
	select {
	case <-ctx.Done():
		a.sweep(process.All, a.reaper.Terminate(process.All), time.Now().Add(a.role.GracePeriod()))
		return nil
	case excess := <-excesses:
		a.reaper.Kill(process.All)
		failure = a.failure(spec.ReasonOOM, 0, "")
		a.describeExcess(failure, excess)
		failure.Message += ", in its set-up command"
	case <-child.Done():
		exit := child.Wait()
		if exit.Code == 0 {
			return nil
		}
		failure = a.failure(spec.ReasonStart, exit.Code, "could not start: its set-up command "+exit.String())
		failure.Signal = exit.SignalName()
	}
	failure.Output, failure.Log = cause.LastOutput(a.setupOutput.Tails())
	return failure
}

// exported reads the environment that the set-up shell listed.
func (a *agent) exported(listing *os.File, before process.Env) (process.Env, error) {
	data, err := io.ReadAll(io.NewSectionReader(listing, 0, 1<<30))
	if err != nil || len(data) == 0 {
		a.notify("warning: the set-up command replaced its shell, so nothing that it exported reaches the job")
		return before, err
	}
	after := process.ParseEnv(strings.Split(string(data), "\x00"))
	if after["PWD"] != before["PWD"] {
		a.notify(fmt.Sprintf("warning: the set-up command ended in %s, but the job runs in %s", after["PWD"], a.WorkDir))
	}
	for _, own := range []string{"_", "SHLVL", "PWD", "OLDPWD"} {
		delete(after, own)
		if value, set := before[own]; set {
			after[own] = value
		}
	}
	return after, nil
}
