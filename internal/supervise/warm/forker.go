package warm

import (
	"context"
	"errors"
	"os"
	"slices"

	"github.com/corral-ml/corral/internal/host/process"
	"github.com/corral-ml/corral/internal/store/logs"
)

// A Forker is a template that forks workers one by one, whenever they are wanted.
// It is safe for concurrent use.
type Forker struct{ template *template }

// Heavy returns which packages are worth preloading for code that uses the given ones.
func Heavy(packages []string) []string {
	imports := map[string]bool{}
	for _, name := range packages {
		imports[name] = true
	}
	chosen, _ := choose(source{imports: imports, hasTorch: true}) // none, if there is a reason not to
	return chosen
}

// NewForker has command's interpreter import the modules, and fails if it could
// not then be forked. It takes output over. Ending ctx gives up on the start.
func NewForker(ctx context.Context, reaper *process.Reaper, command process.Command, output *logs.Capture, modules []string, perWorker func(name string) bool) (*Forker, error) {
	null, err := os.Open(os.DevNull)
	if err == nil && !process.CanAdopt {
		err = errors.New("warm starts need Linux")
	}
	defer null.Close()
	if err = errors.Join(err, ctx.Err()); err != nil {
		output.Close()
		return nil, err
	}
	t, err := startTemplate(ctx, reaper, reaper.Start, command, null, output, imports{Modules: modules})
	if err != nil {
		return nil, err
	}
	if err := checkTemplate(t.preloaded, source{}, perWorker); err != nil {
		t.close()
		return nil, err
	}
	return &Forker{template: t}, nil
}

// Fork starts a worker.
func (f *Forker) Fork(worker Worker) (*process.Child, error) {
	children, err := f.template.fork([]request{worker.request()})
	if err != nil {
		f.Close()
		return nil, err
	}
	return children[0], nil
}

// Version returns the interpreter's, as in "3.12".
func (f *Forker) Version() string { return f.template.Version }

// Alive reports whether Fork can still work.
func (f *Forker) Alive() bool { return !f.template.child.Exited() }

// PID returns the template's process id, or 0 for a nil Forker.
func (f *Forker) PID() int {
	if f == nil {
		return 0
	}
	return f.template.child.PID
}

// TooLate reports whether heavy preloads had read the variable that a worker has changed.
func (f *Forker) TooLate(write Write) bool {
	return f != nil && slices.ContainsFunc(heavy, func(name string) bool { return slices.Contains(f.template.Loaded, name) }) &&
		f.template.tooLate(write)
}

// Close ends the template. Its workers go on.
func (f *Forker) Close() { f.template.close() }

// StartCold starts a worker with no template, and no stdin.
func StartCold(reaper *process.Reaper, command process.Command, worker Worker) (*process.Child, error) {
	null, err := os.Open(os.DevNull)
	if err != nil {
		return nil, err
	}
	defer null.Close()
	return reaper.Start(worker.apply(command, null))
}
