// Package local runs jobs on this machine, in place and with no daemon. Each job
// has a keeper process and a folder, from which any later process can carry on.
package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/corral-ml/corral/internal/jobdir"
	"github.com/corral-ml/corral/scheduler"
	"github.com/corral-ml/corral/spec"
)

type local struct{ home string }

// New returns the local scheduler that keeps its state under home, an absolute path.
func New(home string) scheduler.Scheduler { return local{home} }

func (l local) jobs() string { return filepath.Join(l.home, "jobs") }

// find returns the folder of a job that exists.
func (l local) find(id string) (jobdir.Dir, error) {
	dir := jobdir.Dir(filepath.Join(l.jobs(), id))
	_, err := os.Stat(dir.RecordFile())
	if errors.Is(err, fs.ErrNotExist) || id != filepath.Base(id) || !filepath.IsLocal(id) {
		err = &spec.UnknownJobError{Name: id}
	}
	return dir, err
}

func (l local) open(id string) (jobdir.Dir, jobdir.Record, error) {
	dir, err := l.find(id)
	if err != nil {
		return "", jobdir.Record{}, err
	}
	record, err := dir.Record()
	return dir, record, err
}

func (l local) List(context.Context) ([]string, error) {
	entries, err := os.ReadDir(l.jobs())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var ids []string
	submitted := map[string]time.Time{}
	for _, entry := range entries {
		if info, err := os.Stat(jobdir.Dir(filepath.Join(l.jobs(), entry.Name())).RecordFile()); err == nil {
			ids, submitted[entry.Name()] = append(ids, entry.Name()), info.ModTime()
		}
	}
	slices.SortFunc(ids, func(a, b string) int { return cmp.Or(submitted[a].Compare(submitted[b]), cmp.Compare(a, b)) })
	return ids, nil
}

func (l local) Describe(_ context.Context, id string) (scheduler.Job, error) {
	_, record, err := l.open(id)
	return record.Job, err
}

func (l local) Cancel(_ context.Context, id string, force bool) error {
	dir, err := l.find(id)
	if err != nil {
		return err
	}
	return dir.RequestCancel(force)
}

func (l local) Delete(_ context.Context, id string) error {
	dir, err := l.find(id)
	if err != nil {
		return err
	}
	if alive, err := dir.Alive(); err != nil {
		return err
	} else if alive {
		return fmt.Errorf("%s is still running; cancel it first", id)
	}
	// The record goes last, so that an interrupted delete can be repeated.
	if err := os.RemoveAll(dir.Logs()); err != nil {
		return err
	}
	return os.RemoveAll(string(dir))
}
