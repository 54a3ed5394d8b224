package supervise

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/corral-ml/corral/internal/host/process"
	"github.com/corral-ml/corral/internal/store/logs"
	"github.com/corral-ml/corral/internal/supervise/warm"
	"github.com/corral-ml/corral/spec"
)

// hogVariable makes the test binary use that many MiB until it is killed.
const hogVariable = "HOG_MB"

// A process has one reaper, and it sees all descendants, so these tests cannot run in parallel.
var reaper *process.Reaper

func TestMain(m *testing.M) {
	if size, err := strconv.Atoi(os.Getenv(hogVariable)); err == nil {
		// The race detector would multiply memory from Go's heap.
		const flags = syscall.MAP_PRIVATE | syscall.MAP_ANONYMOUS | syscall.MAP_POPULATE
		_, err := syscall.Mmap(-1, 0, size<<20, syscall.PROT_READ|syscall.PROT_WRITE, flags)
		fmt.Println("ready", err)
		time.Sleep(time.Hour)
	}
	var err error
	reaper, err = process.NewReaper()
	if err != nil {
		log.Fatal(err)
	}
	m.Run()
}

type fixture struct {
	*Supervisor
	t       *testing.T
	dir     string
	hurry   func()
	notices []string
}

func newFixture(t *testing.T) *fixture {
	recorder, err := logs.NewRecorder(t.TempDir(), "role", 0, logs.NewSecrets(nil), func(err error) { t.Error(err) })
	if err != nil {
		t.Fatal(err)
	}
	hurried, hurry := context.WithCancel(context.Background())
	f := &fixture{t: t, dir: t.TempDir(), hurry: hurry}
	f.Supervisor = &Supervisor{
		Reaper: reaper, Recorder: recorder, Hurry: hurried,
		IsPython: func(int) bool { return false },
		Notify:   func(text string) { f.notices = append(f.notices, text) },
	}
	t.Cleanup(func() {
		hurry()
		reaper.Kill(process.All)
	})
	return f
}

func (f *fixture) shell(script string) Launch {
	return Launch{Command: process.Command{
		Path: "/bin/sh", Argv: []string{"sh", "-c", script, "sh"}, Env: os.Environ(), Dir: f.dir,
	}}
}

func (f *fixture) start(launch Launch, worker Worker) *Process {
	f.t.Helper()
	p, err := f.StartOne(launch, worker)
	if err != nil {
		f.t.Fatal(err)
	}
	f.t.Cleanup(p.Close)
	return p
}

// startReady returns once the script has printed something.
func (f *fixture) startReady(script string, worker Worker) *Process {
	f.t.Helper()
	printed := make(firstWrite, 1)
	worker.BeforeStart = func(output *logs.Capture) { output.Tap("", printed, printed) }
	p := f.start(f.shell(script), worker)
	<-printed
	return p
}

type firstWrite chan struct{}

func (w firstWrite) Write(data []byte) (int, error) {
	select {
	case w <- struct{}{}:
	default:
	}
	return len(data), nil
}

func stdout(p *Process) string { return strings.Join(p.FinalAccount().Stdout.Lines, "|") }

func TestEachWorkerGetsItsOwnEnvironmentArgumentsAndLog(t *testing.T) {
	f := newFixture(t)
	processes, err := f.Start(f.shell(`echo "$WHO $1"; cat`),
		Worker{Rank: 0, Env: process.Env{"WHO": "a"}, Args: []string{"x"}},
		Worker{Rank: 1, Env: process.Env{"WHO": "b"}})
	if err != nil {
		t.Fatal(err)
	}
	defer closeAll(processes)
	if a, b := stdout(processes[0]), stdout(processes[1]); a != "a x" || strings.TrimSpace(b) != "b" {
		t.Errorf("got %q and %q", a, b)
	}
}

func TestAProgramThatCannotStartLeavesNoProcess(t *testing.T) {
	f := newFixture(t)
	processes, err := f.Start(Launch{Command: process.Command{Path: "/no/such/program"}}, Worker{}, Worker{Rank: 1})
	if !errors.Is(err, os.ErrNotExist) || len(processes) != 0 || len(f.processes) != 0 {
		t.Errorf("got %v and %v", processes, err)
	}
}

func TestAnExitBecomesACause(t *testing.T) {
	f := newFixture(t)
	const traceback = `printf 'Traceback:\n  File "a.py", line 3, in f\nKeyError: 1\n' >&2; exit 1`
	for rank, c := range []struct {
		script, message, exception string
		reason                     spec.Reason
	}{
		{"exit 3", "exited with code 3", "", spec.ReasonError},
		{"kill -SEGV $$", "was killed by SIGSEGV", "", spec.ReasonSignal},
		{traceback, "raised KeyError: 1", "KeyError", spec.ReasonError},
	} {
		failure := f.start(f.shell(c.script), Worker{Rank: rank}).FinalAccount().Evidence().Failure
		if failure.Message != c.message || failure.Exception != c.exception || failure.Reason != c.reason {
			t.Errorf("%s: got %#v", c.script, failure)
		}
	}
}

func TestKillingATreeFindsItsDaemonsAndSparesOthers(t *testing.T) {
	f := newFixture(t)
	// The daemon leaves its session, and says so only once it has lost its parent.
	const script = `mkfifo $ID; (setsid sh -c 'read _ <$ID; echo ready; exec sleep 999' &); echo >$ID; exec sleep 999`
	var trees []*Group
	for id := range 4 {
		worker := Worker{Rank: id, Env: process.Env{"ID": strconv.Itoa(id)}, Marker: "ID"}
		trees = append(trees, f.startReady(script, worker).Tree(0))
	}
	var killing sync.WaitGroup
	for _, tree := range trees[1:] {
		killing.Go(tree.Kill)
	}
	killing.Wait()
	if spared, all := trees[0].List(), f.Group(All, 0).List(); len(spared) != 2 || len(all) != 2 {
		t.Errorf("want only the first worker and its daemon; it has %v, among %v", spared, all)
	}
}

