package local

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/term"

	"github.com/corral-ml/corral/internal/jobdir"
	"github.com/corral-ml/corral/internal/keeper"
	"github.com/corral-ml/corral/internal/pyjob"
	"github.com/corral-ml/corral/scheduler"
)

func (l local) Submit(_ context.Context, plan *scheduler.Plan, attach *scheduler.Attachment) error {
	request, planned := plan.Request.(jobdir.Request)
	if !planned {
		return errors.New("the plan is not the local scheduler's")
	}
	job := plan.Job
	job.Submitted = time.Now()
	launch := keeper.Launch{
		Dir: jobdir.Dir(filepath.Join(l.jobs(), job.Handle.ID)), CacheDir: filepath.Join(l.home, "cache"),
		Env: append(os.Environ(), "PATH="+pathOf(job)), Attached: attach != nil,
	}
	if request.LogDir != "" {
		if err := os.MkdirAll(request.LogDir, 0o777); err != nil {
			return fmt.Errorf("make log_dir: %w", err)
		}
	}
	var err error
	if launch.SDKDir, err = pyjob.InstallSDK(filepath.Join(l.home, "sdk")); err == nil {
		launch.Alive, err = launch.Dir.Create(jobdir.Record{Job: job, Request: request})
	}
	if err != nil {
		return fmt.Errorf("record the job: %w; set CORRAL_HOME to a folder that you can write to", err)
	}
	defer launch.Alive.Close()
	if attach != nil && attach.Stdin != nil && job.App.Processes() == 1 {
		err = startWithStdin(launch, attach.Stdin)
	} else {
		err = launch.Start()
	}
	if err != nil {
		return errors.Join(fmt.Errorf("start the job: %w", err), os.RemoveAll(string(launch.Dir)))
	}
	return nil
}

// startWithStdin hands a file or pipe to the job as it is. A terminal is relayed,
// since the job is in another session and would read past job control.
func startWithStdin(launch keeper.Launch, stdin *os.File) error {
	if !term.IsTerminal(int(stdin.Fd())) {
		launch.Stdin = stdin
		return launch.Start()
	}
	theirs, ours, err := os.Pipe()
	if err != nil {
		return err
	}
	defer theirs.Close()
	launch.Stdin = theirs
	if err := launch.Start(); err != nil {
		return errors.Join(err, ours.Close())
	}
	// In the background, a read then fails where it would have suspended us.
	signal.Ignore(syscall.SIGTTIN)
	go func() {
		defer ours.Close()
		for {
			if _, err := io.Copy(struct{ io.Writer }{ours}, struct{ io.Reader }{stdin}); !errors.Is(err, syscall.EIO) {
				return
			}
			time.Sleep(100 * time.Millisecond)
		}
	}()
	return nil
}
