package coordinator

import (
	"fmt"
	"slices"

	"github.com/corral-ml/corral/internal/store/journal"
)

// owner names the replicas that share r's notes: its role, or r alone if it restarts alone.
func (r *replica) owner() string {
	if r.role.RestartsAlone() {
		return fmt.Sprintf("%s/%d", r.ID.Role, r.ID.Replica)
	}
	return r.ID.Role
}

func (m *Machine) onSave(r *replica, save Save) {
	r.saved, m.saves.Saved, m.savesChanged = true, true, true
	if save.File != "" {
		m.saves.File = save.File
	}
	if r.role.RestartsAlone() && !m.hasSaved(r) {
		if m.saves.Savers == nil {
			m.saves.Savers = map[string][]int{}
		}
		m.saves.Savers[r.ID.Role] = append(m.saves.Savers[r.ID.Role], r.ID.Replica)
	}
	if save.Key != "" {
		m.saves.AddNote(journal.Note{Owner: r.owner(), Key: save.Key, Text: save.Note})
	}
	m.onResult(save.Digest)
}

// onResult counts an output as progress, unless the job has written exactly the same before.
func (m *Machine) onResult(digest uint32) {
	if digest == 0 || m.saves.AddDigest(digest) {
		m.savedNewWork, m.savesChanged = true, true
	}
}

// hasSaved reports whether r has anything of this job's to resume from.
func (m *Machine) hasSaved(r *replica) bool {
	if r.role.RestartsAlone() {
		return slices.Contains(m.saves.Savers[r.ID.Role], r.ID.Replica)
	}
	return m.saves.Saved
}

// explainRestartArgs says whether r's attempt, which is starting, gets its restart arguments, and why.
func (m *Machine) explainRestartArgs(r *replica) {
	if r.attempt == 0 || len(r.role.RestartArgs) == 0 {
		return
	}
	who, what := "the job", " a checkpoint"
	if r.role.RestartsAlone() {
		who, what = r.owner(), ""
	} else if m.saves.File != "" {
		what = " " + m.saves.File
	}
	text := fmt.Sprintf("attempt %d gets the restart arguments, since %s has saved%s", r.attempt, who, what)
	if !m.hasSaved(r) {
		text = fmt.Sprintf("attempt %d starts without the restart arguments, "+
			"since Corral has not seen %s save a checkpoint", r.attempt, who)
	}
	m.noticeOnce(r, text)
}
