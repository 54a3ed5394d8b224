package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

	"github.com/corral-ml/corral/internal/store/journal"
	"github.com/corral-ml/corral/internal/ui/explain"
	"github.com/corral-ml/corral/runner"
	"github.com/corral-ml/corral/scheduler"
	"github.com/corral-ml/corral/spec"
)

// launchFlags holds the flags that run and rerun share.
type launchFlags struct{ detach, wait, log, dryRun bool }

func (c *cli) addLaunchFlags(set *pflag.FlagSet, l *launchFlags) {
	set.BoolVarP(&l.detach, "detach", "d", false, "print the job's handle and return")
	set.BoolVar(&l.wait, "wait", false, "on a cluster, stay until the job ends")
	set.BoolVar(&l.log, "log", false, "on a cluster, stay and show the job's output")
	set.BoolVar(&l.dryRun, "dryrun", false, "show what would run, and change nothing")
	set.BoolVar(&c.json, "json", false, "with --dryrun, print JSON")
}

func (c *cli) launch(ctx context.Context, app spec.App, options runner.Options, how launchFlags, warnings []string) error {
	if how.detach && (how.wait || how.log) {
		return usagef("--detach returns at once, so it cannot go with --wait or --log")
	}
	plan, err := c.runner.Plan(ctx, app, options)
	if err != nil {
		return usageError{err}
	}
	plan.Warnings = append(warnings, plan.Warnings...)
	return c.carryOut(ctx, plan, how)
}

func (c *cli) carryOut(ctx context.Context, plan *scheduler.Plan, how launchFlags) error {
	if c.json && !how.dryRun {
		return usagef("--json goes with --dryrun; for a running job, use corral status --json")
	}
	if plan.Obstacle != nil && !how.dryRun {
		return usageError{plan.Obstacle}
	}
	c.warn(plan.Warnings)
	if how.dryRun {
		return c.showPlan(plan)
	}
	for _, note := range plan.Notes {
		c.say("%s", note)
	}
	if !how.detach && !plan.Queued {
		return c.attend(ctx, plan, c.follow)
	}
	// An interrupted submit still undoes what it has done.
	submitting, stop := signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM)
	handle, err := c.runner.Submit(submitting, plan, nil)
	stop()
	if err != nil {
		return err
	}
	if !how.wait && !how.log {
		_, err = fmt.Fprintln(c.stdout, handle)
		return err
	}
	c.say("submitted %s; it goes on if this command ends", handle)
	if how.log {
		err = c.follow(ctx, handle)
	}
	if err != nil {
		return err
	}
	return c.conclude(c.runner.Wait(ctx, handle))
}

func (c *cli) follow(ctx context.Context, handle spec.Handle) error {
	return c.runner.Logs(ctx, handle, runner.LogOptions{
		Stdout: c.stdout, Stderr: c.stderr, Notice: func(text string) { c.say("%s", text) }, HonourMute: true, Follow: true,
	})
}

func (c *cli) showPlan(plan *scheduler.Plan) error {
	if plan.Obstacle != nil {
		c.say("warning: a real run would be refused: %v", plan.Obstacle)
	}
	if c.json {
		return c.printJSON(map[string]any{"app": plan.Job.App, "cfg": plan.Job.Config, "request": plan.Request})
	}
	return c.printJob(plan.Job, plan.Notes...)
}

// attend runs a job attached: it shows the output, turns signals into a cancel,
// and ends as the job does.
func (c *cli) attend(ctx context.Context, plan *scheduler.Plan, follow func(context.Context, spec.Handle) error) error {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	forwarded := make(chan os.Signal, 2)
	signal.Notify(forwarded, syscall.SIGUSR1, syscall.SIGUSR2)
	handle, err := c.runner.Submit(ctx, plan, &scheduler.Attachment{Stdin: c.stdin})
	if err != nil {
		return err
	}
	c.say("started %s", handle)
	go func() {
		for received := range forwarded {
			if err := c.runner.Signal(ctx, handle, unix.SignalName(received.(syscall.Signal))); err != nil {
				c.say("warning: a signal was not passed on: %v", err)
			}
		}
	}()
	followed := make(chan error, 1)
	go func() { followed <- follow(ctx, handle) }()
	// Nothing here writes to the terminal, which may be what is stuck.
	for interrupted := false; ; interrupted = true {
		select {
		case err := <-followed:
			if err != nil {
				_, stopErr := c.runner.Cancel(ctx, handle)
				if errors.As(stopErr, new(*spec.UnknownJobError)) {
					return c.conclude(spec.AppStatus{}, stopErr)
				}
				return errors.Join(fmt.Errorf("cancelled the job, since its output cannot be shown: %w", err), stopErr)
			}
			return c.conclude(c.runner.Wait(ctx, handle))
		case <-signals:
		}
		if interrupted {
			signal.Stop(signals)
			return c.conclude(c.runner.Kill(ctx, handle))
		}
		go c.say("cancelling; Ctrl-C again kills the job at once")
		go func() { _, _ = c.runner.Cancel(ctx, handle) }() // the end of the output tells when it is done
	}
}

// conclude says how a job ended, and returns its exit code.
func (c *cli) conclude(status spec.AppStatus, err error) error {
	if gone, deleted := errors.AsType[*spec.UnknownJobError](err); deleted {
		c.say("%s was cancelled and deleted", gone.Name)
		return exitCode(journal.CancelledCode)
	} else if err != nil {
		return err
	}
	if status.Failure != nil {
		fmt.Fprint(c.stderr, "corral: ", explain.Why(status))
	} else {
		c.say("%s", explain.Headline(status))
	}
	return exitCode(*status.ExitCode)
}
