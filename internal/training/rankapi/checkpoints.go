package rankapi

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
	"syscall"

	"github.com/corral-ml/corral/internal/host/home"
	"github.com/corral-ml/corral/internal/store/storage"
	"github.com/corral-ml/corral/internal/training/checkpoint"
	"github.com/corral-ml/corral/internal/training/ranksync"
	"github.com/corral-ml/corral/internal/training/reports"
)

// Storage is a replica's way to its run, across attempts.
type Storage struct {
	Store storage.Store

	mu     sync.Mutex
	shared bool
}

// CheckStorage fails unless the run can be written, and this replica sees what the first one does there.
func (s *Server) CheckStorage(ctx context.Context) error {
	s.Storage.mu.Lock()
	defer s.Storage.mu.Unlock()
	if s.Storage.shared {
		return nil
	}
	answer, err := s.ask(ctx, s.ranks[0], ranksync.Call{Claim: true})
	if err == nil {
		err = checkpoint.CheckShared(ctx, s.Storage.Store, answer.Token)
	}
	s.Storage.shared = err == nil
	return err
}

const cacheSuffix = ".files"

// cache returns the folder for downloads, and for the copies that background uploads are made from.
func (s *Server) cache() (string, error) { return home.Scratch(s.Socket + cacheSuffix) }

func (s *Server) fetch(k *rank) (path string, err error) {
	if err := k.awaitUpload(); err != nil {
		return "", err
	}
	answer, err := s.ask(s.waiting, k, ranksync.Call{Checkpoint: true})
	name := ""
	if err == nil && answer.Manifest != nil {
		name = answer.Manifest.Name
		path, err = s.download(k, *answer.Manifest)
	}
	if err != nil {
		return "", fmt.Errorf("cannot get the checkpoint: %w", err)
	}
	if !k.told.Swap(true) {
		k.log.Write(reports.Record{Resumed: &name}.Line())
	}
	return path, nil
}

func (s *Server) download(k *rank, m checkpoint.Manifest) (string, error) {
	if err := s.CheckStorage(s.waiting); err != nil {
		return "", err
	}
	s.Storage.mu.Lock() // one download serves the replica
	defer s.Storage.mu.Unlock()
	return checkpoint.FetchFor(s.waiting, s.Storage.Store, m, s.cache, k.Rank)
}

// awaitUpload waits for the rank's background upload, and returns its failure once.
func (k *rank) awaitUpload() (err error) {
	k.turn.Lock()
	defer k.turn.Unlock()
	err, k.failed = k.failed, nil
	return err
}

// give returns once the rank may change or remove its files.
func (s *Server) give(k *rank, request Request) error {
	row := s.row(request.Metrics)
	request.Metrics = row.Metrics
	if err := k.awaitUpload(); err != nil {
		s.refuse(k, request)
		return err
	}
	k.turn.Lock()
	upload, err := s.offer(k, request, &row)
	k.log.Write(row.Line())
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

// offerOf counts a report's row, and says where the rank has got to.
func (s *Server) offerOf(k *rank, request Request) ranksync.Offer {
	k.progress.noteRow(request.Metrics)
	k.progress.note(func(p *ranksync.Progress) { p.Meetings = k.progress.met })
	at := s.progressOf(k)[0]
	return ranksync.Offer{Metrics: request.Metrics, Sharded: request.Sharded, At: at, Detached: request.Detached}
}

// refuse tells the hub of a part that will not come, so that the rank's next one is not taken for it.
func (s *Server) refuse(k *rank, request Request) {
	offer := s.offerOf(k, request)
	offer.Refused = true
	_, _ = s.ask(s.uploading, k, ranksync.Call{Offer: &offer}) // without a hub nothing is committed anyway
}

func (s *Server) survey(given string) (folder string, names []string, inode uint64, err error) {
	if within, _ := filepath.Rel(given, s.Group.Run); filepath.IsLocal(within) {
		const hint = "give a folder that has only the checkpoint in it"
		return "", nil, 0, fmt.Errorf("%s holds the run's own storage; %s", given, hint)
	}
	folder, names, err = checkpoint.Survey(given)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil, 0, fmt.Errorf("%s does not exist; write it before the report", given)
	} else if err != nil {
		return "", nil, 0, err
	}
	info, err := os.Stat(folder)
	if err != nil {
		return "", nil, 0, err
	}
	return folder, names, info.Sys().(*syscall.Stat_t).Ino, s.CheckStorage(s.uploading)
}

// offer puts the checkpoint's name in the report's row, and returns what remains to be done.
func (s *Server) offer(k *rank, request Request, row *reports.Record) (upload func() error, err error) {
	folder, names, inode, err := s.survey(request.Checkpoint)
	if err != nil {
		s.refuse(k, request)
		return nil, err
	}
	offer := s.offerOf(k, request)
	offer.Folder, offer.Names, offer.Inode = folder, names, inode
	if offer.Sharded == nil && isOwnShard(names, k.Rank) {
		offer.Sharded = new(true)
	}
	answer, err := s.ask(s.uploading, k, ranksync.Call{Offer: &offer})
	if err != nil {
		return nil, err
	}
	row.Gave = answer.Name
	k.told.Store(true) // what it asks for from now on is not what it resumed from
	t := &transfer{Server: s, rank: k, name: answer.Name, from: folder, copies: answer.Copies}
	if request.Background {
		if err := t.spool(); err != nil {
			return nil, t.abandon(fmt.Errorf("copy it for the background, under TMPDIR: %w", err))
		}
	}
	return t.upload, nil
}

// isOwnShard knows the files of torch.distributed.checkpoint. It lets even a run's first such checkpoint wait for every rank.
func isOwnShard(names []string, rank int) bool {
	shards := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return filepath.Ext(name) != ".distcp" })
	return len(shards) > 0 && !slices.ContainsFunc(shards, func(name string) bool { return !strings.HasPrefix(filepath.Base(name), fmt.Sprintf("__%d_", rank)) })
}
