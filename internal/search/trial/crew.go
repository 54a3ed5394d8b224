package trial

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral-ml/corral/internal/backend/registry"
	"github.com/corral-ml/corral/internal/config"
	"github.com/corral-ml/corral/internal/driver/pooljob"
	"github.com/corral-ml/corral/internal/driver/trainjob"
	"github.com/corral-ml/corral/internal/host/process"
	"github.com/corral-ml/corral/internal/pool/client"
	"github.com/corral-ml/corral/internal/pool/protocol"
	"github.com/corral-ml/corral/internal/store/jobdir"
	"github.com/corral-ml/corral/internal/text/units"
	"github.com/corral-ml/corral/internal/transport/frame"
	"github.com/corral-ml/corral/runner"
	"github.com/corral-ml/corral/spec"
)

const loadTime = time.Minute

// A crew runs trials on a pool's actors. A Python worker forks for each. Any other serves one, so that its end sweeps up after it.
type crew struct {
	session *pooljob.Session
	actor   protocol.Actor
	// argument is the constructor's.
	argument any
	reuse    bool
	slots    int
	timeout  time.Duration
	// loading is each worker's first order.
	loading order
	// say passes a note on, once.
	say func(string)
	// fetchInto is the driver's working directory, if trials' files would otherwise end with the pool.
	fetchInto string
	closing   atomic.Bool

	// hired counts the workers that are starting, idle or busy. Idle has room for them all.
	mu    sync.Mutex
	hired int
	idle  chan hire
	// dead has the ids of those that have died, perhaps while they were idle.
	dead sync.Map
}

type hire struct {
	id  uint64
	err error
}

func openCrew(ctx context.Context, work Work, site Site) (_ Runner, err error) {
	c := &crew{slots: site.Slots, timeout: site.Timeout, idle: make(chan hire, site.Slots), reuse: site.Reuse || work.Python != nil}
	var said sync.Map
	c.say = func(note string) {
		if _, before := said.LoadOrStore(note, true); !before {
			site.Say(note)
		}
	}
	c.loading = order{Seed: site.Seed, Sources: map[string][]byte{}}
	for _, path := range work.Sources {
		if text, err := os.ReadFile(path); err == nil { // or else its import says what is wrong
			c.loading.Sources[path] = text
		}
	}
	output := sorter{shown: site.Output, log: site.Log, owners: map[stream]string{}}
	if work.IsCommand() {
		output.shown = io.Discard
	}
	c.actor = protocol.Actor{Face: protocol.Face{Class: workerType, Go: true}, Resources: site.Resources, MaxMemoryMB: int(math.Ceil(site.Resources[protocol.Memory] / units.MB))}
	var driver pooljob.Driver
	if python := work.Python; python != nil {
		driver, c.actor.Face, c.actor.Source, c.actor.Imports = python.Driver, protocol.Face{Class: "worker"}, "corral._search.worker:Worker", python.Imports
		c.argument, err = os.ReadFile(python.Input)
	} else {
		maxLog, _ := jobdir.MaxLog(site.Config) // planning the pool reports a bad one
		c.argument, err = json.Marshal(brief{work, threads(site), maxLog})
	}
	if err != nil {
		return nil, err
	}
	options, err := poolFor(ctx, site)
	if err != nil {
		return nil, err
	}
	if driver.Env = site.Env; work.Python != nil { // or the order of a set would differ between runs
		driver.Env = process.Env{"PYTHONHASHSEED": cmp.Or(os.Getenv("PYTHONHASHSEED"), "0")}.With(site.Env)
	}
	c.session, err = pooljob.Open(ctx, options, driver, func(m protocol.Message) {
		switch {
		case m.Op != protocol.Notice:
			output.take(m)
		case m.Fault != nil: // a death is told as its trial's failure
			c.dead.Store(m.ID, true)
		case !c.closing.Load():
			site.Say(m.Text)
		}
	})
	if err != nil {
		return nil, err
	}
	if _, err := c.session.Client.Ask(ctx, protocol.Message{Op: protocol.Listen}); err != nil {
		c.Close()
		return nil, err
	}
	site.Pooled(c.session.Handle())
	if lost, err := losesFiles(ctx, c.session.Handle()); err != nil {
		c.Close()
		return nil, err
	} else if lost {
		c.fetchInto = site.Dir
	}
	return c, nil
}

