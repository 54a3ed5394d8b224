package search

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"sync"

	"github.com/corral-ml/corral/internal/store/jobdir"
	"github.com/corral-ml/corral/internal/store/logs"
	"github.com/corral-ml/corral/runner"
)

// log returns the file for what a trial has printed in a worker, over all its attempts.
func (f folder) log(trial int) logs.File {
	return logs.File{Path: filepath.Join(f.file("logs"), strconv.Itoa(trial)+".log")}
}

// logger returns a function that stores the trials' output, all under one size limit.
func (d *driver) logger() func(trial int, text []byte) {
	limit, _ := jobdir.MaxLog(d.record.RunConfig) // planning the pool reports a bad one
	store := logs.NewCopy(limit)
	var warning sync.Once
	return func(trial int, text []byte) {
		err := errors.Join(os.MkdirAll(d.folder.file("logs"), 0o700), store.Append(d.folder.log(trial), text))
		if err != nil {
			warning.Do(func() {
				d.controller.status.Say(fmt.Sprintf("warning: the trials' output cannot be stored: %v", err))
			})
		}
	}
}

// WriteLog writes what a trial has printed so far, on both streams. That may be nothing.
func (e *Experiment) WriteLog(ctx context.Context, w io.Writer, trial int) error {
	f, err := folderOf(e.Name)
	if err != nil {
		return err
	}
	if trial < 0 || trial >= len(e.Trials) {
		return noSuchTrial(trial, len(e.Trials))
	}
	m := e.Trials[trial]
	if m.Job != "" {
		r, err := runner.New()
		if err != nil {
			return err
		}
		handle, err := r.Resolve(ctx, m.Job)
		if err != nil {
			return fmt.Errorf("the job of trial %d: %w", trial, err)
		}
		return r.Logs(ctx, handle, runner.LogOptions{Stdout: w, Stderr: w})
	}
	own := logs.File{Path: filepath.Join(e.folder(trial), "trial.log")}
	for _, file := range []logs.File{f.log(trial), own} {
		if _, err := file.WriteTo(w); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if e.Objective.work.IsCommand() && m.Attempts > 0 {
		return fmt.Errorf(
			"the output of trial %d is not on this machine, at %s; from Kubernetes it comes when the trial ends", trial,
			own.Path)
	}
	return nil
}
