package jobdir

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/corral-ml/corral/internal/store/journal"
)

// Journal is the journal of one incarnation's coordinator. An incarnation is a run of the job between two requeues,
// counted from 0. Each has a journal of its own, so that an old coordinator cannot write over a new one.
func (d Dir) Journal(incarnation int) string {
	return d.file(fmt.Sprintf("journal.%d.jsonl", incarnation))
}

// KeeperJournal holds what the coordinator cannot know, such as a wait for GPUs or its own death.
func (d Dir) KeeperJournal() string { return d.file("keeper.jsonl") }

// incarnations returns those that have a journal, in order.
func (d Dir) incarnations() (numbers []int) {
	entries, _ := os.ReadDir(string(d)) // a deleted job has none
	for _, entry := range entries {
		rest, isJournal := strings.CutPrefix(entry.Name(), "journal.")
		number, err := strconv.Atoi(strings.TrimSuffix(rest, ".jsonl"))
		if isJournal && err == nil {
			numbers = append(numbers, number)
		}
	}
	slices.Sort(numbers)
	return numbers
}

// LatestIncarnation returns the last incarnation that has a journal, and false if no coordinator has started yet.
func (d Dir) LatestIncarnation() (incarnation int, started bool) {
	all := d.incarnations()
	if len(all) == 0 {
		return 0, false
	}
	return all[len(all)-1], true
}

// IsEnding reports whether the event records how a job or an incarnation ended.
func IsEnding(event journal.Event) bool { return event.Kind == journal.Ended }

// Journals reads all of a job's journals as they grow.
type Journals struct {
	dir     Dir
	readers map[string]*journal.Reader
}

// Journals returns a reader that starts at the job's first event.
func (d Dir) Journals() Journals { return Journals{d, map[string]*journal.Reader{}} }

// Next returns the new events, with the keeper's last. It leaves out the endings of incarnations that another has
// followed, since the job did not end there.
func (j Journals) Next() (all []journal.Event, err error) {
	var paths []string
	for _, incarnation := range j.dir.incarnations() {
		paths = append(paths, j.dir.Journal(incarnation))
	}
	latest := len(paths) - 1
	for i, path := range append(paths, j.dir.KeeperJournal()) {
		if j.readers[path] == nil {
			j.readers[path] = &journal.Reader{Path: path}
		}
		events, err := j.readers[path].Next()
		if err != nil {
			return nil, err
		}
		if i < latest {
			events = slices.DeleteFunc(events, IsEnding)
		}
		all = append(all, events...)
	}
	return all, nil
}

// Events returns all that the job has recorded.
func (d Dir) Events() ([]journal.Event, error) { return d.Journals().Next() }
