package agent

import (
	"context"
	"log"
	"net"
	"time"

	"github.com/corral-ml/corral/internal/host/process"
	"github.com/corral-ml/corral/internal/job/coordinator"
	"github.com/corral-ml/corral/internal/pool/node"
	"github.com/corral-ml/corral/internal/pool/protocol"
	"github.com/corral-ml/corral/internal/training/reports"
	"github.com/corral-ml/corral/internal/transport/wire"
)

// rejoinPause is how long a node that has lost the head waits before it joins again, with no actors.
const rejoinPause = time.Second

// preparePool makes the replica a pool's node, in the place of finding a command.
func (a *agent) preparePool(env process.Env) error {
	settings, err := protocol.SettingsOf(a.role)
	if err != nil {
		return err
	}
	key, err := wire.LoadKey(a.KeyFile)
	if err != nil {
		return err
	}
	writes := make(chan node.Write, 64)
	go func() {
		for range a.inbox.ready {
			for _, m := range a.inbox.drain() {
				if m.kind == "write" {
					writes <- node.Write{PID: m.pid, Write: a.writeOf(m)}
				}
			}
		}
	}()
	bind, _, _ := net.SplitHostPort(a.Bind) // the keeper wrote it
	a.site = &node.Site{
		Role: a.role, Replica: a.Replica, Settings: settings, Hostname: a.hostname, Host: a.Host, Bind: bind, Key: key,
		Socket: a.Socket + ".pool", WorkDir: a.WorkDir, Env: a.hookedEnv(env), Reaper: a.reaper, Recorder: a.recorder, Writes: writes,
		Carriers: a.carriers, Finish: func() { go a.reports.Send(coordinator.Report{Finish: true}) },
		DeathRecord: func(dead protocol.DeadActor) []byte { return reports.Record{Dead: &dead}.Line() },
		DialHead: func(ctx context.Context) (net.Conn, error) {
			conn, err := dial(ctx, key, a.AddressFile)
			if err != nil {
				return nil, err
			}
			return coordinator.ReachPool(conn)
		},
	}
	return nil
}

// servePool is a pool's attempt, which lasts until ctx ends.
func (a *agent) servePool(ctx context.Context) {
	for {
		err := node.Serve(ctx, *a.site)
		if ctx.Err() != nil {
			return
		} else if a.Replica == 0 {
			a.abortStart(err)
			return
		}
		log.Printf("node %d lost the pool's head: %v", a.Replica, err)
		select {
		case <-time.After(rejoinPause):
		case <-ctx.Done():
			return
		}
	}
}
