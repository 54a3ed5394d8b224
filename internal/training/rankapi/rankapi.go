// Package rankapi is where a replica's ranks bring their reports and questions, over a
// Unix socket of their agent's. It moves their checkpoints, and asks the hub the rest.
package rankapi

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral-ml/corral/internal/host/home"
	"github.com/corral-ml/corral/internal/store/logs"
	"github.com/corral-ml/corral/internal/training/ranksync"
	"github.com/corral-ml/corral/internal/training/reports"
	"github.com/corral-ml/corral/internal/transport/wire"
)

// Config describes one attempt of a replica.
type Config struct {
	Team ranksync.Team
	// First is the context of its first rank.
	First Context
	// LogRank is that rank's number in the logs.
	LogRank int
	// Socket is a free path in a private folder. Others that start with it are free too.
	Socket   string
	Storage  *Storage
	Recorder *logs.Recorder
	Secrets  logs.Secrets
	// Ask makes a call of the hub.
	Ask func(context.Context, ranksync.Call) (ranksync.Answer, error)
	// Resumes is called when a rank first asks for its checkpoint, or whether to stop.
	Resumes func()
	// Saved is called when a call from this replica has led to a checkpoint being committed.
	Saved func()
}

// A Desk lasts for one attempt.
type Desk struct {
	Config
	listener net.Listener
	ranks    []*rank
	counts   *os.File // nil in a team of one
	// waiting ends once no rank is left to hear an answer, and uploading when even a checkpoint must be given up.
	waiting, uploading         context.Context
	stopWaiting, stopUploading context.CancelFunc
	resumes                    sync.Once
	requests                   atomic.Int64
	stop                       stopper

	mu      sync.Mutex
	closed  bool
	conns   map[net.Conn]bool
	working sync.WaitGroup
}

type rank struct {
	Context
	log *logs.ReportLog
	// turn is held while one of its checkpoints is being stored, and guards failed.
	turn   sync.Mutex
	failed error
	// told says that the log has what it resumed from.
	told     atomic.Bool
	progress progress
}

// Open starts listening.
func Open(c Config) (*Desk, error) {
	listener, err := net.Listen("unix", c.Socket)
	if err != nil {
		return nil, err
	}
	d := &Desk{Config: c, listener: listener, conns: map[net.Conn]bool{}}
	if c.Team.Ranks > 1 {
		if d.counts, err = createCounts(c.Socket+countsSuffix, c.First.LocalWorldSize); err != nil {
			return nil, errors.Join(err, listener.Close())
		}
	}
	d.waiting, d.stopWaiting = context.WithCancel(context.Background())
	d.uploading, d.stopUploading = context.WithCancel(context.Background())
	for place := range c.First.LocalWorldSize {
		k := &rank{Context: c.First, log: c.Recorder.Reports(c.Team.Attempt, c.LogRank+place)}
		k.Rank, k.LocalRank = k.Rank+place, place
		d.ranks = append(d.ranks, k)
	}
	if c.Team.Ranks > 1 {
		d.working.Go(d.answerSurveys)
	}
	go wire.Accept(listener, d.serve)
	return d, nil
}

// Requests returns how many there have been.
func (d *Desk) Requests() int64 { return d.requests.Load() }

func (d *Desk) ask(ctx context.Context, k *rank, call ranksync.Call) (ranksync.Answer, error) {
	call.Team, call.Rank = d.Team, k.Rank
	answer, err := d.Ask(ctx, call)
	if answer.Committed {
		d.Saved()
	}
	return answer, err
}

func (d *Desk) track(conn net.Conn, open bool) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !open {
		delete(d.conns, conn)
		d.working.Done()
	} else if !d.closed {
		d.conns[conn] = true
		d.working.Add(1)
	}
	return !d.closed
}