// CheckScheduler fails unless name is empty, a scheduler's, or that of a pool that has not ended.
func CheckScheduler(name string) error {
	r, err := runner.New()
	if err != nil {
		return err
	} else if _, _, err = r.Scheduler(name); err == nil {
		return nil
	}
	ctx := context.Background()
	pool, absent := pooljob.Find(ctx, r, name)
	if absent != nil && !strings.Contains(name, "://") {
		return err
	} else if status, _ := r.Status(ctx, pool.Handle); absent != nil || status.State.Terminal() {
		return fmt.Errorf("%s is no pool that runs; name a scheduler or another pool, as with -s local", name)
	}
	return nil
}

// threads returns how many a command should use, or 0 if that is up to it.
func threads(site Site) int {
	if cpus := site.Resources[protocol.CPU]; cpus > 0 || site.Slots > 1 {
		return max(1, int(cpus))
	}
	return 0
}

// poolFor describes the site's pool. A new one has room for every slot, on as few nodes as may be.
func poolFor(ctx context.Context, site Site) (pooljob.Options, error) {
	options := pooljob.Options{
		Pool: site.Scheduler, Shape: pooljob.Shape{Nodes: site.Nodes, Image: site.Image, Setup: site.Setup}, Config: site.Config,
		Dir: site.Dir, Path: site.Path, Submitted: site.Submitted,
	}
	r, err := runner.New()
	if err != nil {
		return options, err
	} else if _, _, unknown := r.Scheduler(site.Scheduler); unknown != nil {
		return options, nil // it is a pool's handle, or else Open says what it is not
	}
	job, _, err := config.JobOptions(r, site.Dir, site.Scheduler, site.Config)
	if err != nil {
		return options, err
	}
	bundle := trainjob.Bundle{protocol.CPU: 1}
	for name, amount := range site.Resources {
		bundle[name] = amount
	}
	sizes, cluster := r.NodeSizes(ctx, job)
	nodes, each, err := bundle.Spread(site.Slots, site.Nodes, sizes, cluster)
	if options.Name, options.Nodes, options.CPU, options.Resources = "search", nodes, each.CPU, (protocol.Amounts{}); err != nil {
		return options, err
	}
	for name, count := range each.Devices {
		options.Resources[name] = float64(count)
	}
	// This machine's GPUs are borrowed, and its memory is what it is.
	if !registry.Capabilities(job.Scheduler).Local {
		options.GPU = &each.GPU
		if size, stated := each.StatedMemMB(); stated {
			options.Memory = fmt.Sprint(size, "MiB")
		}
	}
	return options, nil
}

func (c *crew) Close() {
	c.closing.Store(true)
	c.session.Close(false)
	for ; c.hired > 0; c.hired-- { // those that were starting have failed by now
		if h := <-c.idle; h.err == nil {
			c.session.Client.Unpin(h.id)
		}
	}
}

func (c *crew) Run(ctx context.Context, task Task, listener Listener) error {
	worker, err := c.take(ctx)
	for _, dead := c.dead.Load(worker); dead && err == nil; _, dead = c.dead.Load(worker) {
		c.kill(worker)
		c.strikeOff()
		worker, err = c.take(ctx)
	}
	if err != nil {
		return err
	}
	listener.Started("")
	reusable, err := c.converse(ctx, worker, task, listener)
	if reusable && c.reuse {
		c.idle <- hire{id: worker}
	} else {
		c.kill(worker)
		c.strikeOff()
	}
	return err
}

// take returns the first worker to be free, since one that it starts may never find room.
func (c *crew) take(ctx context.Context) (uint64, error) {
	var h hire
	select {
	case h = <-c.idle:
	default:
		c.mu.Lock()
		if c.hired < c.slots {
			c.hired++
			go func() { c.idle <- c.hire() }()
		}
		c.mu.Unlock()
		select {
		case h = <-c.idle:
		case <-ctx.Done():
			return 0, context.Cause(ctx)
		}
	}
	if h.err != nil {
		c.strikeOff()
	}
	return h.id, h.err
}

func (c *crew) strikeOff() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.hired--
}

