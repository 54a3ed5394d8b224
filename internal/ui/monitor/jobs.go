package monitor

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/corral-ml/corral/internal/job/settings"
	"github.com/corral-ml/corral/internal/ui/explain"
	"github.com/corral-ml/corral/internal/ui/joblist"
	"github.com/corral-ml/corral/spec"
)

// reportsRead is how many of a list's first jobs get their last report.
const reportsRead = 50

// A JobFilter selects all by each field that is empty.
type JobFilter struct {
	// Text must have each of its words in a job's id, name or cause, in any case.
	Text, Scheduler string
	State           spec.State
	Pools           bool
	// Held are jobs, as SCHEDULER/ID, of which the asker wants to know whether they are Gone.
	Held []string
	Page
}

// A JobList is a page of jobs: those that have not ended first, and then the newest.
type JobList struct {
	// Total counts those that match, and Counts those that would in each state.
	Total  int                `json:"total"`
	Counts map[spec.State]int `json:"counts"`
	Jobs   []JobRow           `json:"jobs"`
	// Reading says that some are UNKNOWN only because they have yet to be read.
	Reading bool `json:"reading"`
	// Gone are those of the filter's Held that do not exist.
	Gone []string `json:"gone,omitempty"`
	// Schedulers lists the values that JobFilter.Scheduler may have.
	Schedulers []string `json:"schedulers"`
}

// A JobRow is a job in a list.
type JobRow struct {
	Scheduler string     `json:"scheduler"`
	ID        string     `json:"id"`
	Name      string     `json:"name"`
	State     spec.State `json:"state"`
	Pool      bool       `json:"pool"`
	Restarts  int        `json:"restarts"`
	Submitted time.Time  `json:"submitted,omitzero"`
	// Elapsed is in seconds.
	Elapsed float64 `json:"elapsed"`
	// Note is its cause, or why it waits. Latest is its last report.
	Note   string   `json:"note"`
	Latest []Metric `json:"latest,omitempty"`
	// Differs is what sets it apart from the other runs of its program on its page.
	Differs []settings.Setting `json:"differs,omitempty"`
}

// Handle returns the job's.
func (r JobRow) Handle() spec.Handle { return spec.Handle{Scheduler: r.Scheduler, ID: r.ID} }

func rowOf(job *joblist.Job) JobRow {
	row := JobRow{
		Scheduler: job.Handle.Scheduler, ID: job.Handle.ID, Name: job.Name, State: job.State, Pool: job.Pool,
		Restarts: job.NumRestarts + job.NumRequeues + job.NumResizes, Submitted: job.Submitted, Note: noteOf(job),
	}
	if !job.Submitted.IsZero() {
		row.Elapsed = explain.Elapsed(job.AppStatus).Seconds()
	}
	return row
}

func noteOf(job *joblist.Job) string {
	if job.Failure != nil {
		return job.Failure.Error()
	}
	return job.Message
}

// Jobs lists jobs, across schedulers.
func (w *Watcher) Jobs(ctx context.Context, filter JobFilter) (JobList, error) {
	ctx, cancel := context.WithTimeout(ctx, patience/2)
	defer cancel()
	all, err := w.roster.Jobs(ctx, "")
	list := JobList{Counts: map[spec.State]int{}, Jobs: []JobRow{}, Schedulers: Schedulers()}
	words := strings.Fields(strings.ToLower(filter.Text))
	var open, others []*joblist.Job
	for _, job := range slices.Backward(all) {
		if list.Reading = list.Reading || job.Unread; filter.Pools && !job.Pool || filter.Scheduler != "" && filter.Scheduler != job.Handle.Scheduler || !mentions(job, words) {
			continue
		}
		switch list.Counts[job.State]++; {
		case filter.State != "" && filter.State != job.State:
		case job.State.Terminal() || job.Submitted.IsZero():
			others = append(others, job)
		default:
			open = append(open, job)
		}
	}
	list.Total = len(open) + len(others)
	page := pageOf(append(open, others...), filter.Page)
	differences := w.roster.Differences(context.WithoutCancel(ctx), page)
	for _, job := range page {
		row := rowOf(job)
		if row.Differs = differences[job.Handle]; len(list.Jobs) < reportsRead && row.Note == "" {
			row.Latest = latest(job.LogDir)
		}
		list.Jobs = append(list.Jobs, row)
	}
	for _, key := range filter.Held {
		scheduler, id, _ := strings.Cut(key, "/")
		if !slices.ContainsFunc(all, func(job *joblist.Job) bool { return job.Handle.ID == id && job.Handle.Scheduler == scheduler }) {
			list.Gone = append(list.Gone, key)
		}
	}
	return list, err
}

func mentions(job *joblist.Job, words []string) bool {
	if len(words) == 0 {
		return true
	}
	text := strings.ToLower(job.Handle.ID + " " + job.Name + " " + noteOf(job))
	return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(text, word) })
}
