package slurm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"
)

// commandLimit is beyond Slurm's own retries, and ends the wait on a controller that hangs.
const commandLimit = 2 * time.Minute

// run runs one of Slurm's commands, and returns its output.
func run(ctx context.Context, env []string, dir, name string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, commandLimit)
	defer cancel()
	var stderr bytes.Buffer
	command := exec.CommandContext(ctx, name, args...)
	command.Env, command.Dir, command.Stderr, command.WaitDelay = env, dir, &stderr, time.Second
	output, err := command.Output()
	complaint := strings.Join(strings.Fields(stderr.String()), " ")
	switch {
	case errors.Is(err, exec.ErrNotFound):
		return "", fmt.Errorf("%s is not on PATH; run this on a login node, or load Slurm's module", name)
	case err != nil && complaint != "":
		return "", errors.New(complaint)
	case err != nil:
		return "", fmt.Errorf("%s: %w", name, err)
	}
	return string(output), nil
}

// query runs a command and splits its output into rows. It drops the user's defaults for that command, which could
// hide jobs or change the format.
func query(ctx context.Context, name string, args ...string) (rows [][]string, err error) {
	prefix := strings.ToUpper(name) + "_"
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, prefix) })
	output, err := run(ctx, env, "/", name, args...)
	return rowsOf(output), err
}

// ownJobs returns the flag that selects this user's jobs.
func ownJobs() string { return "--user=" + strconv.Itoa(os.Getuid()) }

// submitEnv returns the caller's environment. If the caller runs in a Slurm job, the variables that describe that
// job are left out, since the new job's srun would take them for its own.
func submitEnv(path string) []string {
	kept := []string{"SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT"}
	inJob := os.Getenv("SLURM_JOB_ID") != ""
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		ofJob := strings.HasPrefix(name, "SLURM") || strings.HasPrefix(name, "SRUN_") || strings.HasPrefix(name, "PMI")
		// The nodes' GPUs are not this machine's.
		return name == "CUDA_VISIBLE_DEVICES" || inJob && ofJob && !slices.Contains(kept, name)
	})
	return append(env, "PATH="+path)
}

func cancel(ctx context.Context, id string) error {
	_, err := query(ctx, "scancel", ownJobs(), "--name="+id)
	if err != nil {
		return fmt.Errorf("Slurm would not cancel the job: %w", err) //nolint:staticcheck // Slurm is a name
	}
	return nil
}
