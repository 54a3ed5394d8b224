package ranksync

import "github.com/corral-ml/corral/internal/training/reports"

// Progress is how far a rank has got in its attempt. It shows when a rank has gone on without giving a part.
type Progress struct {
	// Collectives counts those that it has entered in its process group, and Barriers its calls of Corral's barrier
	// and broadcast. All ranks go through the same ones, in the same order.
	Collectives int64 `json:",omitempty"`
	Barriers    int64 `json:"Meetings,omitempty"`
	// Steps counts its optimizers' steps, and Stops its calls of should_stop.
	Steps, Stops int64 `json:",omitempty"`
	Rows         reports.Tally
}

// clock is equal on ranks that are between the same two collectives.
func (p Progress) clock() int64 { return p.Collectives + p.Barriers }

// outpaces reports whether a rank has made more should_stop calls or reports than at. Ranks with uneven data differ in
// these anyway, so they count only where there is no process group to go by.
func (p Progress) outpaces(at Progress) bool {
	return at.Collectives == 0 && (at.Stops > 0 && p.Stops > at.Stops || p.Rows.Outnumbers(at.Rows))
}
