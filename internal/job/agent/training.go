package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/corral-ml/corral/internal/host/process"
	"github.com/corral-ml/corral/internal/job/coordinator"
	"github.com/corral-ml/corral/internal/store/logs"
	"github.com/corral-ml/corral/internal/store/storage"
	"github.com/corral-ml/corral/internal/training/checkpoint"
	"github.com/corral-ml/corral/internal/training/rankapi"
	"github.com/corral-ml/corral/internal/training/ranksync"
	"github.com/corral-ml/corral/internal/training/reports"
)

// run returns where the replica's checkpoints go. A job's teams each have a folder.
func (a *agent) run() string {
	run := a.Run
	if len(a.App.Roles) > 1 {
		run += "/" + a.role.Name
	}
	if a.role.RestartsAlone() && a.role.NumReplicas > 1 {
		run += fmt.Sprint("/", a.Replica)
	}
	return run
}

// fleetingStore takes no checkpoint, since the job would succeed and leave none.
type fleetingStore struct{ storage.Store }

func (fleetingStore) Put(context.Context, string, io.Reader, int64) error {
	return errors.New("it would end with this pod; add -cfg volume=CLAIM, or give a storage such as s3://BUCKET")
}

// ranksStore returns the store that the ranks' files go to.
func (a *agent) ranksStore(env process.Env) (storage.Store, error) {
	store, err := storage.New(a.run(), env)
	if a.Fleeting && a.role.Checkpoints.Storage == "" {
		store = fleetingStore{store}
	}
	return store, err
}

func (a *agent) prepareTraining(env process.Env) error {
	store, err := a.ranksStore(env)
	a.storage, a.storageEnv = &rankapi.Storage{Store: store}, env
	a.checkpointLog = a.recorder.Reports(0, logs.CheckpointsRank)
	return err
}

// shelfOf serves the hub, in the first agent. No attempt starts before that agent has prepared.
func (a *agent) shelfOf(team ranksync.Group) (*checkpoint.Catalog, error) {
	role := a.App.Roles[team.Role]
	env := a.storageEnv
	if team.Role != a.Role {
		env = env.With(role.Env)
	}
	store, err := storage.New(team.Run, env)
	return &checkpoint.Catalog{Store: store, Policy: role.Checkpoints, Notify: a.notify, Record: func(record reports.Record) {
		if team.Run == a.run() {
			a.checkpointLog.Write(record.Line())
		}
	}}, err
}

func (a *agent) openDesk(start coordinator.Start) (*rankapi.Server, error) {
	each, nodeRank, replicas := a.role.ProcessesPerReplica(), a.nodeRank(start), len(start.Members)
	if a.role.RestartsAlone() {
		nodeRank, replicas = 0, 1
	}
	return rankapi.Open(rankapi.Config{
		Group:   ranksync.Group{Role: a.Role, Run: a.run(), Attempt: start.Attempt, Ranks: replicas * each, Replicas: replicas},
		First:   rankapi.Context{Rank: nodeRank * each, WorldSize: replicas * each, LocalWorldSize: each, NodeRank: nodeRank, Attempt: start.Attempt, Run: a.run()},
		LogRank: a.rankOf(start, 0), Socket: a.deskSocket(), Storage: a.storage, Recorder: a.recorder, Secrets: a.secrets, Ask: a.askHub,
		Resumes: func() { a.reports.Send(coordinator.Report{Resumes: true}) },
		Saved:   func() { a.reports.Send(coordinator.Report{Saved: &coordinator.Save{}}) },
	})
}

func (a *agent) deskSocket() string { return a.Socket + ".desk" }

func (a *agent) nodeRank(start coordinator.Start) int { return slices.Index(start.Members, a.Replica) }

func (a *agent) rankOf(start coordinator.Start, localRank int) int {
	return a.nodeRank(start)*a.role.ProcessesPerReplica() + localRank
}

// calls holds the calls of the hub that await an answer.
type calls struct {
	mu      sync.Mutex
	last    int
	pending map[int]chan ranksync.Answer
}

func (a *agent) askHub(ctx context.Context, call ranksync.Call) (ranksync.Answer, error) {
	answered := make(chan ranksync.Answer, 1)
	a.calls.mu.Lock()
	a.calls.last++
	call.ID = a.calls.last
	a.calls.pending[call.ID] = answered
	a.calls.mu.Unlock()
	a.reports.Send(coordinator.Report{Call: &call})
	select {
	case answer := <-answered:
		if answer.Error != "" {
			return answer, errors.New(answer.Error)
		}
		return answer, nil
	case <-ctx.Done():
		return ranksync.Answer{}, ctx.Err()
	case <-a.cutOff:
		return ranksync.Answer{}, errLostCoordinator
	}
}

func (c *calls) deliver(answer ranksync.Answer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pending[answer.ID] <- answer
	delete(c.pending, answer.ID)
}
