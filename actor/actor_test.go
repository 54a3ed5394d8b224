package actor_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/corral-ml/corral"
	"github.com/corral-ml/corral/actor"
	"github.com/corral-ml/corral/internal/testkit/testhome"
	"github.com/corral-ml/corral/spec"
)

// A Lab has a method for each thing that a test needs done remotely.
type Lab struct {
	kept  Parcel
	notes []int
	meet  chan struct{}
}

type Parcel struct {
	Actors map[string]*actor.Handle
	Refs   []*actor.Ref[string]
}

func (l *Lab) Note(n int, _ []byte)          { l.notes = append(l.notes, n) }
func (l *Lab) Notes() []int                  { return l.notes }
func (l *Lab) Keep(p Parcel)                 { l.kept = p }
func (l *Lab) Kept() Parcel                  { return l.kept }
func (*Lab) Echo(value any) any              { return value }
func (*Lab) PID() int                        { return os.Getpid() }
func (*Lab) Fail(text string) error          { return errors.New(text) }
func (*Lab) Panic()                          { panic("out of range") }
func (*Lab) Channel() chan int               { return nil }
func (*Lab) Print(text string)               { fmt.Println(text) }
func (*Lab) Hold(ctx context.Context) string { <-ctx.Done(); select {} }

func (l *Lab) Meet() {
	select {
	case l.meet <- struct{}{}:
	case <-l.meet:
	}
}

func (*Lab) Scale(a actor.Array[float32], by struct{ Factor float32 }) actor.Array[float32] {
	for i := range a.Data {
		a.Data[i] *= by.Factor
	}
	return a
}

func (*Lab) CrashOnce(mark string) string {
	if os.Mkdir(mark, 0o700) == nil {
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		select {}
	}
	return "again"
}

// Save writes a file, and is slower than an actor's grace.
func (*Lab) Save(path string) error {
	time.Sleep(1500 * time.Millisecond)
	return os.WriteFile(path, nil, 0o600)
}

func (*Lab) Delegate(ctx context.Context, other *actor.Handle, path string) {
	actor.Go[any](ctx, other, "Save", path)
}

func (*Lab) Bounce(ctx context.Context, route []*actor.Handle) (bool, error) {
	if len(route) == 0 {
		return false, nil
	}
	stuck, err := actor.All(ctx, actor.Go[bool](ctx, route[0], "Bounce", route[1:]))
	if errors.Is(err, actor.ErrDeadlock) {
		return true, nil
	}
	return err == nil && stuck[0], err
}

// Linger is slow, while another goroutine waits for a call to this actor.
func (*Lab) Linger(ctx context.Context, self *actor.Handle) error {
	failed := make(chan error, 1)
	go func() {
		_, err := actor.Call[int](ctx, self, "PID")
		failed <- err
	}()
	select {
	case err := <-failed:
		return err
	case <-time.After(time.Second):
		return nil
	}
}

func (*Lab) AskSelf(ctx context.Context, self *actor.Handle) (int, error) {
	return actor.Call[int](ctx, self, "PID")
}

func (*Lab) Spawn(ctx context.Context) (*actor.Handle, error) {
	return actor.PoolOf(ctx).Start(ctx, "Counter", actor.Options{}, 100)
}

func (*Lab) Ask(ctx context.Context, other *actor.Handle, method string, args ...any) (any, error) {
	return actor.Call[any](ctx, other, method, args...)
}

func TestMain(m *testing.M) {
	actor.Register("Lab", func(fail ...string) (*Lab, error) {
		if len(fail) > 0 {
			return nil, errors.New(fail[0])
		}
		return &Lab{meet: make(chan struct{})}, nil
	})
	corral.Init()
	testhome.Main(m, func(dir string) error {
		sdk, _ := filepath.Abs("../python")
		self, _ := os.Executable() // as a Python driver's gateway
		return errors.Join(testhome.FindPyTorch(), os.Setenv("PYTHONPATH", sdk),
			os.Symlink(self, filepath.Join(dir, "corral")), os.Setenv("PATH", os.Getenv("PATH")+":"+dir))
	})
}

type fixture struct {
	*testing.T
	*actor.Pool
	ctx context.Context
}