func TestASweepWaitsForAHandlerButNotForAProcessThatIgnoresSIGTERM(t *testing.T) {
	f := newFixture(t)
	saver := f.startReady(`trap 'sleep 0.2; echo saved; exit' TERM; echo ready; while :; do sleep 0.01; done`, Worker{})
	stray := f.startReady(`trap '' TERM; echo ready; exec sleep 999`, Worker{Rank: 1})
	f.IsPython = func(pid int) bool { return pid == saver.PID } // so its children are helpers, and get no SIGTERM
	// Strays get no time at all, and the others as long as they need.
	group := f.Group(All, 0)
	group.deadline = time.Now().Add(time.Hour)
	isWorker := func(info process.Info) bool { return info.PID == saver.PID || info.PID == stray.PID }
	if first, second := group.Terminate(isWorker), group.Terminate(isWorker); len(first) != 2 || len(second) != 0 {
		t.Errorf("SIGTERM went to %v, and then to %v", first, second)
	}
	group.Sweep()
	if got := stdout(saver); got != "ready|saved" || stray.Wait().Signal != syscall.SIGKILL {
		t.Errorf("the saver printed %q, and the stray %s", got, stray.Wait())
	}
}

func TestGraceIsExtendedOnRequestAndCutShortByAHurry(t *testing.T) {
	f := newFixture(t)
	extended, completed := make(chan struct{}), true
	over := f.Group(All, 0).StartGrace(func(wait func(time.Duration) bool) {
		close(extended)
		completed = wait(time.Hour)
	})
	select {
	case <-over:
		t.Fatal("the grace period was not extended")
	case <-extended:
	}
	f.hurry()
	<-over
	if completed {
		t.Error("the extension did not learn of the hurry")
	}
}

func TestMemoryLimits(t *testing.T) {
	f := newFixture(t)
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	hog := func(rank, usedMB, limitMB int) *Process { // the memory is in a child
		env := process.Env{hogVariable: strconv.Itoa(usedMB), "SELF": self}
		return f.startReady(`"$SELF" & wait`, Worker{Rank: rank, Env: env, MemoryLimitMB: limitMB})
	}
	hog(0, 30, 1000)
	large := hog(1, 90, 0)
	watch := MemoryWatch{LimitMB: 100, Counts: All, Period: time.Millisecond}
	ctx, stop := context.WithCancel(t.Context())
	excess := <-f.WatchMemory(ctx, watch)
	stop()
	if excess.Process != large || excess.OwnLimit || excess.UsedMB < 120 || excess.LimitMB != 100 {
		t.Errorf("over the total: got %+v", excess)
	}
	large.Disown()
	watch.Counts = func(d Descendant) bool { return d.Owner != nil }
	if excess := f.findExcess(watch); excess != nil {
		t.Errorf("with the large process disowned: got %+v", excess)
	}
	watch = MemoryWatch{Counts: All}
	limited := hog(2, 30, 20)
	if excess := f.findExcess(watch); excess == nil || excess.Process != limited || !excess.OwnLimit {
		t.Errorf("over its own limit: got %+v", excess)
	}
	limited.StopMetering()
	if excess := f.findExcess(watch); excess != nil {
		t.Errorf("once it is on its way out: got %+v", excess)
	}
}

func TestATemplateIsSharedAndItsDeathCostsOnlyAColdStart(t *testing.T) {
	f := newFixture(t)
	python, findErr := process.Find("python", f.dir, os.Getenv("PATH"))
	sdk, sdkErr := filepath.Abs("../../python")
	if err := errors.Join(findErr, sdkErr); err != nil {
		t.Fatal(err)
	}
	env := process.Env{
		"PYTHONPATH": sdk, "CORRAL_AGENT_PID": strconv.Itoa(os.Getpid()),
	}
	launch := Launch{Command: process.Command{
		Path: python, Env: env.List(), Dir: f.dir,
		Argv: []string{python, "-c", "import os, sys; print('colorsys' in sys.modules, os.environ['WHO'])"},
	}}
	cache := warm.NewCache(reaper, func() (*logs.Capture, error) { return f.Recorder.Capture(0, logs.PreloadRank) })
	defer cache.Close()
	template := func() *warm.Template {
		template, err := cache.Template(t.Context(), launch.Command, []string{"colorsys"},
			func(string) bool { return false })
		if err != nil {
			t.Fatal(err)
		}
		return template
	}
	launch.Template = template()
	if template() != launch.Template || !cache.Owns(launch.Template.PID()) {
		t.Error("the cache has not kept the template")
	}
	if got := stdout(f.start(launch, Worker{Rank: 0, Env: process.Env{"WHO": "a"}})); got != "True a" {
		t.Errorf("the fork printed %q", got)
	}
	reaper.Kill(process.InSession(launch.Template.PID()))
	cold := f.start(launch, Worker{Rank: 1, Env: process.Env{"WHO": "b"}})
	if got := stdout(cold); got != "False b" || cold.Template != nil || len(f.notices) != 1 {
		t.Errorf("the cold start printed %q, with the notices %q", got, f.notices)
	}
	if template() == launch.Template {
		t.Error("the cache has not replaced the dead template")
	}
}
