package slurm

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/corral-ml/corral/internal/backend"
	"github.com/corral-ml/corral/internal/host/atomicfile"
	"github.com/corral-ml/corral/internal/store/jobdir"
	"github.com/corral-ml/corral/internal/store/journal"
	"github.com/corral-ml/corral/internal/store/versions"
	"github.com/corral-ml/corral/spec"
)

// A receipt keeps what Slurm has said of a job, since Slurm soon forgets a job that has ended.
type receipt struct {
	Version int       `json:"v"`
	ID      string    `json:"id"`
	At      time.Time `json:"at"`
	// Final is the job's last state, once it has ended.
	Final string `json:"final,omitempty"`
}

func receiptFile(dir jobdir.Dir) string { return filepath.Join(string(dir), "slurm.json") }

const receiptVersion = 1

func (r receipt) write(dir jobdir.Dir) error {
	r.Version = receiptVersion
	return atomicfile.WriteJSON(receiptFile(dir), r)
}

func (q *queue) probe(ctx context.Context, dir jobdir.Dir, name string) backend.Presence {
	if presence, submitting := backend.Submitting(dir); submitting {
		return presence
	}
	known := receipt{At: time.Now()} // stands if the submitter died before writing a receipt
	data, _ := os.ReadFile(receiptFile(dir))
	err := versions.Decode(receiptFile(dir), data, receiptVersion, &known)
	if versions.IsNewer(err) {
		return backend.Presence{State: spec.Unknown, Message: err.Error()}
	}
	if known.Final != "" {
		return ended(known)
	}
	entries, err := q.lookUp(ctx, name, known.At, journalSize(dir))
	if err != nil {
		message := fmt.Sprintf("cannot reach Slurm, which does not end the job: %v", err)
		return backend.Presence{State: spec.Unknown, Message: message}
	}
	for _, e := range entries {
		if _, final := endings[e.state]; !final {
			return unfinished(dir, e)
		}
		if known.Final == "" || endings[e.state].overrules {
			known.Final = e.state
		}
	}
	if known.Final == "" {
		known.Final = accountedState(ctx, known.ID, name)
	}
	_ = known.write(dir) // if this fails, the next probe asks again
	return ended(known)
}

// journalSize returns the size of the job's latest journal, which changes when the job does.
func journalSize(dir jobdir.Dir) int64 {
	latest, _ := dir.LatestIncarnation()
	info, err := os.Stat(dir.Journal(latest))
	if err != nil {
		return 0
	}
	return info.Size()
}

// unfinished describes a job that has not ended. A state that a later release of Slurm adds counts as pending.
func unfinished(dir jobdir.Dir, e entry) backend.Presence {
	_, started := dir.LatestIncarnation()
	if e.state == "RUNNING" && started || e.state == "COMPLETING" {
		return backend.Presence{State: spec.Running}
	}
	// No keeper is there to see a request to cancel, whether the job is new, requeued or in its set-up lines.
	cancelled, _ := dir.CancelRequested()
	id, _, _ := strings.Cut(e.id, "+")
	message := fmt.Sprintf("Slurm job %s is %s", id, strings.ToLower(e.state))
	if e.state == "RUNNING" {
		message = fmt.Sprintf("Slurm job %s has its nodes, and is starting", id)
	} else if e.reason != "" && e.reason != "None" {
		message += fmt.Sprintf(" (%s)", e.reason)
	}
	if meaning := reasons[e.reason]; meaning != "" {
		message += ": " + meaning
	}
	return backend.Presence{
		State: spec.Pending, Message: message, Suspended: e.state == "SUSPENDED", Leftovers: cancelled,
	}
}

// accountedState returns the last state of a job that has left the queue. Many sites keep none.
func accountedState(ctx context.Context, id, name string) string {
	rows, _ := query(ctx, "sacct", "--noheader", "--parsable2", "--allocations", "--jobs="+cmp.Or(id, "0"),
		"--format=JobName,State")
	for _, row := range rows {
		state, _, _ := strings.Cut(row[len(row)-1], " ") // as in "CANCELLED by 0"
		if _, final := endings[state]; final && row[0] == name {
			return state
		}
	}
	return forgotten
}

// reasons explains why a job is pending.
var reasons = map[string]string{
	"Resources":                "it is next, once enough nodes are free",
	"Priority":                 "other jobs are ahead of it",
	"Dependency":               "it waits for another job",
	"DependencyNeverSatisfied": "the job that it waits for did not end as required, so cancel it",
	"BeginTime":                "its start time has not come, as after a requeue",
	"JobHeldUser":              "it is held until scontrol release",
	"JobHeldAdmin":             "an administrator holds it",
	"PartitionConfig":          "it does not fit the partition, so cancel it and ask for less",
	"PartitionNodeLimit":       "it asks for more nodes than the partition allows",
	"PartitionTimeLimit":       "it asks for more time than the partition allows, so cancel it and lower -cfg time",
}

// forgotten stands for the final state of a job that neither squeue nor sacct knows.
const forgotten = "FORGOTTEN"

// endings holds Slurm's final states. Where Slurm itself ended the job, that overrules the job's own account.
var endings = map[string]struct {
	overrules   bool
	reason      spec.Reason
	code        int
	description string
}{
	"COMPLETED": {false, spec.ReasonNodeLost, 1, "ended, but recorded no ending; is its disk full?"},
	"FAILED": {
		false, spec.ReasonStart, 1, "failed before its replicas could report, as in its set-up lines or image; " +
			"if it left no output, check that its nodes share CORRAL_HOME",
	},
	forgotten:       {false, spec.ReasonNodeLost, 1, "is gone, and neither it nor Slurm has kept an ending"},
	"OUT_OF_MEMORY": {false, spec.ReasonOOM, 137, "ran out of memory; raise --memMB"},
	"CANCELLED":     {true, "", 0, "was cancelled"},
	"TIMEOUT":       {true, spec.ReasonTimeout, 124, "reached its time limit; raise -cfg time"},
	"DEADLINE":      {true, spec.ReasonTimeout, 124, "reached its deadline"},
	"PREEMPTED":     {true, spec.ReasonPreempted, 143, "was pre-empted, and not requeued"},
	"NODE_FAIL":     {true, spec.ReasonNodeLost, 1, "lost a node, and was not requeued"},
	"BOOT_FAIL":     {true, spec.ReasonNodeLost, 1, "was given a node that failed to boot"},
}

func ended(known receipt) backend.Presence {
	ending := endings[known.Final]
	event := &journal.Event{State: spec.Cancelled}
	if known.Final != "CANCELLED" {
		event = &journal.Event{State: spec.Failed, Failure: &spec.Failure{
			Reason: ending.reason, ExitCode: ending.code,
			Message: fmt.Sprintf("Slurm job %s %s", known.ID, ending.description),
		}}
	}
	return backend.Presence{Ending: event, Overrules: ending.overrules}
}
