package pooljob

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral-ml/corral/internal/backend/registry"
	"github.com/corral-ml/corral/internal/config"
	"github.com/corral-ml/corral/internal/driver"
	"github.com/corral-ml/corral/internal/pool/client"
	"github.com/corral-ml/corral/internal/pool/protocol"
	"github.com/corral-ml/corral/internal/text/suggest"
	"github.com/corral-ml/corral/runner"
	"github.com/corral-ml/corral/scheduler"
	"github.com/corral-ml/corral/spec"
)

// leaveLimit is how long a driver waits for its own pool to end, and for its actors beyond their exit handlers.
const leaveLimit = 10 * time.Second

// A Session is a driver's time in a pool.
type Session struct {
	way
	// Client is the driver.
	Client *client.Client
	// made says that the pool is this driver's own.
	made   bool
	closed atomic.Bool
	// hearings counts the starts and the ends of calls to hear.
	hearings atomic.Int64
	// Explain says why the pool has gone.
	Explain func() string
}

// Socket returns the path through which other clients of this driver reach the pool.
func (s *Session) Socket() string { return s.socket }

// Handle returns the pool's.
func (s *Session) Handle() spec.Handle { return s.job.Handle }

// Open returns once the pool can run the driver's actors. Notices go to hear, as does
// all else that the head sends the driver's client unasked.
func Open(ctx context.Context, options Options, program driver.Program, hear func(protocol.Message)) (*Session, error) {
	r, err := runner.New()
	if err != nil {
		return nil, err
	}
	s := &Session{way: way{runner: r}}
	explain := sync.OnceValue(s.explain)
	s.Explain = func() string {
		if s.closed.Load() {
			return "this driver has left the pool"
		}
		return explain()
	}
	notify := func(text string) { hear(protocol.Message{Op: protocol.Notice, Text: text}) }
	plan, err := s.choose(ctx, options)
	if err != nil {
		return nil, err
	}
	// A mistake in the driver's files shows before any wait in a queue.
	cargo, err := pack(ctx, program, options.Dir, s.job, s.made, notify)
	if err == nil && s.made {
		if options.Submitted != nil {
			options.Submitted(s.Handle())
		}
		err = s.submit(ctx, plan, notify)
	}
	if err != nil {
		return nil, err
	}
	if err = s.open(ctx, options.lease(), notify); err == nil {
		counted := func(m protocol.Message) {
			s.hearings.Add(1)
			defer s.hearings.Add(1)
			hear(m)
		}
		s.Client, _, err = client.Connect(ctx, s.socket, protocol.Message{Op: protocol.NewDriver, Flag: s.made}, client.Hooks{OnMessage: counted, Explain: s.Explain})
	}
	if err == nil {
		err = cargo.deliver(ctx, s.Client)
	}
	if err != nil {
		s.Close(false)
		return nil, err
	}
	return s, nil
}

// choose sets the session's job, and returns its plan if it is yet to be submitted.
func (s *Session) choose(ctx context.Context, o Options) (plan *scheduler.Plan, err error) {
	if _, _, unknown := s.runner.Scheduler(o.Pool); unknown == nil {
		return s.planOwn(ctx, o)
	}
	if regexp.MustCompile(`^(\w+://)?([\w.-]*|\[[0-9a-fA-F:]+\]):\d+$`).MatchString(o.Pool) {
		return nil, fmt.Errorf("%q is a master's address, and Corral has no master to start; connect with no address for this machine, "+
			"with %s for a cluster, or with the handle that corral pool start prints", o.Pool, clusterNames())
	}
	if s.job, err = Find(ctx, s.runner, o.Pool); errors.As(err, new(*spec.UnknownJobError)) {
		return nil, fmt.Errorf("%q is neither a pool that corral list shows nor a scheduler; %s", o.Pool, suggest.Hint(o.Pool, s.runner.Schedulers()))
	}
	if err == nil && (o.Shape != Shape{} || len(o.Resources)+len(o.Config) > 0) {
		err = fmt.Errorf("%s has its nodes already; leave out the options that describe a new pool", s.job.Handle)
	}
	return nil, err
}

func (s *Session) planOwn(ctx context.Context, o Options) (*scheduler.Plan, error) {
	dir, err := filepath.Abs(o.Dir)
	if err != nil {
		return nil, fmt.Errorf("find the working directory: %w", err)
	}
	files, err := config.Load(dir, s.runner)
	if err != nil {
		return nil, err
	}
	plan, err := o.Plan(ctx, s.runner, files, false)
	if err != nil {
		return nil, err
	}
	s.job, s.made, plan.Warnings = plan.Job, true, slices.Concat(files.Warnings, plan.Warnings)
	return plan, plan.Obstacle
}

func (s *Session) submit(ctx context.Context, plan *scheduler.Plan, notify func(string)) error {
	for _, warning := range plan.Warnings {
		notify("warning: " + warning)
	}
	for _, note := range plan.Notes {
		notify(note)
	}
	attachment := &scheduler.Attachment{}
	if plan.Queued {
		attachment = nil
	}
	_, err := s.runner.Submit(ctx, plan, attachment)
	if err == nil && plan.Queued {
		notify(fmt.Sprintf("submitted the pool %s", s.job.Handle))
	}
	return err
}

// Close leaves the pool, and ends it if it is the driver's own. If the driver has
// vanished, a cluster's pool first waits out its lease.
func (s *Session) Close(vanished bool) {
	if s.closed.Swap(true) {
		return
	}
	heard := s.Client != nil && s.leave(vanished)
	s.close()
	ctx, cancel := context.WithTimeout(context.Background(), leaveLimit)
	defer cancel()
	if !s.made || heard && !s.attached() {
		return
	}
	if s.Client != nil && s.attached() {
		if _, err := s.runner.Wait(ctx, s.job.Handle); err == nil {
			return
		}
	}
	ctx, cancel = context.WithTimeout(context.Background(), leaveLimit)
	defer cancel()
	_, _ = s.runner.Cancel(ctx, s.job.Handle) // failing that, the pool ends itself for want of a driver
}

// clusterNames lists the schedulers that have a queue, for a hint.
func clusterNames() string {
	var names []string
	for _, name := range registry.Names() {
		if !registry.Capabilities(name).Attached {
			names = append(names, strconv.Quote(name))
		}
	}
	return strings.Join(names, " or ")
}

// leave reports whether the head has answered. It waits for as long as output comes, or is being shown.
func (s *Session) leave(vanished bool) bool {
	defer s.Client.Close()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		defer cancel()
		for before := int64(-1); before%2 != 0 || before != s.hearings.Load(); {
			before = s.hearings.Load()
			select {
			case <-ctx.Done():
				return
			case <-time.After(protocol.ExitLimit + leaveLimit):
			}
		}
	}()
	answer, _ := s.Client.Ask(ctx, protocol.Message{Op: protocol.Leave, Flag: vanished})
	return answer.Request != 0
}

// attached reports whether a pool that this process makes ends with it.
func (s *Session) attached() bool { return registry.Capabilities(s.job.Handle.Scheduler).Attached }
