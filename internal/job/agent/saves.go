package agent

import (
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/corral-ml/corral/internal/host/process"
	"github.com/corral-ml/corral/internal/host/pycmd"
	"github.com/corral-ml/corral/internal/job/coordinator"
	"github.com/corral-ml/corral/internal/store/journal"
	"github.com/corral-ml/corral/internal/training/saves"
)

// A running attempt's files are reviewed ever less often, so that a save is known even if its node is lost.
const (
	firstReview   = 2 * time.Second
	longestReview = time.Minute
)

// savesMatter reports whether a restart of the job depends on saves that are not reported as checkpoints.
func (a *agent) savesMatter() bool { return journal.DeclaresResume(a.App) }

// wrapped reports whether a rank is some other program than Python, which may start Python in turn.
func (a *agent) wrapped() bool {
	_, python := pycmd.Parse(a.role.Entrypoint, a.role.Args)
	return !python
}

func (a *agent) trackSaves() {
	if a.savesMatter() {
		a.Env = process.Env(a.Env).With(process.Env{saves.Variable: "1"})
	}
	dir := a.WorkDir
	if resolved, err := filepath.EvalSymlinks(dir); err == nil {
		dir = resolved // as Python's paths will be
	}
	a.saves = &saves.Tracker{
		Dir: dir, Args: slices.Concat(a.role.RestartArgs, a.role.Args, slices.Collect(maps.Values(a.role.Env))),
		// The last is the folder of all jobs.
		Skipped: []string{a.LogDir, a.SDKDir, a.CacheDir, a.Run, filepath.Join(dir, "corral-runs"),
			filepath.Dir(filepath.Dir(filepath.Dir(a.JournalFile)))},
		Python: !a.wrapped(), AnyResult: a.role.Requeue,
		Saved: func(path string, digest uint32) {
			a.reports.Send(coordinator.Report{Saved: &coordinator.Save{File: a.secrets.Mask(path), Digest: digest}})
		},
		Wrote: func(digest uint32) { a.reports.Send(coordinator.Report{Wrote: digest}) },
	}
}

// hearOfSaves takes a message about saving, and reports whether it tells of one.
func (a *agent) hearOfSaves(m message) (saved bool) {
	switch m.kind {
	case "resumes":
		a.reports.Send(coordinator.Report{Resumes: true})
	case "watching":
		a.saves.Watching(m.fields[0] == "torch")
	case "saved":
		a.reports.Send(coordinator.Report{Saved: &coordinator.Save{Key: m.fields[0], Note: m.fields[1]}})
		return true
	case "closed":
		return a.saves.Closed(m.fields[0]) > saves.Result
	case "renamed":
		return a.saves.Renamed(m.fields[0]) > saves.Result
	}
	return false
}

// reviewSaves returns when the attempt is over.
func (r *run) reviewSaves() {
	for pause := firstReview; ; pause = min(2*pause, longestReview) {
		select {
		case <-r.over:
			return
		case <-time.After(pause):
			r.saves.Review()
		}
	}
}