func connect(t *testing.T, options actor.PoolOptions) fixture {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute) // only turns a hang into a failure
	t.Cleanup(cancel)
	f := fixture{t, must(actor.Connect(ctx, options)), ctx}
	t.Cleanup(func() { f.Shutdown(t.Context()) }) // which has ended by then
	return f
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (f fixture) lab(options actor.Options, args ...any) *actor.Handle {
	return must(f.Start(f.ctx, "Lab", options, args...))
}

func (f fixture) equal(got, want any) {
	f.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		f.Error(diff)
	}
}

func (f fixture) matches(text any, pattern string) {
	f.Helper()
	if !regexp.MustCompile(pattern).MatchString(fmt.Sprint(text)) {
		f.Errorf("no match for %q in %v", pattern, text)
	}
}

func (f fixture) failure(callee *actor.Handle, method string, args ...any) error {
	_, err := actor.Call[int](f.ctx, callee, method, args...)
	return err
}

func (f fixture) awaitExit(pid int) {
	for syscall.Kill(pid, 0) == nil {
		runtime.GC()
		if f.ctx.Err() != nil {
			f.Fatal("the actor goes on")
		}
		time.Sleep(5 * time.Millisecond)
	}
}

func TestCallsKeepTheirOrderOnEveryNode(t *testing.T) {
	f := connect(t, actor.PoolOptions{Nodes: 2})
	for _, lab := range []*actor.Handle{f.lab(actor.Options{}), f.lab(actor.Options{})} {
		var want []int
		for n := range 3000 {
			actor.Go[any](f.ctx, lab, "Note", n, make([]byte, map[int]int{0: 1 << 20}[n%300]))
			want = append(want, n)
		}
		f.equal(must(actor.Call[[]int](f.ctx, lab, "Notes")), want)
	}
}

func TestAFailureIsOnlyItsCalls(t *testing.T) {
	f := connect(t, actor.PoolOptions{})
	lab := f.lab(actor.Options{})
	pid := must(actor.Call[int](f.ctx, lab, "PID"))
	remote, _ := errors.AsType[*actor.RemoteError](f.failure(lab, "Panic"))
	f.matches(remote.Type+" "+remote.Traceback, `(?s)^panic .*\(\*Lab\).Panic`)
	loop := []any{nil}
	loop[0] = loop
	for want, err := range map[string]error{
		"^Lab.Fail: no fuel$":                     f.failure(lab, "Fail", "no fuel"),
		`no such method; did you mean "Notes"`:    f.failure(lab, "Notess"),
		"got 0 arguments":                         f.failure(lab, "Fail"),
		"argument 1: it does not fit string":      f.failure(lab, "Fail", 1),
		"argument 1 of Echo: a func.. cannot be":  f.failure(lab, "Echo", func() {}),
		"its result: a chan int cannot be":        f.failure(lab, "Channel"),
		"the result of Echo: it does not fit int": f.failure(lab, "Echo", "text"),
		"needs the type .Handle":                  f.failure(lab, "Echo", lab),
		"None or nil, and not a string":           f.failure(lab, "Fail", nil),
		"holds itself":                            f.failure(lab, "Echo", loop),
		"only be a whole argument":                f.failure(lab, "Echo", []any{actor.Go[int](f.ctx, lab, "PID")}),
		"cannot have 1 elements": f.failure(lab, "Echo",
			actor.Array[int8]{Shape: []int{2}, Data: []int8{1}}),
		"its constructor: no licence": f.lab(actor.Options{}, "no licence").Ready(f.ctx),
	} {
		f.matches(err, want)
	}
	f.equal(must(actor.Call[int](f.ctx, lab, "PID")), pid)
	_, err := f.Start(f.ctx, "Labb", actor.Options{})
	f.matches(err, `did you mean "Lab"`)
	_, err = f.Start(f.ctx, "Lab", actor.Options{Resources: map[string]float64{"TPU": 1}})
	f.equal(errors.Is(err, actor.ErrNoRoom), true)
}

