package spec

// A Stack is a stack trace that one or more ranks of a role share.
type Stack struct {
	Role  string   `json:"role"`
	Ranks []int    `json:"ranks"`
	Hosts []string `json:"hosts"`
	// Note completes a sentence about the ranks, such as "stopped by a signal".
	Note string `json:"note,omitempty"`
	// Frames are the main thread's frames, innermost first, as in "train.py:41 in step".
	Frames []string `json:"frames,omitempty"`
	// Threads holds the frames of the first rank's other threads, if they were asked for.
	Threads [][]string `json:"threads,omitempty"`
	// Suspect says why these ranks, if the job hangs, are the likely cause.
	Suspect string `json:"suspect,omitempty"`
}
