package warm

import (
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
	"github.com/corral-ml/corral/internal/transport/sockets"
)

// A wrapper, such as a shell script or uv, runs in every rank as it would cold. An interpreter that it starts calls the
// agent before it runs anything. If a template suits it, a fork takes over its arguments, environment and descriptors,
// and the interpreter stays as that worker's proxy: it passes signals on, and ends as the worker ends.

// SocketVariable tells an interpreter where to call.
const SocketVariable = "CORRAL_START"

// mostDescriptors is how many corral._warm.proxy sends at most.
const mostDescriptors = 64

// The answers to a call. A worker's proxy gets answerWorker, and later answerExit.
const (
	answerCold   = "cold"       // run the script
	answerPassOn = "pass"       // the same, and let the interpreters that it starts call too
	answerWorker = "worker %d"  // the worker's process id
	answerExit   = "exit %d %d" // a code, and a signal or 0
	refusedCode  = 126
)

// A call is what an interpreter says of itself. The rest is read from the kernel.
type call struct {
	Descriptors []int
	Inherited   json.RawMessage
	files       []*os.File
}

// ServeWrappers lets the interpreters that the role's command starts be warm. Call it before Plan.
func (p *Planner) ServeWrappers(socket string) error {
	if !process.CanAdopt {
		return nil
	}
	listener, err := net.Listen("unixpacket", socket)
	if err != nil {
		return err
	}
	p.listener, p.Command.Env = listener, append(slices.Clone(p.Command.Env), SocketVariable+"="+socket)
	go sockets.Accept(listener, func(conn net.Conn) {
		defer conn.Close()
		// A caller that gets no answer starts cold, and one that has gone needs none.
		_, _ = conn.Write([]byte(p.serveProxy(conn.(*net.UnixConn))))
	})
	return nil
}

// serveProxy returns the last answer to a call, once any worker has ended.
func (p *Planner) serveProxy(conn *net.UnixConn) string {
	c, err := receiveCall(conn)
	defer c.close()
	proxy, peerErr := process.Peer(conn)
	command, commandErr := process.CommandOf(proxy)
	if errors.Join(err, peerErr, commandErr) != nil {
		return answerCold
	}
	python, isPython := pycmd.Parse(command.Argv[0], command.Argv[1:])
	if err := pycmd.CheckLauncher(p.Role, command.Argv[0], command.Argv[1:]); err != nil {
		p.Abort(err)
		_, _ = conn.Read(make([]byte, 1)) // the caller waits to be stopped, or its exit would be taken for the cause
		return fmt.Sprintf(answerExit, refusedCode, 0)
	}
	if launcher, _ := pycmd.Launcher(command.Argv[0], command.Argv[1:]); launcher != "" || !isPython {
		return answerCold
	}
	env := process.ParseEnv(command.Env)
	delete(env, SocketVariable)
	common := maps.Clone(env)
	maps.DeleteFunc(common, func(name, _ string) bool { return p.PerWorker(name) })
	command.Argv, command.Env = command.Argv[:len(command.Argv)-len(python.Args)], common.List()

	e, err := p.entryFor(p.Cache.ctx, command, python, process.Unlike(proxy))
	switch {
	case err == nil && gainsNothing(e.cold):
		return answerPassOn // the caller may be a wrapper itself, as poetry and conda are
	case err != nil || e.cold != nil:
		return answerCold
	}
	for _, fd := range c.Descriptors {
		if slices.Contains(e.template.report.Descriptors, fd) {
			p.Notify(fmt.Sprintf(
				"cold start: the wrapper leaves descriptor %d open for Python; a number above 9 would start warm", fd))
			return answerCold
		}
	}
	if hasHungUp(conn) {
		return answerCold
	}
	request := Request{Args: python.Args, Descriptors: c.Descriptors, Files: c.files, Inherited: c.Inherited}
	request.Env, request.Unset = difference(process.ParseEnv(e.command.Env), env)
	worker, err := p.forkForProxy(e, request)
	if err != nil {
		p.Notify("cold start: " + err.Error())
		return answerCold
	}
	c.close()
	p.Cache.reaper.Graft(worker, proxy)
	exit := follow(conn, worker)
	return fmt.Sprintf(answerExit, exit.Code, exit.Signal)
}

// forkForProxy starts a worker, and notes its template for Observe.
func (p *Planner) forkForProxy(e *entry, request Request) (*process.Child, error) {
	p.mu.Lock()
	p.lastForked = e // the worker may write before Fork has returned
	p.mu.Unlock()
	workers, err := e.template.Fork(request)
	if err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.forks[workers[0].PID] = e
	return workers[0], nil
}

// follow tells the proxy of its worker, and waits for the worker. If the proxy is killed, so is the worker.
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

// close closes the caller's files, so that a pipe ends when the worker closes it.
func (c *call) close() {
	for _, file := range c.files {
		_ = file.Close()
	}
	c.files = nil
}
