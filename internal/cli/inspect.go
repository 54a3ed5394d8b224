package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/corral-ml/corral/internal/job/settings"
	"github.com/corral-ml/corral/internal/text/suggest"
	"github.com/corral-ml/corral/internal/text/units"
	"github.com/corral-ml/corral/internal/ui/explain"
	"github.com/corral-ml/corral/internal/ui/joblist"
	"github.com/corral-ml/corral/spec"
)

func (c *cli) statusCommand() *cobra.Command {
	var roles []string
	command := c.jobCommand("status", "Show a job's state and its replicas'", func(ctx context.Context, handle spec.Handle) error {
		status, err := c.runner.Status(ctx, handle)
		if err != nil {
			return err
		}
		if status.Roles, err = keepRoles(status.Roles, roles); err != nil {
			return err
		}
		if c.json {
			return c.printJSON(status)
		}
		return c.printStatus(status)
	})
	command.Flags().StringSliceVar(&roles, "roles", nil, "show only these roles")
	return c.withJSON(command)
}

func keepRoles(all []spec.RoleStatus, wanted []string) ([]spec.RoleStatus, error) {
	var names []string
	for _, role := range all {
		names = append(names, role.Role)
	}
	for _, name := range wanted {
		if !slices.Contains(names, name) {
			return nil, usagef("the job has no role %q; %s", name, suggest.Hint(name, names))
		}
	}
	return slices.DeleteFunc(all, func(role spec.RoleStatus) bool { return len(wanted) > 0 && !slices.Contains(wanted, role.Role) }), nil
}

func (c *cli) printStatus(status spec.AppStatus) error {
	state := string(status.State)
	if status.State == spec.Failed {
		state += fmt.Sprintf(", exit code %d", *status.ExitCode)
	}
	if status.Message != "" {
		state += ": " + status.Message
	}
	rows := [][]string{{"handle", status.Handle.String()}, {"name", status.Name}, {"state", state}}
	if status.Failure != nil {
		rows = append(rows, []string{"cause", status.Failure.Error()})
	}
	rows = append(rows,
		[]string{"submitted", status.Submitted.Local().Format(time.DateTime)},
		[]string{"elapsed", units.FormatDuration(explain.Elapsed(status))},
		[]string{"restarts", strconv.Itoa(status.NumRestarts)},
		[]string{"logs", status.LogDir},
	)
	if err := c.printTable(rows); err != nil {
		return err
	}
	rows = [][]string{{}, {"REPLICA", "STATE", "ATTEMPT", "HOST"}}
	for _, role := range status.Roles {
		for _, replica := range role.Replicas {
			rows = append(rows, []string{fmt.Sprintf("%s/%d", role.Role, replica.ID), string(replica.State), strconv.Itoa(replica.Attempt), replica.Hostname})
		}
	}
	return c.printTable(rows)
}

func (c *cli) whyCommand() *cobra.Command {
	return c.withJSON(c.jobCommand("why", "Say why a job failed, restarted or is waiting", func(ctx context.Context, handle spec.Handle) error {
		status, err := c.runner.Status(ctx, handle)
		if err != nil {
			return err
		}
		if c.json {
			return c.printJSON(status)
		}
		_, err = fmt.Fprint(c.stdout, explain.Why(status))
		return err
	}))
}

func (c *cli) describeCommand() *cobra.Command {
	return c.withJSON(c.jobCommand("describe", "Show a job as it was submitted", func(ctx context.Context, handle spec.Handle) error {
		job, err := c.runner.Describe(ctx, handle)
		if err != nil {
			return err
		}
		if c.json {
			return c.printJSON(job)
		}
		return c.printJob(job)
	}))
}

func (c *cli) listCommand() *cobra.Command {
	var schedulerName, state string
	command := &cobra.Command{
		Use: "list", Short: "List jobs, oldest first", Args: takes(0, 0),
		RunE: func(command *cobra.Command, _ []string) error {
			states := []string{"pending", "running", "succeeded", "failed", "cancelled", "unknown"}
			if state != "" && !slices.Contains(states, strings.ToLower(state)) {
				return usagef("unknown state %q; %s", state, suggest.Hint(state, states))
			}
			config, err := c.loadConfig()
			if err != nil {
				return err
			}
			return c.list(command.Context(), cmp.Or(schedulerName, config.ListScheduler), state)
		},
	}
	command.Flags().StringVarP(&schedulerName, "scheduler", "s", "", "list only this scheduler's jobs")
	command.Flags().StringVar(&state, "state", "", "list only jobs in this state")
	return c.withJSON(command)
}

// list shows the jobs in a state, or all. One that cannot be read hides no other.
func (c *cli) list(ctx context.Context, schedulerName, state string) error {
	all := joblist.New(c.runner)
	jobs, err := all.Jobs(ctx, schedulerName)
	if err != nil {
		return err
	}
	for _, job := range jobs {
		if job.Unreadable {
			c.say("warning: %s", job.Message)
		}
	}
	jobs = slices.DeleteFunc(jobs, func(job *joblist.Job) bool { return state != "" && !strings.EqualFold(state, string(job.State)) })
	if c.json {
		statuses := make([]spec.AppStatus, len(jobs))
		for i, job := range jobs {
			statuses[i] = job.AppStatus
		}
		return c.printJSON(statuses)
	}
	if len(jobs) == 0 {
		c.say("no jobs to list; corral run starts one")
		return nil
	}
	newest := slices.Clone(jobs)
	slices.Reverse(newest)
	differences := all.Differences(ctx, newest)
	rows := [][]string{{"HANDLE", "NAME", "STATE", "RESTARTS", "SUBMITTED", "ELAPSED"}}
	if len(differences) > 0 {
		rows[0] = append(rows[0], "DIFFERS IN")
	}
	for _, s := range jobs {
		row := []string{s.Handle.String(), s.Name, string(s.State), "", "", "", settings.Sentence(differences[s.Handle])}
		if !s.Submitted.IsZero() {
			row[3], row[4], row[5] = strconv.Itoa(s.NumRestarts), s.Submitted.Local().Format(time.DateTime), units.FormatDuration(explain.Elapsed(s.AppStatus))
		}
		rows = append(rows, row)
	}
	return c.printTable(rows)
}
