package backend

import "github.com/corral-ml/corral/spec"

// A Definition is all that the rest of Corral knows of a back end. Each back end exports one, and package
// registry lists them.
type Definition struct {
	// Name is what -s takes, and what handles start with. Aliases are TorchX's names for the same.
	Name    string
	Aliases []string
	Capabilities
	// IgnoredOptions are TorchX's run options that are accepted with a warning, so that its command lines and
	// configs carry over. Each one's Help says why it has no effect.
	IgnoredOptions spec.RunOptions
	// New returns the back end that keeps its state under home, an absolute path.
	New func(home string) Scheduler
}

// Capabilities are the ways in which back ends differ. Code outside a back end asks these, and never compares
// a scheduler's name.
type Capabilities struct {
	// Local says that jobs run directly on this machine, with the submitter's programs, GPUs and Unix sockets.
	Local bool
	// SharedFolder says that a job sees the submit folder, and that the client sees what the job writes there.
	SharedFolder bool
	// Containers says that every replica runs in an image, and sees no folder of the host's unless it is mounted.
	Containers bool
	// Attached says that a job can be tied to the submitting process, so that it ends when that does.
	Attached bool
}
