package rankapi

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/corral-ml/corral/internal/store/storage"
	"github.com/corral-ml/corral/internal/training/checkpoint"
	"github.com/corral-ml/corral/internal/training/ranksync"
)

// A transfer takes a rank's part to the storage, once the hub has named its checkpoint.
type transfer struct {
	*Server
	rank   *rank
	name   string
	from   string
	copies []checkpoint.Copy
	// spooled is the folder that spool has made, if any.
	spooled string
}

// spool copies the files to this node's temporary folder, so that the rank may go on.
func (t *transfer) spool() error {
	cache, err := t.cache()
	if err != nil {
		return err
	}
	copies := slices.Clone(t.copies)
	for i := range copies {
		copies[i].SumOnly = false
	}
	into := fmt.Sprint("upload-", t.rank.Rank)
	t.spooled = filepath.Join(cache, into)
	_, err = checkpoint.Upload(t.uploading, t.from, copies, storage.Scratch{Folder: storage.Folder(cache)}, into)
	t.from = t.spooled
	return err
}

func (t *transfer) upload() error {
	defer os.RemoveAll(t.spooled)
	sums, err := checkpoint.Upload(t.uploading, t.from, t.copies, t.Storage.Store, t.name)
	if err != nil {
		return t.abandon(err)
	}
	answer, err := t.tell(ranksync.Stored{Files: sums})
	if err != nil || answer.Copies == nil {
		return err
	}
	own, err := checkpoint.Upload(t.uploading, t.from, answer.Copies, t.Storage.Store, t.ownFolder())
	if err == nil && slices.ContainsFunc(own, func(sum checkpoint.Sum) bool { return !slices.Contains(sums, sum) }) {
		err = errors.New("a file changed while it was being stored; finish writing it before the report")
	}
	if err != nil {
		return t.abandon(err)
	}
	_, err = t.tell(ranksync.Stored{})
	return err
}

func (t *transfer) ownFolder() string { return checkpoint.RankFolder(t.name, t.rank.Rank) }

func (t *transfer) tell(stored ranksync.Stored) (ranksync.Answer, error) {
	stored.Name = t.name
	return t.ask(t.uploading, t.rank, ranksync.Call{Stored: &stored})
}

// abandon frees the room that the part has taken, and returns why. The hub removes the rest of the checkpoint, but
// only when no other rank is writing to it.
func (t *transfer) abandon(why error) error {
	_ = os.RemoveAll(t.spooled)
	for _, c := range t.copies {
		if !c.SumOnly {
			_ = t.Storage.Store.Remove(t.uploading, path.Join(t.name, c.Name))
		}
	}
	_ = t.Storage.Store.Remove(t.uploading, t.ownFolder())
	_, _ = t.tell(ranksync.Stored{Failed: true})
	return why
}
