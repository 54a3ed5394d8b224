package agent

import (
	"cmp"
	"context"
	"errors"
	"os"
	"syscall"

	"github.com/corral-ml/corral/internal/host/fdlimit"
	"github.com/corral-ml/corral/internal/job/coordinator"
	"github.com/corral-ml/corral/internal/store/credential"
	"github.com/corral-ml/corral/internal/transport/jsonlines"
)

// manyProcesses is from where ranks, with a connection to each peer in each group, may outgrow the usual soft limit.
const manyProcesses = 32

// parent is what the agent hears from the process that started it.
type parent struct {
	forwarded chan coordinator.Report
	signals   chan string
	gone      chan struct{}
	// hurried ends when grace periods no longer apply.
	hurried context.Context
	// jobBroken ends when the job has failed, so that there is no point in joining it.
	jobBroken context.Context
}

func listenToParent() (Config, *parent, error) {
	instructions := jsonlines.Receive[Instruction](os.NewFile(instructionsFD, "instructions"))
	first := <-instructions
	if first.Config == nil {
		return Config{}, nil, errors.New("no instructions; only Corral itself starts agents")
	}
	withheld, err := credential.Take()
	if err != nil {
		return Config{}, nil, err
	}
	first.Config.App = credential.Restore(first.Config.App, withheld)
	if first.Config.App.Processes() >= manyProcesses {
		fdlimit.PassOn()
	}
	for fd := instructionsFD; fd <= instructionsFD+first.Config.Locks; fd++ {
		syscall.CloseOnExec(fd)
	}
	hurried, hurry := context.WithCancel(context.Background())
	broken, breakJob := context.WithCancelCause(context.Background())
	p := &parent{forwarded: make(chan coordinator.Report), signals: make(chan string, 1), gone: make(chan struct{}), hurried: hurried, jobBroken: broken}
	go func() {
		for instruction := range instructions {
			if instruction.Hurry {
				hurry()
			}
			if instruction.Signal != "" {
				go func() { p.signals <- instruction.Signal }()
			}
			if report := instruction.Forward; report != nil {
				if failure := cmp.Or(report.Lost, report.Abort); failure != nil && (report.Lost == nil || !coordinator.Expendable(first.Config.App, failure.Replica)) {
					breakJob(failure)
				}
				go func() { p.forwarded <- *report }() // the agent may still be connecting
			}
		}
		breakJob(errors.New("the keeper died"))
		close(p.gone)
		hurry()
	}()
	return *first.Config, p, nil
}
