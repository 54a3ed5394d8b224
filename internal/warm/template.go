package warm

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/corral-ml/corral/internal/logs"
	"github.com/corral-ml/corral/internal/process"
)

const (
	// bootVariable tells sitecustomize.py which module to run in place of the script.
	bootVariable = "CORRAL_BOOT"
	// forkLimit ends the wait for a template that is suspended or stuck.
	forkLimit    = 30 * time.Second
	messageLimit = 1 << 20
)

// scan has the job's interpreter read the script. Its command line runs no user code.
func (s *Starter) scan(ctx context.Context) (source, error) {
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return source{}, err
	}
	defer null.Close()
	ours, theirs, err := socketPair(syscall.SOCK_STREAM)
	if err != nil {
		return source{}, err
	}
	defer ours.Close()
	target := []string{"script", s.python.Script}
	if s.python.Module != "" {
		target = []string{"module", s.python.Module}
	}
	command := s.Command
	command.Argv = slices.Concat(command.Argv[:1], s.python.Options, []string{"-c", "pass"}, target)
	command.Env = append(slices.Clone(command.Env), bootVariable+"=scan")
	command.Files = []*os.File{null, null, null, theirs}
	child, err := s.Reaper.Start(command)
	if err = errors.Join(err, theirs.Close()); err != nil {
		return source{}, err
	}
	defer context.AfterFunc(ctx, func() { _ = ours.Close() })()
	output, err := io.ReadAll(ours)
	if err != nil {
		s.Reaper.Kill(func(info process.Info) bool { return info.Session == child.PID })
		return source{}, err
	}
	child.Wait()
	return parseSource(string(output))
}

// A template is a running corral._template.
type template struct {
	reaper  *process.Reaper
	child   *process.Child
	channel *net.UnixConn
	output  *logs.Capture
	buffer  []byte
	preloaded
}

// startTemplate returns once the modules are imported, or have failed to be. It takes output over.
func startTemplate(
	ctx context.Context, reaper *process.Reaper, command process.Command, stdin *os.File, output *logs.Capture, modules []string, folder string,
) (t *template, err error) {
	t = &template{reaper: reaper, output: output, buffer: make([]byte, messageLimit)}
	var theirs *os.File
	if t.channel, theirs, err = socketPair(syscall.SOCK_SEQPACKET); err != nil {
		output.Close()
		return nil, err
	}
	command.Env = append(slices.Clone(command.Env), bootVariable+"=template")
	command.Files = []*os.File{stdin, output.Stdout, output.Stderr, theirs}
	t.child, err = reaper.Start(command)
	if err = errors.Join(err, theirs.Close()); err == nil {
		defer context.AfterFunc(ctx, func() { _ = t.channel.Close() })()
		if err = t.send(map[string]any{"modules": modules, "folder": folder}); err == nil {
			err = t.receive(&t.preloaded)
		}
	}
	if err != nil {
		t.close()
		return nil, fmt.Errorf("the template did not start: %w", err)
	}
	return t, nil
}

func (t *template) fork(workers []Worker) ([]*process.Child, error) {
	if err := t.channel.SetDeadline(time.Now().Add(forkLimit)); err != nil {
		return nil, err
	}
	return t.reaper.Adopt(func() (pids []int, err error) {
		for i, worker := range workers {
			request := map[string]any{"env": worker.Env, "args": worker.Args, "last": i == len(workers)-1}
			if err := t.send(request, int(worker.Output.Stdout.Fd()), int(worker.Output.Stderr.Fd())); err != nil {
				return nil, err
			}
		}
		err = t.receive(&pids)
		return pids, err
	})
}

func (t *template) send(message any, fds ...int) error {
	data, err := json.Marshal(message)
	if err != nil {
		return err
	}
	var rights []byte
	if len(fds) > 0 {
		rights = syscall.UnixRights(fds...)
	}
	_, _, err = t.channel.WriteMsgUnix(data, rights, nil)
	return err
}

func (t *template) receive(message any) error {
	data := t.buffer
	n, err := t.channel.Read(data)
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) {
		return errors.New("it died")
	} else if err != nil {
		return err
	}
	return json.Unmarshal(data[:n], message)
}

// close ends the template, and any fork of it that has not become a worker.
func (t *template) close() {
	if t.child != nil {
		t.reaper.Kill(func(info process.Info) bool { return info.Session == t.child.PID })
	}
	_ = t.channel.Close()
	t.output.Close()
}

func socketPair(kind int) (ours *net.UnixConn, theirs *os.File, err error) {
	syscall.ForkLock.RLock()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, kind, 0)
	if err == nil {
		syscall.CloseOnExec(fds[0])
		syscall.CloseOnExec(fds[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	file, theirs := os.NewFile(uintptr(fds[0]), "channel"), os.NewFile(uintptr(fds[1]), "channel")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, nil, errors.Join(err, theirs.Close())
	}
	return conn.(*net.UnixConn), theirs, nil
}
