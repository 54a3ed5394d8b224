package warm

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"slices"
	"syscall"

	"github.com/corral-ml/corral/internal/host/process"
	"github.com/corral-ml/corral/internal/host/pycmd"
	"github.com/corral-ml/corral/internal/transport/wire"
)

// A wrapper, such as a shell script or uv, runs in every rank as it would cold. An interpreter that it starts calls the
// agent before it runs anything. If a template suits it, a fork takes over its arguments, environment and descriptors,
// and the interpreter stays as that worker's proxy: it passes signals on, and ends as the worker ends.

// SocketVariable tells an interpreter where to call.
const SocketVariable = "CORRAL_START"

// mostDescriptors is how many corral._warm.proxy sends at most.
const mostDescriptors = 64

// The answers to a call, and what follows a worker's.
const (
	answerCold   = "cold"       // run the script
	answerPassOn = "pass"       // the same, and let the interpreters that it starts call too
	answerWorker = "worker %d"  // its process id
	answerExit   = "exit %d %d" // a code, and a signal or 0
	refusedCode  = 126
)

// A call is what an interpreter says of itself. The rest is read from the kernel.
type call struct {
	Descriptors []int
	Inherited   json.RawMessage
	files       []*os.File
}

// ServeWrappers lets the interpreters that the role's command starts be warm. It comes before Prepare.
func (s *Starter) ServeWrappers(socket string) error {
	if !process.CanAdopt {
		return nil
	}
	listener, err := net.Listen("unixpacket", socket)
	if err != nil {
		return err
	}
	var ctx context.Context
	ctx, s.stopLoads = context.WithCancel(context.Background())
	s.listener, s.Command.Env = listener, append(slices.Clone(s.Command.Env), SocketVariable+"="+socket)
	go wire.Accept(listener, func(conn net.Conn) {
		defer conn.Close()
		// A caller that hears nothing starts cold, and one that has gone needs no answer.
		_, _ = conn.Write([]byte(s.serveProxy(ctx, conn.(*net.UnixConn))))
	})
	return nil
}

// serveProxy returns the last answer, once any worker has ended.
func (s *Starter) serveProxy(ctx context.Context, conn *net.UnixConn) string {
	c, err := receiveCall(conn)
	defer c.close()
	proxy, peerErr := process.Peer(conn)
	command, commandErr := process.CommandOf(proxy)
	if errors.Join(err, peerErr, commandErr) != nil {
		return answerCold
	}
	python, isPython := pycmd.Parse(command.Argv[0], command.Argv[1:])
	if err := pycmd.CheckLauncher(s.Role, command.Argv[0], command.Argv[1:]); err != nil {
		s.Abort(err)
		_, _ = conn.Read(make([]byte, 1)) // it waits to be stopped, so that its exit is not taken for the cause
		return fmt.Sprintf(answerExit, refusedCode, 0)
	}
	if launcher, _ := pycmd.Launcher(command.Argv[0], command.Argv[1:]); launcher != "" || !isPython {
		return answerCold
	}
	env := process.ParseEnv(command.Env)
	delete(env, SocketVariable)
	common := maps.Clone(env)
	maps.DeleteFunc(common, func(name, _ string) bool { return s.PerWorker(name) })
	command.Argv, command.Env, command.Tethered = command.Argv[:len(command.Argv)-len(python.Args)], common.List(), true

	p := s.programFor(ctx, command, python, process.Unlike(proxy))
	if p.template == nil && p.gainsNothing() {
		return answerPassOn // it may be a wrapper itself, as poetry and conda are
	} else if p.template == nil {
		return answerCold
	}
	if i := slices.IndexFunc(c.Descriptors, func(fd int) bool { return slices.Contains(p.template.Descriptors, fd) }); i >= 0 {
		s.Notify(fmt.Sprintf("cold start: the wrapper leaves descriptor %d open for Python; a number above 9 would start warm", c.Descriptors[i]))
		return answerCold
	}
	fork := request{Args: python.Args, Descriptors: c.Descriptors, files: c.files, Inherited: c.Inherited}
	fork.Env, fork.Unset = difference(process.ParseEnv(p.command.Env), env)
	if hasHungUp(conn) {
		return answerCold
	}
	workers := s.fork(p, []request{fork})
	if workers == nil {
		return answerCold
	}
	c.close()
	s.Reaper.Graft(workers[0], proxy)
	exit := follow(conn, workers[0])
	return fmt.Sprintf(answerExit, exit.Code, exit.Signal)
}

// follow names the worker to its proxy and waits for it. If the proxy is killed, so is the worker.
func follow(conn *net.UnixConn, worker *process.Child) process.Exit {
	_, _ = fmt.Fprintf(conn, answerWorker, worker.PID)
	go func() {
		_, _ = conn.Read(make([]byte, 1))
		if !worker.Exited() {
			_ = syscall.Kill(worker.PID, syscall.SIGKILL)
		}
	}()
	return worker.Wait()
}

// hasHungUp reports whether the caller has gone, as when its attempt was stopped during the imports.
func hasHungUp(conn *net.UnixConn) (gone bool) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			_, _, err := syscall.Recvfrom(int(fd), make([]byte, 1), syscall.MSG_PEEK)
			gone = !errors.Is(err, syscall.EAGAIN)
		})
	}
	return gone
}

func receiveCall(conn *net.UnixConn) (*call, error) {
	c := &call{}
	data, control := make([]byte, 1<<14), make([]byte, syscall.CmsgSpace(4*mostDescriptors))
	n, controlLength, _, _, err := conn.ReadMsgUnix(data, control)
	if err != nil {
		return c, err
	}
	messages, _ := syscall.ParseSocketControlMessage(control[:controlLength]) // the count below shows any loss
	for _, message := range messages {
		fds, _ := syscall.ParseUnixRights(&message)
		for _, fd := range fds {
			c.files = append(c.files, os.NewFile(uintptr(fd), "inherited"))
		}
	}
	if err = json.Unmarshal(data[:n], c); err == nil && len(c.files) != len(c.Descriptors) {
		err = errors.New("descriptors were lost")
	}
	return c, err
}

// close lets go of the caller's files, so that a pipe ends when the worker closes it.
func (c *call) close() {
	for _, file := range c.files {
		_ = file.Close()
	}
	c.files = nil
}
