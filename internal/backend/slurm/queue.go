package slurm

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/corral-ml/corral/internal/backend"
	"github.com/corral-ml/corral/internal/host/atomicfile"
	"github.com/corral-ml/corral/internal/store/jobdir"
	"github.com/corral-ml/corral/internal/store/journal"
	"github.com/corral-ml/corral/internal/store/versions"
	"github.com/corral-ml/corral/spec"
)

// Slurm is asked again after a quarter of the time for which nothing has changed,
// within these bounds. A job's own journal says when it is worth asking sooner.
const (
	shortestPause = 100 * time.Millisecond
	longestPause  = 30 * time.Second
)

// A receipt is what Slurm has said of a job, kept because it forgets.
type receipt struct {
	Version int       `json:"v"`
	ID      string    `json:"id"`
	At      time.Time `json:"at"`
	// Final is its last state, once it has ended.
	Final string `json:"final,omitempty"`
}

func receiptFile(dir jobdir.Dir) string { return filepath.Join(string(dir), "slurm.json") }

const receiptVersion = 1

func (r receipt) write(dir jobdir.Dir) error {
	r.Version = receiptVersion
	return atomicfile.WriteJSON(receiptFile(dir), r)
}

// An entry is a job, or one group of it, in squeue.
type entry struct{ id, state, reason string }

// A queue is all of the user's jobs, from one squeue however many are watched.
// Jobs are known by name, which is ours, since Slurm's ids are reused.
type queue struct {
	mu                       sync.Mutex
	asked, answered, changed time.Time
	byName                   map[string][]entry
	err                      error
	activity                 map[string]int64 // by job, the size of its latest journal
}

func (q *queue) forget() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.answered, q.changed = time.Time{}, time.Now()
}

// lookUp returns a job's entries from a listing that was begun after since.
func (q *queue) lookUp(ctx context.Context, name string, since time.Time, activity int64) ([]entry, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	now := time.Now()
	if before, watched := q.activity[name]; q.changed.IsZero() || watched && before != activity {
		q.changed = now
	}
	if q.activity == nil {
		q.activity = map[string]int64{}
	}
	q.activity[name] = activity
	pause := min(max(now.Sub(q.changed)/4, shortestPause), longestPause)
	// The pause runs from the answer, or a slow Slurm would be asked once for each job.
	if now.Sub(q.answered) < pause && (q.asked.After(since) || q.err != nil || len(q.byName[name]) > 0) {
		return q.byName[name], q.err
	}
	rows, err := ask(ctx, "squeue", "--all", "--noheader", "--states=all", "--user="+strconv.Itoa(os.Getuid()), "--format=%i|%T|%j|%r")
	before := q.byName[name]
	q.asked, q.answered, q.byName, q.err = now, time.Now(), entriesByName(rows), err
	if !slices.Equal(before, q.byName[name]) {
		q.changed = now
	}
	return q.byName[name], err
}

func rowsOf(output string) (rows [][]string) {
	for line := range strings.Lines(output) {
		rows = append(rows, strings.Split(strings.TrimSpace(line), "|"))
	}
	return rows
}

func entriesByName(rows [][]string) map[string][]entry {
	byName := map[string][]entry{}
	for _, row := range rows {
		if len(row) >= 4 {
			byName[row[2]] = append(byName[row[2]], entry{row[0], row[1], strings.Join(row[3:], "|")})
		}
	}
	return byName
}

func (q *queue) probe(ctx context.Context, dir jobdir.Dir, name string) backend.Presence {
	if presence, submitting := backend.Submitting(dir); submitting {
		return presence
	}
	known := receipt{At: time.Now()} // if its submitter died before writing one
	data, _ := os.ReadFile(receiptFile(dir))
	if err := versions.Decode(receiptFile(dir), data, receiptVersion, &known); versions.IsNewer(err) {
		return backend.Presence{State: spec.Unknown, Message: err.Error()}
	}
	if known.Final != "" {
		return ended(known)
	}
	entries, err := q.lookUp(ctx, name, known.At, activityOf(dir))
	if err != nil {
		return backend.Presence{State: spec.Unknown, Message: fmt.Sprintf("cannot reach Slurm, which does not end the job: %v", err)}
	}
	for _, e := range entries {
		if _, final := endings[e.state]; !final {
			return living(dir, e)
		}
		if known.Final == "" || endings[e.state].overrules {
			known.Final = e.state
		}
	}
	if known.Final == "" {
		known.Final = fromAccounting(ctx, known.ID, name)
	}
	_ = known.write(dir) // or the next look asks again
	return ended(known)
}

// activityOf returns the size of the job's latest journal, which changes when the job does.
func activityOf(dir jobdir.Dir) int64 {
	latest, _ := dir.LatestIncarnation()
	info, err := os.Stat(dir.Journal(latest))
	if err != nil {
		return 0
	}
	return info.Size()
}

// living describes a job that has not ended. A state that a later release of Slurm adds counts as pending.
func living(dir jobdir.Dir, e entry) backend.Presence {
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
	return backend.Presence{State: spec.Pending, Message: message, Suspended: e.state == "SUSPENDED", Leftovers: cancelled}
}

// fromAccounting returns the last state of a job that has left the queue. Many sites keep none.
func fromAccounting(ctx context.Context, id, name string) string {
	rows, _ := ask(ctx, "sacct", "--noheader", "--parsable2", "--allocations", "--jobs="+cmp.Or(id, "0"), "--format=JobName,State")
	for _, row := range rows {
		if state, _, _ := strings.Cut(row[len(row)-1], " "); row[0] == name && endings[state].says != "" { // "CANCELLED by 0"
			return state
		}
	}
	return forgotten
}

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

const forgotten = "FORGOTTEN"

// endings holds Slurm's final states. Those in which Slurm ended the job overrule its own account.
var endings = map[string]struct {
	overrules bool
	reason    spec.Reason
	code      int
	says      string
}{
	"COMPLETED":     {false, spec.ReasonNodeLost, 1, "ended, but recorded no ending; is its disk full?"},
	"FAILED":        {false, spec.ReasonStart, 1, "failed before its replicas could report, as in its set-up lines or image; if it left no output, check that its nodes share CORRAL_HOME"},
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
			Reason: ending.reason, ExitCode: ending.code, Message: fmt.Sprintf("Slurm job %s %s", known.ID, ending.says),
		}}
	}
	return backend.Presence{Ending: event, Overrules: ending.overrules}
}
