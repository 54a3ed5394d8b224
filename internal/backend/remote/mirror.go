package remote

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/corral-ml/corral/internal/host/atomicfile"
	"github.com/corral-ml/corral/internal/store/jobdir"
	"github.com/corral-ml/corral/internal/store/journal"
)

// A mirror copies one incarnation's journal, and the job's saves, from the first replica's folder to the State.
type mirror struct {
	platform    Platform
	dir         jobdir.Dir
	incarnation int
	reader      journal.Reader
	// events and saves are what the State has.
	events []journal.Event
	saves  string
}

// newMirror also gives a replacement for the first replica the saves of its predecessor. A replica that has its own
// copy keeps it, since that is newer.
func newMirror(platform Platform, dir jobdir.Dir, incarnation int, state State) (*mirror, error) {
	m := &mirror{platform: platform, dir: dir, incarnation: incarnation, saves: state[savesKey]}
	m.reader.Path = dir.Journal(incarnation)
	_, err := os.Stat(dir.Saves())
	if err == nil || m.saves == "" {
		return m, nil
	}
	return m, atomicfile.Publish(dir.Saves(), []byte(m.saves))
}

// follow mirrors until running ends, and once more after that.
func (m *mirror) follow(running context.Context) error {
	for {
		last := sleep(running, mirrorPeriod) != nil
		err := m.update(context.WithoutCancel(running))
		if err != nil || last {
			return err
		}
	}
}

func (m *mirror) update(ctx context.Context) error {
	more, err := m.reader.Next()
	if err != nil {
		return err
	}
	// The saves go first, so that whoever finds an ending in the State also finds what was saved before it.
	if err := m.updateSaves(ctx); err != nil {
		return fmt.Errorf("store what the job has saved: %w", err)
	}
	if len(more) == 0 {
		return nil
	}
	m.events = journal.Essentials(append(m.events, more...))
	data, err := journal.Encode(m.events...)
	if err == nil {
		err = m.platform.SetState(ctx, journalKey(m.incarnation), string(data))
	}
	if err != nil {
		return fmt.Errorf("store the job's state: %w", err)
	}
	return nil
}

func (m *mirror) updateSaves(ctx context.Context) error {
	data, err := os.ReadFile(m.dir.Saves())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil || string(data) == m.saves {
		return err
	}
	m.saves = string(data)
	return m.platform.SetState(ctx, savesKey, m.saves)
}