func TestFutures(t *testing.T) {
	f := connect(t, actor.PoolOptions{})
	slow, quick := f.lab(actor.Options{}), f.lab(actor.Options{})
	held := actor.Go[string](f.ctx, slow, "Hold")
	_, err := actor.All(f.ctx, held, actor.Go[string](f.ctx, quick, "Fail", "first"))
	f.matches(err, "first")
	brief, cancel := context.WithTimeout(f.ctx, time.Millisecond)
	defer cancel()
	_, err = held.Get(brief)
	f.equal(errors.Is(err, context.DeadlineExceeded), true)
	f.equal(must(actor.Call[string](f.ctx, quick, "Echo", actor.Go[string](f.ctx, quick, "Echo", "chained"))),
		"chained")

	dependent := actor.Go[string](f.ctx, quick, "Echo", held)
	f.equal(slow.Kill(f.ctx), nil)
	_, err = dependent.Get(f.ctx)
	died, _ := errors.AsType[*actor.DiedError](err)
	f.equal(died.Reason, actor.ReasonKilled)
}

func TestRestartsAndRetries(t *testing.T) {
	f := connect(t, actor.PoolOptions{Nodes: 2})
	plain, retrying := f.lab(actor.Options{MaxRestarts: 1}), f.lab(actor.Options{MaxRestarts: 1, MaxRetries: 1})
	mark := filepath.Join(t.TempDir(), "crashed")
	died, _ := errors.AsType[*actor.DiedError](f.failure(plain, "CrashOnce", mark))
	f.equal(died.Reason, spec.ReasonSignal)
	f.matches(died, `actor 1 \(Lab\) on \S+ was killed by SIGKILL`)
	f.equal(must(actor.Call[string](f.ctx, plain, "CrashOnce", mark)), "again")
	f.equal(must(actor.Call[string](f.ctx, retrying, "CrashOnce", mark+"2")), "again")
}

func TestHandlesAndReferencesKeepWhatTheyStandFor(t *testing.T) {
	f := connect(t, actor.PoolOptions{Nodes: 2})
	keeper, kept := f.lab(actor.Options{Name: "keeper"}), f.lab(actor.Options{})
	pid, large := must(actor.Call[int](f.ctx, kept, "PID")), string(bytes.Repeat([]byte("x"), 1<<20))
	ref := must(actor.Put(f.ctx, f.Pool, large))
	f.equal(must(actor.Call[string](f.ctx, kept, "Echo", ref)) == large, true)
	stored := actor.Go[any](f.ctx, keeper, "Keep", Parcel{
		map[string]*actor.Handle{"lab": kept}, []*actor.Ref[string]{ref},
	})
	ref.Release()
	kept.Release()
	keeper.Release()
	must(stored.Get(f.ctx))
	f.matches(f.failure(kept, "PID"), "released")

	keeper = must(f.Find(f.ctx, "keeper"))
	parcel := must(actor.Call[Parcel](f.ctx, keeper, "Kept"))
	child := must(actor.Call[*actor.Handle](f.ctx, keeper, "Spawn"))
	f.equal(keeper.Kill(f.ctx), nil)
	f.equal(must(parcel.Refs[0].Get(f.ctx)) == large, true)
	f.equal(must(actor.Call[int](f.ctx, child, "Add", 1)), 101)
	f.equal(must(actor.Call[int](f.ctx, parcel.Actors["lab"], "PID")), pid)
	f.awaitExit(pid) // since nothing refers to its last handle
}

func TestConcurrencyAndReservations(t *testing.T) {
	f := connect(t, actor.PoolOptions{Nodes: 2, CPU: 1})
	one := map[string]float64{"CPU": 1}
	reservation := must(f.Reserve(f.ctx, actor.StrictSpread, one, one))
	lab := f.lab(actor.Options{Bundle: reservation.Bundles[1], Resources: one, MaxConcurrency: 2})
	var callers sync.WaitGroup
	for range 2 {
		callers.Go(func() { must(actor.Call[any](f.ctx, lab, "Meet")) })
	}
	callers.Wait()
	waiting := f.lab(actor.Options{Resources: one})
	reservation.Release()
	f.equal(waiting.Ready(f.ctx), nil)
	f.matches(lab.Ready(f.ctx), "with its reservation")
}

func TestOutputIsLabelledAndCloseEndsAll(t *testing.T) {
	var stdout bytes.Buffer
	f := connect(t, actor.PoolOptions{Stdout: &stdout})
	lab := f.lab(actor.Options{})
	pid := must(actor.Call[int](f.ctx, lab, "PID"))
	must(actor.Call[any](f.ctx, lab, "Print", "hello"))
	f.Close()
	f.equal(stdout.String(), "[Lab 1] hello\n")
	f.equal(errors.Is(syscall.Kill(pid, 0), syscall.ESRCH), true)
	f.matches(f.failure(lab, "PID"), "left the pool")
}

