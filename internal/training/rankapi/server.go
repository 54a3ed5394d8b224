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
	Group ranksync.Group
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

// A Server lasts for one attempt.
type Server struct {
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
func Open(c Config) (*Server, error) {
	listener, err := net.Listen("unix", c.Socket)
	if err != nil {
		return nil, err
	}
	s := &Server{Config: c, listener: listener}
	if c.Group.Ranks > 1 {
		if s.counts, err = createCounts(c.Socket+countsSuffix, c.First.LocalWorldSize); err != nil {
			return nil, errors.Join(err, listener.Close())
		}
	}
	s.stop.calls = make([]int, c.First.LocalWorldSize)
	s.waiting, s.stopWaiting = context.WithCancel(context.Background())
	s.uploading, s.stopUploading = context.WithCancel(context.Background())
	for place := range c.First.LocalWorldSize {
		k := &rank{Context: c.First, log: c.Recorder.Reports(c.Group.Attempt, c.LogRank+place)}
		k.Rank, k.LocalRank = k.Rank+place, place
		s.ranks = append(s.ranks, k)
	}
	if c.Group.Ranks > 1 {
		s.working.Go(s.answerSurveys)
	}
	go wire.Accept(listener, s.serve)
	return s, nil
}

// Requests returns how many there have been.
func (s *Server) Requests() int64 { return s.requests.Load() }

func (s *Server) ask(ctx context.Context, k *rank, call ranksync.Call) (ranksync.Answer, error) {
	call.Group, call.Rank = s.Group, k.Rank
	answer, err := s.Ask(ctx, call)
	if answer.Committed {
		s.Saved()
	}
	return answer, err
}

// admit counts a new connection among those that Close waits for, unless Close has begun.
func (s *Server) admit() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiting.Err() != nil {
		return false
	}
	s.working.Add(1)
	return true
}

func (s *Server) serve(conn net.Conn) {
	defer conn.Close()
	if !s.admit() {
		return
	}
	defer s.working.Done()
	// A daemon of the set-up command may hold a connection open after the ranks are gone.
	defer context.AfterFunc(s.waiting, func() { _ = conn.(*net.UnixConn).CloseRead() })()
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
		if k == nil && request.Op == Hello && 0 <= request.Place && request.Place < len(s.ranks) {
			k = s.ranks[request.Place]
		}
		if k == nil {
			return
		}
		s.requests.Add(1)
		if err == nil && request.Op == Report && request.Checkpoint == "" {
			k.progress.noteRow(request.Metrics)
			rows = append(rows, s.row(request.Metrics).Line()...)
			continue
		}
		if k.log.Write(rows); err != nil {
			return
		}
		rows = rows[:0]
		reply, err := s.answer(k, request)
		if err != nil {
			reply.Error = err.Error()
		}
		replies.Send(reply)
	}
}

func (s *Server) row(metrics json.RawMessage) reports.Record {
	// A secret that happens to match a number's digits is no leak.
	if masked := s.Secrets.Mask(string(metrics)); masked != string(metrics) && json.Valid([]byte(masked)) {
		metrics = json.RawMessage(masked)
	}
	return reports.Record{Metrics: metrics, Time: time.Now()}
}

func (s *Server) answer(k *rank, request Request) (reply Reply, err error) {
	switch request.Op {
	case Hello:
		reply.Context = &k.Context
	case Report:
		err = s.give(k, request)
	case Refuse:
		s.refuse(k, request)
	case Checkpoint:
		s.resumes.Do(s.Resumes)
		reply.Path, err = s.fetch(k)
	case ShouldStop:
		s.resumes.Do(s.Resumes)
		k.progress.note(func(p *ranksync.Progress) { p.Stops++ })
		reply.Stop = s.stop.ask(k.LocalRank, request)
	case Meet:
		var answer ranksync.Answer
		k.progress.noteMeeting(request.Raising)
		meeting := ranksync.Meeting{Kind: request.Kind, Data: request.Data}
		answer, err = s.ask(s.waiting, k, ranksync.Call{Meet: &meeting, Progress: s.progressOf(k)})
		reply.Data = answer.Data
	case End:
		err = s.end(k, request.Outcome)
	default:
		err = fmt.Errorf("this job's Corral knows no %q; its Python package is of another version", request.Op)
	}
	return reply, err
}

func (s *Server) end(k *rank, outcome *reports.Outcome) error {
	if outcome == nil {
		return errors.New("an end needs an outcome")
	}
	if outcome.Traceback == "" {
		if err := k.awaitUpload(); err != nil {
			return err
		}
	} else if s.Secrets.Mask(string(outcome.Value)) != string(outcome.Value) {
		outcome.Value = nil
	}
	outcome.Traceback = s.Secrets.Mask(outcome.Traceback)
	k.log.Write(reports.Record{Outcome: outcome}.Line())
	return nil
}

// Left tells the ranks that would wait for one that it has finished, or else been stopped.
func (s *Server) Left(place int, finished bool) {
	_, _ = s.ask(s.waiting, s.ranks[place], ranksync.Call{Finished: finished, Stopped: !finished}) // without a hub the attempt ends anyway
}

// Close is for when the ranks are gone. It stores what they had sent, lets uploads go on
// until ctx ends, and returns the failure of one that no rank has heard of.
func (s *Server) Close(ctx context.Context) (err error) {
	_ = s.listener.Close()
	s.mu.Lock()
	s.stopWaiting()
	s.mu.Unlock()
	defer context.AfterFunc(ctx, s.stopUploading)()
	defer s.stopUploading()
	s.working.Wait()
	for _, k := range s.ranks {
		err = errors.Join(err, k.awaitUpload())
		k.log.Close()
	}
	home.Remove(s.Socket + cacheSuffix)
	last := ranksync.Call{Close: true, Progress: s.progressOf(s.ranks...)}
	_ = errors.Join(s.counts.Close(), os.Remove(s.Socket+countsSuffix))
	_, _ = s.ask(context.Background(), s.ranks[0], last) // likewise
	return err
}
