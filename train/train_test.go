package train_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/corral-ml/corral"
	"github.com/corral-ml/corral/internal/testkit/testhome"
	"github.com/corral-ml/corral/spec"
	"github.com/corral-ml/corral/train"
)

func TestMain(m *testing.M) {
	corral.Init()
	testhome.Main(m)
}

var quietly = train.Watch{Stdout: io.Discard, Stderr: io.Discard}

// eventful is killed in its first attempt, and pre-empted in its second.
var eventful = train.Register("eventful", func(_ context.Context, w *train.Worker, scratch string) (string, error) {
	if w.Attempt == 2 {
		folder, err := w.Checkpoint()
		one, _ := os.ReadFile(folder + "/0")
		other, _ := os.ReadFile(folder + "/1")
		greeting, broadcastErr := train.Broadcast(w, fmt.Sprint("from ", w.Rank))
		return fmt.Sprint(greeting, " ", len(one) > 0 && bytes.Equal(one, other)), errors.Join(err, broadcastErr)
	}
	for step := 0; ; step++ {
		if w.ShouldStop() {
			file := filepath.Join(scratch, fmt.Sprint(w.Rank))
			return "", errors.Join(os.WriteFile(file, fmt.Append(nil, step), 0o600),
				w.Save(train.Metrics{"loss": math.Inf(1)}, train.Part{Path: file}))
		}
		if err := w.Barrier(); err != nil {
			return "", err
		}
		if step == 3 && w.Rank == 1 {
			_ = syscall.Kill(os.Getpid(), []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM}[w.Attempt])
		}
	}
})

func TestATrainingOutlivesAKillAndAPreemption(t *testing.T) {
	var reasons []spec.Reason
	watch := quietly
	watch.OnFailure = func(f *spec.Failure) { reasons = append(reasons, f.Reason) }
	result, err := eventful.Fit(t.Context(), t.TempDir(), train.Options{
		Workers: 2, WorkersPerNode: 1, MaxFailures: 1, Watch: watch,
		Checkpoints: spec.Checkpoints{Storage: t.TempDir(), Metric: "loss", Mode: "max"},
	})
	if err != nil {
		t.Fatal(err)
	}
	folder, err := result.Best.Path(t.Context())
	files, _ := os.ReadDir(folder)
	got := fmt.Sprint(result.Returns, reasons, result.Metrics, len(result.History), len(files), err)
	if got != "[from 0 true from 0 true] [signal preempted] map[loss:+Inf] 2 2 <nil>" {
		t.Error(got)
	}
}

func noting(name string) train.Setup {
	return func(*train.Worker) (func() error, error) {
		fmt.Println("enter", name)
		return func() error { _, err := fmt.Println("leave", name); return err }, nil
	}
}

var failing = train.Register("failing", func(_ context.Context, w *train.Worker, how string) (int, error) {
	switch how {
	case "panic":
		panic("bad batch")
	case "error":
		return 0, errors.New("bad batch")
	}
	for err := w.Report(train.Metrics{}); err == nil && !w.ShouldStop(); {
		err = w.Barrier()
	}
	return 0, nil
}, noting("a"), noting("b"))

func TestAFailureHasItsCauseAndTheSetUpsAreUndone(t *testing.T) {
	for how, more := range map[string]string{"error": "error: bad batch", "panic": "train_test.go"} {
		var output bytes.Buffer
		_, err := failing.Fit(t.Context(), how, train.Options{Watch: train.Watch{Stdout: &output, Stderr: io.Discard}})
		failure, is := errors.AsType[*spec.Failure](err)
		if !is || failure.Message != "raised "+how+": bad batch" || !strings.Contains(err.Error(), more) ||
			output.String() != "enter a\nenter b\nleave b\nleave a\n" {
			t.Errorf("%v\n%s", err, &output)
		}
	}
}

func TestEndingTheContextCancelsAFitButNotAWait(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	watch := quietly
	watch.OnReport = func(train.Row) { cancel() }
	result, err := failing.Fit(ctx, "run", train.Options{Watch: watch})
	if !errors.Is(err, context.Canceled) || result.Status.State != spec.Cancelled {
		t.Errorf("%+v, %v", result, err)
	}
	handle, err := descend.Start(t.Context(), 0.5, train.Options{Watch: quietly})
	if err != nil {
		t.Fatal(err)
	}
	_, _ = descend.Wait(ctx, handle, quietly)
	if result, err := descend.Wait(t.Context(), handle, quietly); err != nil || len(result.History) != 3 {
		t.Errorf("%+v, %v", result, err)
	}
}