func TestCloseWaitsForCallsAndForThoseThatTheyMake(t *testing.T) {
	f := connect(t, actor.PoolOptions{})
	direct, passed := filepath.Join(t.TempDir(), "direct"), filepath.Join(t.TempDir(), "passed")
	writer, middle := f.lab(actor.Options{}), f.lab(actor.Options{})
	must(actor.Call[int](f.ctx, middle, "PID"))
	actor.Go[any](f.ctx, middle, "Save", direct)
	actor.Go[any](f.ctx, middle, "Delegate", writer, passed)
	middle.Release()
	f.Close()
	must(os.Stat(direct))
	must(os.Stat(passed))
}

func TestADeadlockIsAnError(t *testing.T) {
	f := connect(t, actor.PoolOptions{Nodes: 2})
	one, other, double := f.lab(actor.Options{}), f.lab(actor.Options{}), f.lab(actor.Options{MaxConcurrency: 2})
	f.matches(f.failure(one, "AskSelf", one), `deadlock: actor 1 \(Lab\), in AskSelf, waits for a call to itself`)
	f.equal(must(actor.Call[bool](f.ctx, one, "Bounce", []*actor.Handle{other, one})), true)
	f.equal(must(actor.Call[bool](f.ctx, double, "Bounce", []*actor.Handle{double})), false)
	f.equal(must(actor.Call[bool](f.ctx, double, "Bounce", []*actor.Handle{double, double})), true)
	must(actor.Call[any](f.ctx, one, "Linger", one))
}

func TestAFailureThatNobodyReadsIsLogged(t *testing.T) {
	var logged bytes.Buffer
	log.SetOutput(&logged)
	defer log.SetOutput(os.Stderr)
	f := fixture{t, must(actor.Connect(t.Context(), actor.PoolOptions{})), t.Context()}
	lab := f.lab(actor.Options{})
	ignored := actor.Go[any](f.ctx, lab, "Fail", "ignored")
	f.matches(f.failure(lab, "Fail", "read"), "read")
	f.Close()
	runtime.KeepAlive(ignored)
	f.matches(&logged, `\A.*nobody read this failure: Lab.Fail: ignored\n\z`)
}

func TestGoCallsPython(t *testing.T) {
	testdata, _ := filepath.Abs("testdata")
	f := connect(t, actor.PoolOptions{Env: map[string]string{"PYTHONPATH": testdata}})
	model := must(f.StartPython(f.ctx, "model:Model", actor.Options{}, 2))
	matrix := actor.Array[float64]{Shape: []int{2, 1 << 16}, Data: slices.Repeat([]float64{1, 2}, 1<<16)}
	f.equal(must(actor.Call[actor.Array[float64]](f.ctx, model, "sum_rows", must(actor.Put(f.ctx, f.Pool, matrix)))),
		actor.Array[float64]{Shape: []int{2}, Data: []float64{3 << 16, 3 << 16}})
	values := []any{nil, true, int64(-3), 1.0, math.Inf(-1), "é", []byte{0}, map[string]any{"a": []any{}}}
	f.equal(must(actor.Call[[]any](f.ctx, model, "echo", values)), values)
	f.equal(must(actor.Call[int](f.ctx, model, "add_to", must(f.Start(f.ctx, "Counter", actor.Options{}, 40)))), 42)
	remote, _ := errors.AsType[*actor.RemoteError](f.failure(model, "sum_rows", "text"))
	f.matches(remote.Type+" "+remote.Traceback, `(?s)^AttributeError .*in sum_rows`)
	f.matches(f.failure(model, "a_set"), "result of Model.a_set cannot be serialised: it is a set")
	f.matches(must(f.StartPython(f.ctx, "absent:Model", actor.Options{})).Ready(f.ctx), "No module named 'absent'")
}

func TestPythonCallsGo(t *testing.T) {
	t.Parallel()
	self, _ := os.Executable()
	output, err := exec.CommandContext(t.Context(), "python", "testdata/driver.py", self).CombinedOutput()
	if err != nil {
		t.Errorf("%v: %s", err, output)
	}
}
