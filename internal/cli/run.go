package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/corral-ml/corral/component"
	"github.com/corral-ml/corral/internal/config"
	"github.com/corral-ml/corral/internal/job/coordinator"
	"github.com/corral-ml/corral/internal/text/flags"
	"github.com/corral-ml/corral/runner"
	"github.com/corral-ml/corral/spec"
)

const runUsage = `Run a script, a job file or a component.

Usage:
  corral run [FLAGS] SCRIPT.py [ARGS...]      one plain process; with -j, a process group
  corral run [FLAGS] -m MODULE [ARGS...]
  corral run [FLAGS] PROGRAM [ARGS...]
  corral run [FLAGS] JOB.yaml
  corral run [FLAGS] COMPONENT [ITS FLAGS]    corral builtins lists them
  corral run [FLAGS] FILE.py:FUNCTION [ITS FLAGS]

Flags:
%s
Flags for a script, which are those of dist.ddp:
%s`

// runFlags are the flags of run that no component sees.
type runFlags struct {
	scheduler string
	config    map[string]string
	// requested holds the run options that came on stdin.
	requested spec.RunConfig
	help      bool
	launch
	torchxFlags
}

func (c *cli) runFlagSet(f *runFlags) *pflag.FlagSet {
	set := flags.NewSet()
	set.VarP(flags.Value(&f.scheduler), "scheduler", "s", "where to run: local (default), docker, slurm or kubernetes")
	set.Var(flags.Value(&f.config), "cfg", "the scheduler's run options; corral runopts lists them")
	set.Var(flags.Value(&f.config), "scheduler_args", "the same as -cfg")
	c.addLaunchFlags(set, &f.launch)
	f.addTorchXFlags(set)
	set.BoolVar(&f.help, "help", false, "show this help")
	return set
}

func (c *cli) runCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "run [FLAGS] TARGET [ARGS...]", Short: "Run a script, a job file or a component", DisableFlagParsing: true, ValidArgsFunction: c.completeRun,
		RunE: func(command *cobra.Command, args []string) error { return c.run(command.Context(), args) },
	}
	command.SetHelpFunc(func(*cobra.Command, []string) { c.runHelp() })
	return command
}

func (c *cli) runHelp() {
	scriptFlags := flags.NewSet()
	shortForm().Flags().VisitAll(func(flag *pflag.Flag) {
		if flag.Name == "j" {
			flag.DefValue = ""
		}
		scriptFlags.AddFlag(flag)
	})
	fmt.Fprintf(c.stdout, runUsage, flags.Usage(c.runFlagSet(new(runFlags))), flags.Usage(scriptFlags))
}

func (c *cli) run(ctx context.Context, args []string) error {
	if slices.Equal(args, []string{"-h"}) || slices.Equal(args, []string{"--help"}) {
		c.runHelp()
		return nil
	}
	settings, err := c.loadConfig()
	if err != nil {
		return err
	}
	var f runFlags
	known := c.newFinder(ctx, settings.Resources)
	target, err := parseTarget(c.runFlagSet(&f), args, settings.Component, known)
	if err == nil && f.stdin && !f.help {
		target, err = c.readRequest(&f, known)
	}
	defer target.function.Close()
	switch {
	case f.help && (target.component == nil || target.short):
		c.runHelp()
		return nil
	case err != nil:
		return usageError{err}
	case f.help || target.asksForHelp():
		fmt.Fprint(c.stdout, target.component.Help())
		return nil
	}
	app, warnings, err := target.build(slices.Concat(target.defaults, settings.Defaults[target.component.Name]), known)
	if unknown, ok := errors.AsType[*flags.UnknownError](err); ok && c.isRunFlag(unknown.Name) {
		err = fmt.Errorf("%s is a flag of corral run; put it before %s", unknown.Typed, target.component.Name)
	}
	if err != nil {
		return usageError{err}
	}
	options, err := c.runOptions(f, settings, target.file)
	if err != nil {
		return usageError{err}
	}
	f.workspace = cmp.Or(f.workspace, settings.Workspace)
	more, err := f.applyTorchX(target, &app, &options)
	if err != nil {
		return usageError{err}
	}
	err = c.launch(ctx, app, options, f.launch, append(warnings, more...))
	if !f.dryRun && !errors.As(err, new(usageError)) {
		known.index.Keep()
	}
	return err
}

func (c *cli) isRunFlag(name string) bool {
	set := c.runFlagSet(new(runFlags))
	return set.Lookup(name) != nil || len(name) == 1 && set.ShorthandLookup(name) != nil
}

// runOptions lays the command line over the job file, and that over the config files.
func (c *cli) runOptions(f runFlags, settings *config.Config, file *component.JobFile) (runner.Options, error) {
	name, declared, err := c.runner.Scheduler(cmp.Or(f.scheduler, settings.Scheduler))
	if err != nil {
		return runner.Options{}, err
	}
	merged := spec.RunConfig{}
	maps.Copy(merged, settings.Options[name])
	if file != nil {
		fromFile, err := file.Config(name, declared)
		if err != nil {
			return runner.Options{}, err
		}
		maps.Copy(merged, fromFile)
	}
	if merged, err = config.Overlay(declared, merged, f.requested); err == nil {
		merged, err = config.Overlay(declared, merged, f.config)
	}
	return runner.Options{Scheduler: name, Config: merged}, err
}

func (c *cli) rerunCommand() *cobra.Command {
	var how launch
	command := c.jobCommand("rerun", "Run a job again, in its folder; a script has today's files, and a Trainer its stored function", func(ctx context.Context, handle spec.Handle) error {
		job, err := c.runner.Describe(ctx, handle)
		if err != nil {
			return err
		}
		if job.App.Roles[0].Env[coordinator.TrainerVariable] != "" {
			c.say("a Trainer's job reruns its function and config as they were stored, with today's modules; " +
				"to run an edited function, run its script again")
		}
		return c.launch(ctx, job.App, runner.OptionsOf(job), how, nil)
	})
	c.addLaunchFlags(command.Flags(), &how)
	return command
}
