package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	core "k8s.io/api/core/v1"

	"github.com/corral-ml/corral/internal/host/atomicfile"
	"github.com/corral-ml/corral/internal/host/reexec"
	"github.com/corral-ml/corral/internal/job/keeper"
	"github.com/corral-ml/corral/internal/store/jobdir"
	"github.com/corral-ml/corral/internal/store/journal"
	"github.com/corral-ml/corral/spec"
)

// The modes of this program in a pod: its first process, that one's keeper for
// one life of the job, and an agent image's init container.
const (
	podMode     = "_kubernetes_pod"
	lifeMode    = "_kubernetes_life"
	installMode = "_kubernetes_install"
)

const (
	installPath     = "/corral-install"
	addressVariable = "CORRAL_POD_IP"
	// A pod has its network to itself, so the coordinator's port can be fixed.
	coordinatorPort = 29399
	mirrorPeriod    = 100 * time.Millisecond
	cancelPeriod    = time.Second
)

func init() {
	reexec.Register(podMode, func(args []string) error {
		code, err := servePod(args)
		if err == nil {
			os.Exit(code)
		}
		return err
	})
	reexec.Register(lifeMode, func(args []string) error {
		node := keeper.Node{Host: os.Getenv(addressVariable), Port: coordinatorPort}
		if _, err := fmt.Sscan(strings.Join(args[min(1, len(args)):], " "), &node.Task, &node.Life); err != nil {
			return err
		}
		return node.Serve(args)
	})
	reexec.Register(installMode, func([]string) error {
		program, err := os.ReadFile("/proc/self/exe")
		if err != nil {
			return err
		}
		return os.WriteFile(filepath.Join(installPath, filepath.Base(programPath)), program, 0o755)
	})
}

// A pod runs its replica from a job folder of its own, as a node with a shared
// disk would, and keeps that folder and the job's ConfigMap in step.
type pod struct {
	api    *api
	id     string
	dir    jobdir.Dir
	record jobdir.Record
	task   int
	// leaving ends when the pod is deleted or evicted.
	leaving context.Context
	// mirroredSaves is what the ConfigMap has under savesKey.
	mirroredSaves string
}

func journalKey(life int) string { return filepath.Base(jobdir.Dir("").Journal(life)) }

// copyJournals puts the state's journals in dir, and returns how many lives it has had.
func copyJournals(state core.ConfigMap, dir jobdir.Dir) (lives int, err error) {
	for ; err == nil; lives++ {
		text, lived := state.Data[journalKey(lives)]
		if !lived {
			break
		}
		if old, readErr := os.ReadFile(dir.Journal(lives)); readErr != nil || string(old) != text {
			err = atomicfile.Publish(dir.Journal(lives), []byte(text))
		}
	}
	return lives, err
}

// finalEnding returns the job's ending, or nil if it has none or is to go on without the pods that it lost.
func finalEnding(app spec.App, events []journal.Event) *journal.Event {
	if ending := journal.Ending(events); ending != nil && (!ending.Interrupts() || !journal.Requeues(app)) {
		return ending
	}
	return nil
}

// servePod takes part in each life of the job until one ends it, and returns the pod's exit code.
func servePod(args []string) (code int, err error) {
	leaving, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	p := &pod{dir: jobdir.Dir(filepath.Join(scratchPath, "job")), leaving: leaving}
	if err := p.setUp(args); err != nil {
		return 0, err
	}
	defer p.forwardOutput()()
	for pause := shortestPause; ; {
		state, lives, err := p.readState()
		if err != nil {
			return 0, err
		}
		events, err := p.dir.Events()
		if err != nil {
			return 0, err
		}
		switch ending := finalEnding(p.record.App, events); {
		case ending != nil && ending.State == spec.Failed:
			return failedCode, nil
		case ending != nil || state.Data[cancelKey] != "":
			return 0, nil
		case leaving.Err() != nil:
			return 128 + int(syscall.SIGTERM), nil
		}
		if p.task == 0 && !p.allPlaced() {
			time.Sleep(pause)
			pause = min(2*pause, longestPause)
		} else if err := p.live(state, lives); err != nil {
			return 0, err
		}
	}
}

// allPlaced reports whether every required replica's pod has a node. Until then the job is in
// the queue, and none of its clocks runs. A pod that may not look takes it that they have.
func (p *pod) allPlaced() bool {
	var pods core.PodList
	if len(p.record.Request.Tasks) == 1 || retry(func(ctx context.Context) error { return p.api.get(ctx, ofJob("pods", p.id), &pods) }) != nil {
		return true
	}
	placed := slices.DeleteFunc(pods.Items, func(pod core.Pod) bool {
		return pod.Labels[roleLabel] == "" || pod.Spec.NodeName == "" || pod.DeletionTimestamp != nil || pod.Status.Phase == core.PodFailed
	})
	return len(placed) >= len(keeper.Required(p.record.App))
}

