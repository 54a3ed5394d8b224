package spec

import (
	"fmt"

	"github.com/corral-ml/corral/internal/text/suggest"
)

// A HandleError reports text that is not a handle.
type HandleError struct{ Text string }

func (e *HandleError) Error() string {
	return fmt.Sprintf("%q is not a job handle; write scheduler://corral/id, the start of an id, or last", e.Text)
}

// An UnknownJobError reports a name that matches no job.
type UnknownJobError struct{ Name string }

func (e *UnknownJobError) Error() string {
	return fmt.Sprintf("no job matches %q; corral list shows the jobs", e.Name)
}

// An UnknownSchedulerError reports a name that is not among the Known schedulers.
type UnknownSchedulerError struct {
	Name  string
	Known []string
}

func (e *UnknownSchedulerError) Error() string {
	return fmt.Sprintf("unknown scheduler %q; %s", e.Name, suggest.Hint(e.Name, e.Known))
}

// An OptionError reports a run option that is unknown, missing or ill-typed.
type OptionError struct {
	Name    string
	Problem string
}

func (e *OptionError) Error() string { return fmt.Sprintf("run option %q: %s", e.Name, e.Problem) }
