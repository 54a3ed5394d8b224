package jobdir

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/corral-ml/corral/internal/host/pycmd"
	"github.com/corral-ml/corral/internal/host/reexec"
	"github.com/corral-ml/corral/internal/store/versions"
	"github.com/corral-ml/corral/internal/store/workspace"
	"github.com/corral-ml/corral/internal/text/units"
	"github.com/corral-ml/corral/scheduler"
	"github.com/corral-ml/corral/spec"
)

// A Store is one scheduler's jobs. It does the part of a backend.Scheduler that
// only reads and writes their folders.
type Store struct {
	// Home is absolute.
	Home, Scheduler string
	// Remote says that its jobs cannot see this machine's files. Probe then copies
	// their journals here.
	Remote bool
	// Probe asks the scheduler about a job.
	Probe func(context.Context, Dir, Record) Presence
	// Tunnel connects to an address as the job's first replica would. If nil, it is dialled from here.
	Tunnel func(ctx context.Context, record Record, address string) (net.Conn, error)
}

func (s Store) jobs() string { return filepath.Join(s.Home, "jobs", s.Scheduler) }

// Dir returns the folder of the job with that id, whether or not it exists.
func (s Store) Dir(id string) Dir { return Dir(filepath.Join(s.jobs(), id)) }

// Create records a job. The caller holds the lock that it returns until it has
// handed the job over, and removes the folder if that fails.
func (s Store) Create(job scheduler.Job, request Request) (record Record, alive *os.File, err error) {
	record = Record{Version: recordVersion, Job: job, Request: request, Supplies: Supplies{CacheDir: filepath.Join(s.Home, "cache")}}
	defer beginSubmit(s.Home)()
	if request.LogDir != "" {
		if err := os.MkdirAll(request.LogDir, 0o777); err != nil {
			return record, nil, fmt.Errorf("make log_dir: %w", err)
		}
	}
	if request.Workspace != nil {
		if record.Snapshot, err = request.Workspace.Store(filepath.Join(s.Home, "workspaces")); err != nil {
			return record, nil, err
		}
	}
	if err = os.MkdirAll(record.CacheDir, 0o700); err == nil {
		record.SDKDir, err = pycmd.InstallSDK(filepath.Join(s.Home, "sdk"))
	}
	if err == nil && len(request.Tasks) > 0 {
		record.Program, err = reexec.Ship(filepath.Join(s.Home, "programs"), request.Arch)
	}
	if record.Submitted = time.Now(); err == nil {
		alive, err = s.Dir(job.Handle.ID).create(&record)
	}
	if err != nil {
		err = fmt.Errorf("record the job: %w; set CORRAL_HOME to a folder that you can write to", err)
	}
	return record, alive, err
}

// find returns the folder of a job that exists.
func (s Store) find(id string) (Dir, error) {
	dir := s.Dir(id)
	_, err := os.Stat(dir.RecordFile())
	if errors.Is(err, fs.ErrNotExist) || id != filepath.Base(id) || !filepath.IsLocal(id) {
		err = &spec.UnknownJobError{Name: id}
	}
	return dir, err
}

// Open returns a job's folder and record.
func (s Store) Open(id string) (Dir, Record, error) {
	dir, err := s.find(id)
	if err != nil {
		return "", Record{}, err
	}
	record, err := dir.Record()
	return dir, record, err
}

// List implements backend.Scheduler.
func (s Store) List(context.Context) (map[string]time.Time, error) {
	entries, err := os.ReadDir(s.jobs())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	submitted := map[string]time.Time{}
	for _, entry := range entries {
		if info, err := os.Stat(s.Dir(entry.Name()).RecordFile()); err == nil {
			submitted[entry.Name()] = info.ModTime()
		}
	}
	return submitted, nil
}

// Describe implements backend.Scheduler.
func (s Store) Describe(_ context.Context, id string) (scheduler.Job, error) {
	_, record, err := s.Open(id)
	return record.Job, err
}

// Cancel implements backend.Scheduler.
func (s Store) Cancel(_ context.Context, id string, force bool) error {
	dir, err := s.find(id)
	if err != nil {
		return err
	}
	return dir.RequestCancel(force)
}

// Delete implements backend.Scheduler.
func (s Store) Delete(ctx context.Context, id string, force bool) error {
	dir, err := s.find(id)
	if err != nil {
		return err
	}
	record, err := dir.Record()
	if versions.IsNewer(err) && !force { // a damaged job can be deleted, but this one may be running
		return err
	}
	record.Handle.ID = id
	if state := s.Probe(ctx, dir, record).State; state == spec.Running || state == spec.Pending {
		return fmt.Errorf("%s has not ended; cancel it first", id)
	}
	if written, err := workspace.Written(dir.Code()); err != nil {
		return err
	} else if len(written) > 0 && !force {
		return fmt.Errorf("the job wrote %s beside its code, such as %s; move what you want to keep, or delete it all with --force",
			units.Count(len(written), "file"), written[0])
	}
	// The record goes last, so that an interrupted delete can be repeated.
	if err := errors.Join(os.RemoveAll(dir.Logs()), os.RemoveAll(dir.Code())); err != nil {
		return err
	}
	return os.RemoveAll(string(dir))
}