func (d *Desk) serve(conn net.Conn) {
	defer conn.Close()
	if !d.track(conn, true) {
		return
	}
	defer d.track(conn, false)
	var k *rank
	var rows []byte // written when the rank pauses, or asks for something
	const mostRows = 256 << 10
	for in, replies := bufio.NewReaderSize(conn, 64<<10), wire.NewSender[Reply](conn); ; {
		if k != nil && (in.Buffered() == 0 || len(rows) > mostRows) {
			k.log.Write(rows)
			rows = rows[:0]
		}
		var request Request
		line, err := in.ReadBytes('\n')
		if err == nil {
			err = json.Unmarshal(line, &request)
		}
		if k == nil && request.Op == Hello && 0 <= request.Place && request.Place < len(d.ranks) {
			k = d.ranks[request.Place]
		}
		if k == nil {
			return
		}
		d.requests.Add(1)
		if err == nil && request.Op == Report && request.Checkpoint == "" {
			k.progress.noteRow(request.Metrics)
			rows = append(rows, d.row(request.Metrics).Line()...)
			continue
		}
		if k.log.Write(rows); err != nil {
			return
		}
		rows = rows[:0]
		reply, err := d.answer(k, request)
		if err != nil {
			reply.Error = err.Error()
		}
		replies.Send(reply)
	}
}

func (d *Desk) row(metrics json.RawMessage) reports.Record {
	// A secret that happens to match a number's digits is no leak.
	if masked := d.Secrets.Mask(string(metrics)); masked != string(metrics) && json.Valid([]byte(masked)) {
		metrics = json.RawMessage(masked)
	}
	return reports.Record{Metrics: metrics, Time: time.Now()}
}

func (d *Desk) answer(k *rank, request Request) (reply Reply, err error) {
	switch request.Op {
	case Hello:
		reply.Context = &k.Context
	case Report:
		err = d.give(k, request)
	case Refuse:
		d.refuse(k, request)
	case Checkpoint:
		d.resumes.Do(d.Resumes)
		reply.Path, err = d.fetch(k)
	case ShouldStop:
		d.resumes.Do(d.Resumes)
		k.progress.note(func(p *ranksync.Progress) { p.Stops++ })
		reply.Stop = d.stop.ask(k.LocalRank, request)
	case Meet:
		var answer ranksync.Answer
		k.progress.noteMeeting(request.Raising)
		meeting := ranksync.Meeting{Kind: request.Kind, Data: request.Data}
		answer, err = d.ask(d.waiting, k, ranksync.Call{Meet: &meeting, Progress: d.progressOf(k)})
		reply.Data = answer.Data
	case End:
		err = d.end(k, request.Outcome)
	default:
		err = fmt.Errorf("this job's Corral knows no %q; its Python package is of another version", request.Op)
	}
	return reply, err
}

func (d *Desk) end(k *rank, outcome *reports.Outcome) error {
	if outcome == nil {
		return errors.New("an end needs an outcome")
	}
	if outcome.Traceback == "" {
		if err := k.awaitUpload(); err != nil {
			return err
		}
	} else if d.Secrets.Mask(string(outcome.Value)) != string(outcome.Value) {
		outcome.Value = nil
	}
	outcome.Traceback = d.Secrets.Mask(outcome.Traceback)
	k.log.Write(reports.Record{Outcome: outcome}.Line())
	return nil
}

// Left tells the ranks that would wait for one that it has finished, or else been stopped.
func (d *Desk) Left(place int, finished bool) {
	_, _ = d.ask(d.waiting, d.ranks[place], ranksync.Call{Finished: finished, Stopped: !finished}) // without a hub the attempt ends anyway
}

// Close is for when the ranks are gone. It stores what they had sent, lets uploads go on
// until ctx ends, and returns the failure of one that no rank has heard of.
func (d *Desk) Close(ctx context.Context) (err error) {
	_ = d.listener.Close()
	d.stopWaiting()
	defer context.AfterFunc(ctx, d.stopUploading)()
	defer d.stopUploading()
	d.mu.Lock()
	d.closed = true
	for conn := range d.conns {
		_ = conn.(*net.UnixConn).CloseRead() // a set-up's daemon may hold one open
	}
	d.mu.Unlock()
	d.working.Wait()
	for _, k := range d.ranks {
		err = errors.Join(err, k.awaitUpload())
		k.log.Close()
	}
	home.Remove(d.Socket + cacheSuffix)
	last := ranksync.Call{Close: true, Progress: d.progressOf(d.ranks...)}
	_ = errors.Join(d.counts.Close(), os.Remove(d.Socket+countsSuffix))
	_, _ = d.ask(context.Background(), d.ranks[0], last) // likewise
	return err
}