// retry waits out an API server that does not answer. A refusal lasts a moment
// too, while the job's new rights spread.
func retry(call func(context.Context) error) (err error) {
	refusals := 0
	for pause := 100 * time.Millisecond; ; pause = min(2*pause, 5*time.Second) {
		err = call(context.Background())
		if refusal, refused := errors.AsType[*apiError](err); refused && refusal.Code < 500 && refusal.Code != http.StatusTooManyRequests {
			refusals++
		}
		if err == nil || refusals > 5 || hasCode(err, http.StatusConflict) || hasCode(err, http.StatusNotFound) {
			return err
		}
		time.Sleep(pause)
	}
}

func (p *pod) readState() (state core.ConfigMap, lives int, err error) {
	if err = retry(func(ctx context.Context) error { return p.api.get(ctx, "configmaps/"+nameOf(p.id), &state) }); err == nil {
		lives, err = copyJournals(state, p.dir)
	}
	return state, lives, err
}

// live runs the replica until the job's present life ends. The first pod begins that life.
func (p *pod) live(state core.ConfigMap, life int) error {
	if p.task == 0 {
		if err := p.restoreSaves(state); err != nil {
			return err
		}
		// Compare and swap, so that no two coordinators share a life.
		claim := map[string]any{"metadata": map[string]string{"resourceVersion": state.ResourceVersion}, "data": map[string]string{journalKey(life): ""}}
		err := retry(func(ctx context.Context) error {
			return p.api.call(ctx, http.MethodPatch, "configmaps/"+state.Name, claim, nil)
		})
		if hasCode(err, http.StatusConflict) {
			return nil
		} else if err != nil {
			return err
		}
	} else {
		first := fmt.Sprintf("%s-0.%s:%d", jobNameOf(p.id, 0), nameOf(p.id), coordinatorPort)
		if err := atomicfile.Publish(p.dir.Address(life), []byte(first)); err != nil {
			return err
		}
	}
	path, argv, err := reexec.Command(lifeMode, string(p.dir), strconv.Itoa(p.task), strconv.Itoa(life))
	if err != nil {
		return err
	}
	node := exec.CommandContext(p.leaving, path)
	node.Args, node.Stderr, node.Cancel = argv, os.Stderr, func() error { return node.Process.Signal(syscall.SIGTERM) }
	if err := node.Start(); err != nil {
		return err
	}
	over, end := context.WithCancel(context.Background())
	go func() {
		_ = node.Wait() // the journal tells how it went
		end()
	}()
	go p.watchState(over, life, node.Process)
	if p.task == 0 {
		return p.mirror(over, life)
	}
	<-over.Done()
	// An ending may be on its way to the ConfigMap.
	time.Sleep(3 * mirrorPeriod)
	return nil
}

// watchState passes on a request to cancel, and ends a life that another pod has superseded or ended.
func (p *pod) watchState(over context.Context, life int, node *os.Process) {
	for {
		select {
		case <-over.Done():
			return
		case <-time.After(cancelPeriod * time.Duration(1+min(p.task, len(p.record.Request.Tasks)/10))):
		}
		var state core.ConfigMap
		if p.api.get(over, "configmaps/"+nameOf(p.id), &state) != nil {
			continue
		}
		if how := state.Data[cancelKey]; how != "" {
			if err := p.dir.RequestCancel(how == "now"); err != nil {
				log.Print(err)
			}
		}
		_, superseded := state.Data[journalKey(life+1)]
		if p.task != 0 {
			// A replica that is still looking for the coordinator would not hear of the ending.
			_, _ = copyJournals(state, p.dir)
			events, _ := p.dir.Events()
			superseded = finalEnding(p.record.App, events) != nil
		}
		if superseded {
			_ = node.Signal(syscall.SIGTERM)
		}
	}
}

// mirror copies the life's journal to the ConfigMap as it grows, and once more when it is over.
func (p *pod) mirror(over context.Context, life int) error {
	reader := journal.Reader{Path: p.dir.Journal(life)}
	var events []journal.Event
	for last := false; !last; {
		select {
		case <-over.Done():
			last = true
		case <-time.After(mirrorPeriod):
		}
		more, err := reader.Next()
		if err == nil {
			err = p.mirrorSaves() // before any ending that has been read
		}
		if err != nil {
			return err
		} else if len(more) == 0 {
			continue
		}
		events = journal.Essentials(append(events, more...))
		data, err := journal.Encode(events...)
		if err == nil {
			err = retry(func(ctx context.Context) error { return p.api.setState(ctx, p.id, journalKey(life), string(data)) })
		}
		if err != nil {
			return fmt.Errorf("store the job's state: %w", err)
		}
	}
	if len(events) == 0 && p.leaving.Err() == nil {
		said, _ := os.ReadFile(p.dir.OwnLog())
		return fmt.Errorf("the coordinator did not start: %s", said)
	}
	return nil
}
