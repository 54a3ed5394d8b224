package ranksync

import "github.com/corral-ml/corral/internal/training/reports"

// Progress is how far a rank has got in its attempt. It shows that a rank has gone on without giving a part.
type Progress struct {
	// Collectives counts those that it has entered in its process group, and Meetings those of Corral's.
	// All ranks go through the same ones, in the same order.
	Collectives, Meetings int64 `json:",omitempty"`
	// Steps counts its optimizers' steps, and Stops its calls of should_stop.
	Steps, Stops int64 `json:",omitempty"`
	Rows         reports.Tally
}

// clock is equal on ranks that are between the same two collectives.
func (p Progress) clock() int64 { return p.Collectives + p.Meetings }

// outpaces reports whether a rank has counted more of something that ranks usually do at one pace. Ranks
// with uneven data do not, so it is only for those that have no process group to go by.
func (p Progress) outpaces(at Progress) bool {
	return at.Collectives == 0 && (at.Stops > 0 && p.Stops > at.Stops || p.Rows.Outnumbers(at.Rows))
}
