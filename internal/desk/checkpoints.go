package desk

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/corral-ml/corral/internal/checkpoint"
	"github.com/corral-ml/corral/internal/hub"
	"github.com/corral-ml/corral/internal/reports"
	"github.com/corral-ml/corral/internal/storage"
)

// Storage is a replica's way to its run, across attempts.
type Storage struct {
	Store storage.Store

	mu     sync.Mutex
	shared bool
}

// CheckStorage fails unless the run can be written, and this replica sees what the first one does there.
func (d *Desk) CheckStorage(ctx context.Context) error {
	d.Storage.mu.Lock()
	defer d.Storage.mu.Unlock()
	if d.Storage.shared {
		return nil
	}
	answer, err := d.ask(ctx, d.ranks[0], hub.Call{Claim: true})
	if err == nil {
		err = checkpoint.CheckShared(ctx, d.Storage.Store, answer.Token)
	}
	d.Storage.shared = err == nil
	return err
}

// cache holds downloads, and the copies that background uploads are made from.
func (d *Desk) cache() string { return d.Socket + ".files" }

func (d *Desk) fetch(k *rank) (path string, err error) {
	if err := k.awaitUpload(); err != nil {
		return "", err
	}
	answer, err := d.ask(d.waiting, k, hub.Call{Checkpoint: true})
	name := ""
	if err == nil && answer.Manifest != nil {
		if name, err = answer.Manifest.Name, d.CheckStorage(d.waiting); err == nil {
			d.Storage.mu.Lock() // one download serves the replica
			path, err = checkpoint.Fetch(d.waiting, d.Storage.Store, *answer.Manifest, d.cache())
			d.Storage.mu.Unlock()
		}
	}
	if err != nil {
		return "", fmt.Errorf("cannot get the checkpoint: %w", err)
	}
	if !k.told.Swap(true) {
		k.log.Write(reports.Record{Resumed: &name}.Line())
	}
	return path, nil
}

// awaitUpload waits for the rank's background upload, and returns its failure once.
func (k *rank) awaitUpload() (err error) {
	k.turn.Lock()
	defer k.turn.Unlock()
	err, k.failed = k.failed, nil
	return err
}

// give returns once the rank may change or remove its files.
func (d *Desk) give(k *rank, request Request) error {
	if err := k.awaitUpload(); err != nil {
		return err
	}
	k.turn.Lock()
	upload, err := d.offer(k, request)
	if err == nil && request.Background {
		go func() {
			defer k.turn.Unlock()
			if err := upload(); err != nil {
				k.failed = fmt.Errorf("a checkpoint could not be stored in the background: %w", err)
			}
		}()
		return nil
	}
	defer k.turn.Unlock()
	if err == nil {
		err = upload()
	}
	if err != nil {
		return fmt.Errorf("cannot store the checkpoint: %w", err)
	}
	return nil
}

// offer records the report's row, and returns what remains to be done.
func (d *Desk) offer(k *rank, request Request) (upload func() error, err error) {
	ctx, row := d.uploading, d.row(request.Metrics)
	defer func() { k.log.Write(row.Line()) }()
	if within, _ := filepath.Rel(request.Checkpoint, d.Team.Run); filepath.IsLocal(within) {
		return nil, fmt.Errorf("%s holds the run's own storage; give a folder that has only the checkpoint in it", request.Checkpoint)
	}
	folder, names, err := checkpoint.Survey(request.Checkpoint)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s does not exist; write it before the report", request.Checkpoint)
	} else if err != nil {
		return nil, err
	}
	if err := d.CheckStorage(ctx); err != nil {
		return nil, err
	}
	offer := hub.Offer{Folder: folder, Names: names, Metrics: row.Metrics, Sharded: request.Sharded, Clock: request.Collectives + int(k.meetings.Load())}
	if offer.Sharded == nil && isOwnShard(names, k.Rank) {
		offer.Sharded = new(true)
	}
	answer, err := d.ask(ctx, k, hub.Call{Offer: &offer})
	if err != nil {
		return nil, err
	}
	row.Gave = answer.Name
	k.told.Store(true) // what it asks for from now on is not what it resumed from
	spool := ""
	if request.Background {
		spool = fmt.Sprintf("upload-%d", k.Rank)
		copies := slices.Clone(answer.Copies)
		for i := range copies {
			copies[i].SumOnly = false
		}
		if _, err := checkpoint.Upload(ctx, folder, copies, storage.Scratch{Folder: storage.Folder(d.cache())}, spool); err != nil {
			return nil, fmt.Errorf("copy it for the background, under TMPDIR: %w", err)
		}
		spool = filepath.Join(d.cache(), spool)
		folder = spool
	}
	return func() error {
		defer os.RemoveAll(spool)
		files, err := checkpoint.Upload(ctx, folder, answer.Copies, d.Storage.Store, answer.Name)
		if err == nil {
			_, err = d.ask(ctx, k, hub.Call{Stored: &hub.Stored{Name: answer.Name, Files: files}})
			d.saved.Store(true)
		}
		return err
	}, nil
}

// isOwnShard knows the files of torch.distributed.checkpoint. It lets even a run's first such checkpoint wait for every rank.
func isOwnShard(names []string, rank int) bool {
	shards := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return filepath.Ext(name) != ".distcp" })
	return len(shards) > 0 && !slices.ContainsFunc(shards, func(name string) bool { return !strings.HasPrefix(filepath.Base(name), fmt.Sprintf("__%d_", rank)) })
}
