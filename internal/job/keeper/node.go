package keeper

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/corral-ml/corral/internal/store/jobdir"
	"github.com/corral-ml/corral/internal/store/journal"
	"github.com/corral-ml/corral/spec"
)

// nodePeriod is requestPeriod for a file system that many nodes share.
const nodePeriod = 500 * time.Millisecond

// A Node is where a scheduler has put one replica.
type Node struct {
	// Task is the replica's index in the request's tasks.
	Task int
	// Incarnation counts the times that the job has been requeued.
	Incarnation int
	// Granted is how many tasks the scheduler has started, if it replaces none.
	Granted int
	// Host is where other replicas reach it, by default its host name, and Port
	// where the coordinator listens, by default on any.
	Host string
	Port int
	// Tethered ends the job if the keeper on the submitting machine dies.
	Tethered bool
}

// Args returns the arguments with which ServeNode serves this node of the job in dir.
func (n Node) Args(dir jobdir.Dir) []string {
	encoded, _ := json.Marshal(n) // it holds only text and numbers
	return []string{string(dir), string(encoded)}
}

// ServeNode is Node.Serve as the main function of a mode.
func ServeNode(args []string) error {
	var n Node
	if len(args) != 2 || json.Unmarshal([]byte(args[1]), &n) != nil {
		return errors.New("only Corral itself starts this")
	}
	return n.Serve(args)
}

// Serve is the main function of the node's keeper, whose first argument is the job's folder.
func (n Node) Serve(args []string) error {
	signals := stopSignals()
	k, err := open(args, nodePeriod)
	if err != nil {
		return err
	}
	if log, err := openOwnLog(k.Dir); err == nil {
		_ = unix.Dup2(int(log.Fd()), 2) // else it goes to the scheduler
	}
	request := k.Record.Request
	if n.Task < 0 || n.Task >= len(request.Tasks) {
		return fmt.Errorf("the scheduler started task %d of a job that has %d", n.Task, len(request.Tasks))
	}
	// The other replicas wait for this one's coordinator, and so for the code.
	if n.Task == 0 && request.Workspace != nil {
		archive, err := os.Open(k.Record.Snapshot)
		if err == nil {
			err = errors.Join(request.Workspace.Unpack(archive, k.Dir.Code()), archive.Close())
		}
		if _, absent := os.Stat(k.Dir.Code()); absent != nil { // a requeued job has its copy already
			return errors.Join(err, absent)
		}
	}
	host, err := os.Hostname()
	if err != nil {
		return err
	}
	task, aborts := request.Tasks[n.Task], make(chan *spec.Failure)
	go func() {
		<-signals
		aborts <- &spec.Failure{
			Reason: spec.ReasonPreempted, Role: k.Record.App.Roles[task.Role].Name, Replica: task.Replica, Hostname: host,
			ExitCode: 128 + int(unix.SIGTERM), Signal: "SIGTERM", Message: "was told to leave by its scheduler",
		}
	}()
	if n.Tethered {
		go func() {
			for alive := true; alive; alive, _ = k.Dir.Alive() {
				time.Sleep(nodePeriod)
			}
			aborts <- &spec.Failure{Reason: spec.ReasonNodeLost, ExitCode: 1, Message: "the job's keeper process died, so its replicas ended the job"}
		}()
	}
	return (&team{Keeper: k, partial: true, host: cmp.Or(n.Host, host), bind: fmt.Sprint(":", n.Port), life: n.Incarnation, granted: n.Granted, aborts: aborts}).run(request.Tasks[n.Task : n.Task+1])
}

// RunReplica is for a keeper under Serve that has one replica of a job that spans machines, and returns when nothing of
// it is left. Host is where the others reach it. With aborts, a cancel is the caller's to pass on, and does not end the job.
func (k *Keeper) RunReplica(replica int, host string, aborts <-chan *spec.Failure) error {
	own := *k
	if aborts != nil {
		own.Cancelled = context.Background()
	}
	err := (&team{Keeper: &own, partial: true, host: host, bind: ":0", locks: []*os.File{k.alive}, aborts: aborts}).run([]jobdir.Task{{Replica: replica}})
	k.loss = own.loss
	return err
}

// Notice tells the user, from a keeper under Serve.
func (k *Keeper) Notice(text string) { k.note(journal.Event{Kind: journal.Noticed, Text: text}) }