func (c *crew) hire() (h hire) {
	payload, err := arguments(c.argument)
	if err == nil {
		h.id, err = c.session.Client.Make(context.Background(), protocol.Message{Op: protocol.Create, Actor: &c.actor, Payload: payload})
	}
	if err == nil {
		var place protocol.Message
		place, err = c.session.Client.Ask(context.Background(), protocol.Message{Op: protocol.Locate, ID: h.id})
		if place.Close(); err == nil {
			err = c.load(h.id)
		}
		if err != nil {
			c.kill(h.id)
		}
	}
	h.err = blame(err)
	return h
}

// load has a worker import its function. That may take loadTime beyond a trial's limit.
func (c *crew) load(worker uint64) error {
	ctx := context.Background()
	if c.timeout > 0 {
		var cancel func()
		late := &Failure{Reason: spec.ReasonTimeout, Message: "never began, since its worker hung while it imported the function"}
		ctx, cancel = context.WithTimeoutCause(ctx, c.timeout+loadTime, late)
		defer cancel()
	}
	answer, err := c.step(ctx, worker, c.loading)
	if f := answer.Failure; f != nil {
		return fmt.Errorf("loading the function in a worker %s\n%s", f.Message, f.Output)
	} else if answer.Note != "" {
		c.say(answer.Note)
	}
	return err
}

func (c *crew) kill(worker uint64) {
	_, _ = c.session.Client.Ask(context.Background(), protocol.Message{Op: protocol.Kill, ID: worker}) // it fails only with the pool
	c.session.Client.Unpin(worker)
	c.dead.Delete(worker)
}

// converse runs a trial, and reports whether its worker is fit for another.
func (c *crew) converse(ctx context.Context, worker uint64, task Task, listener Listener) (reusable bool, err error) {
	overdue, stop := afterGrace(ctx)
	defer stop()
	for next := (order{Task: &task, Heading: task.heading()}); ; {
		answer, err := c.step(overdue, worker, next)
		if err != nil {
			return false, err
		}
		next = order{Stop: ctx.Err() != nil}
		for _, report := range answer.Reports {
			next.Stop = !listener.Report(report) || next.Stop
		}
		if answer.Ended {
			c.fetchAll(worker, task)
		}
		if answer.Failure != nil {
			return !answer.Spoiled, answer.Failure
		} else if answer.Ended {
			return !answer.Spoiled, nil
		}
	}
}

func (c *crew) step(ctx context.Context, worker uint64, o order) (answer reply, err error) {
	request, err := json.Marshal(o)
	if err != nil {
		return answer, err
	}
	var text string
	answered := make(chan error, 1)
	c.session.Client.Call(ctx, worker, &client.Call{
		Method: "step",
		Encode: func() (frame.Payload, []uint64, error) {
			payload, err := arguments(string(request))
			return payload, nil, err
		},
		Done: func(result frame.Payload, err error) {
			var data []byte
			if err == nil {
				data, err = result.Bytes()
			}
			if err == nil {
				err = protocol.Decoding.Unmarshal(data, &text)
			}
			answered <- err
		},
	})
	select {
	case err := <-answered:
		if err != nil {
			return answer, blame(err)
		}
		return answer, json.Unmarshal([]byte(text), &answer)
	case <-ctx.Done():
		return answer, context.Cause(ctx)
	}
}

// arguments returns the payload of a call that has one.
func arguments(only any) (frame.Payload, error) {
	data, err := protocol.Encoding.Marshal([]any{[]any{only}, map[string]any{}})
	if err != nil {
		return frame.Payload{}, err
	}
	return frame.NewPayload(frame.Plain, data)
}

// blame makes a worker's death its trial's Failure, unless the next would fare no better.
func blame(err error) error {
	fault, _ := errors.AsType[*protocol.Fault](err)
	switch {
	case fault == nil:
		return err
	case fault.Kind == protocol.Dead && !slices.Contains([]string{string(spec.ReasonStart), protocol.Killed}, fault.Reason):
		_, where, _ := strings.Cut(fault.Message, ") ")
		reason := spec.Reason(fault.Reason)
		if reason == spec.ReasonSignal && strings.Contains(where, "SIGTERM") { // as for a command
			reason = spec.ReasonPreempted
		}
		return &Failure{Reason: reason, Message: cmp.Or(where, fault.Message), Output: fault.Traceback}
	case fault.Kind == protocol.Unavailable:
		return fmt.Errorf("its pool has gone, and it can be resumed: %w", err)
	case fault.Traceback != "":
		return fmt.Errorf("%w\n%s", err, fault.Traceback)
	}
	return err
}
