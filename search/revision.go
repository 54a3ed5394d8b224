package search

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/corral-ml/corral/internal/search/stopper"
	"github.com/corral-ml/corral/internal/text/units"
	"github.com/corral-ml/corral/internal/training/provenance"
)

// A revision is what the objective was from some point on. Scores are compared only within one Number.
type revision struct {
	Number int `json:"number"`
	// Parts are the function and what it uses, or the command. Files are the code that trials read anew.
	Parts map[string]provenance.Part `json:"parts,omitempty"`
	Files map[string]provenance.Part `json:"files,omitempty"`
	// Live means that Parts were taken from a function at the same time as Files, and so cover all that the function
	// uses of those files.
	Live bool `json:"live,omitempty"`
	// Keep moves all earlier scores into this revision.
	Keep bool `json:"keep,omitempty"`
}

// revision describes the objective as it is now. given means that a program has just passed it, and that it is not the
// stored one.
func (s *setup) revision(given bool) revision {
	r := revision{Parts: map[string]provenance.Part{}}
	// A changed credential is not a changed objective.
	stored, _ := record{Options: Options{Config: s.Config}}.withhold()
	switch work := s.Objective.work; {
	case work.Python != nil || work.Parts != nil:
		r.Parts, r.Files, r.Live = work.Parts, provenance.Files(s.Dir, work.Sources), given
	case work.Table != nil:
		r.Files = provenance.Files(s.Dir, []string{work.Table.Path})
		r.Parts["the table's columns"] = provenance.Text(fmt.Sprint(work.Table.Params, work.Table.Where))
	case work.Function != "":
		r.Parts["the function's name"] = provenance.Text(work.Function)
	case work.IsCommand():
		words := slices.Concat(work.Command, []string{work.Shell})
		r.Files = provenance.Files(s.Dir, provenance.Sources(s.Dir, words))
		masked := stored.Objective.work
		r.Parts["the command"] = provenance.Text(fmt.Sprintf("%q %q %q", masked.Command, masked.Shell, work.Ranks))
	}
	if len(r.Parts) > 0 && len(stored.Env) > 0 {
		r.Parts = maps.Clone(r.Parts)
		r.Parts["env"] = provenance.Text(fmt.Sprint(stored.Env))
	}
	return r
}

// changesFrom names what differs. A revision with no Parts, which an earlier release stored, counts as unchanged.
func (r revision) changesFrom(before revision) (changes []string) {
	if len(before.Parts) > 0 && len(r.Parts) > 0 {
		changes = provenance.Differences(before.Parts, r.Parts)
	}
	if r.Live && before.Live || len(before.Parts) == 0 {
		return changes
	}
	return append(changes, provenance.Differences(before.Files, r.Files)...)
}

func (h *history) revise(r revision) {
	h.revisions, h.invalidations, h.outdated = append(h.revisions, r), h.invalidations+1, 0
	for _, m := range h.models {
		if r.Keep {
			m.revision = r.Number
		}
		h.markOutdated(m)
	}
}

// revision returns the latest revision, or the zero value if none has been recorded.
func (h *history) revision() (latest revision) {
	if len(h.revisions) > 0 {
		latest = h.revisions[len(h.revisions)-1]
	}
	return latest
}

// isOld reports whether a model has run, or is running, under another revision.
func (h *history) isOld(m *Model) bool { return m.State != Queued && m.revision != h.revision().Number }

// markOutdated sets Outdated on a model that has ended under another revision.
func (h *history) markOutdated(m *Model) {
	m.Outdated = m.State.Ended() && h.isOld(m)
	if m.Outdated {
		h.outdated++
	}
}

// revise records the objective's revision, and tells the user if it has changed. The caller holds the lock.
func (c *controller) revise(now revision) {
	last := c.history.revision()
	changes := now.changesFrom(last)
	now.Number = last.Number
	isSame := len(c.revisions) > 0 && maps.Equal(now.Files, last.Files) && maps.Equal(now.Parts, last.Parts)
	if len(changes) > 0 {
		now.Number = c.numberOf(now)
	} else if isSame && !now.Keep {
		return
	}
	what := "the objective has changed: " + provenance.Brief(changes)
	if len(changes) > 0 && !now.Keep && c.idle() && c.exhausted() {
		c.status.Say("warning: " + what + "; the scores are still those of before, since the budget is used up")
		return
	}
	c.record(event{Objective: &now})
	if c.stopper != nil {
		c.stopper, _ = stopper.New(c.EarlyStopping) // it has been made before
		c.loadStopper()
	}
	if len(changes) > 0 && c.outdated > 0 {
		c.status.Say(fmt.Sprintf("warning: %s. That leaves %s from before out of the ranking; "+
			"if the scores still hold, resume with keep_scores",
			what, units.Count(c.outdated, "trial")))
	} else if len(changes) > 0 {
		c.status.Say(what)
	}
}

// numberOf returns the number of an equal revision, as after an edit has been undone, or else a new number.
func (h *history) numberOf(now revision) int {
	for _, earlier := range slices.Backward(h.revisions) {
		if len(earlier.Parts) > 0 && len(now.changesFrom(earlier)) == 0 {
			return earlier.Number
		}
	}
	highest := slices.MaxFunc(h.revisions, func(a, b revision) int { return cmp.Compare(a.Number, b.Number) })
	return highest.Number + 1
}
