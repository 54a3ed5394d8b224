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
	"sync"
	"syscall"
	"time"

	"github.com/corral-ml/corral/internal/host/process"
	"github.com/corral-ml/corral/internal/store/logs"
)

const (
	// bootVariable tells sitecustomize.py which module to run in place of the script.
	bootVariable = "CORRAL_BOOT"
	// forkLimit ends the wait for a template that is suspended or stuck.
	forkLimit    = 30 * time.Second
	messageLimit = 1 << 20
)

// scan has the job's interpreter read the script. Its command line runs no user code.
func (p *program) scan(ctx context.Context) (source, error) {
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
	target := []string{"script", p.python.Script}
	if p.python.Module != "" {
		target = []string{"module", p.python.Module}
	}
	command := p.command
	command.Argv = slices.Concat(command.Argv[:1], p.python.Options, []string{"-c", "pass"}, target)
	command.Env = append(slices.Clone(command.Env), bootVariable+"=_warm.scan")
	command.Files = []*os.File{null, null, null, theirs}
	child, err := p.starter.startOwn(command)
	if err = errors.Join(err, theirs.Close()); err != nil {
		return source{}, err
	}
	defer context.AfterFunc(ctx, func() { _ = ours.Close() })()
	output, err := io.ReadAll(ours)
	if err != nil {
		p.starter.Reaper.Kill(func(info process.Info) bool { return info.Session == child.PID })
		return source{}, err
	}
	child.Wait()
	return parseSource(string(output))
}

// A template is a running corral._warm.template. It is safe for concurrent use.
type template struct {
	mu      sync.Mutex
	closed  bool
	reaper  *process.Reaper
	child   *process.Child
	channel *net.UnixConn
	output  *logs.Capture
	buffer  []byte
	preloaded
}

// imports is a template's first message.
type imports struct {
	Modules []string `json:"modules"`
	// Lazy are imported if this version has them. "MODULE:NAME" is what a module loads when it is asked for that name.
	Lazy []string `json:"lazy,omitempty"`
	// Folder is first on the script's sys.path.
	Folder string `json:"folder"`
}

// A request is for one worker. It is corral._warm.child.Request.
type request struct {
	Env   process.Env `json:"env,omitempty"`
	Unset []string    `json:"unset,omitempty"`
	Args  []string    `json:"args,omitempty"`
	// Descriptors are the numbers that the files are to have.
	Descriptors []int `json:"descriptors"`
	files       []*os.File
	// Inherited is what a proxy has said of itself.
	Inherited json.RawMessage `json:"inherited,omitempty"`
	// Count is how many workers start together.
	Count int `json:"count"`
}

// startTemplate returns once the modules are imported, or have failed to be. It takes output over.
func startTemplate(
	ctx context.Context, reaper *process.Reaper, start func(process.Command) (*process.Child, error),
	command process.Command, stdin *os.File, output *logs.Capture, imports imports,
) (t *template, err error) {
	t = &template{reaper: reaper, output: output, buffer: make([]byte, messageLimit)}
	var theirs *os.File
	if t.channel, theirs, err = socketPair(syscall.SOCK_SEQPACKET); err != nil {
		output.Close()
		return nil, err
	}
	command.Env = append(slices.Clone(command.Env), bootVariable+"=_warm.template")
	command.Files = []*os.File{stdin, output.Stdout, output.Stderr, theirs}
	t.child, err = start(command)
	if err = errors.Join(err, theirs.Close()); err == nil {
		defer context.AfterFunc(ctx, func() { _ = t.channel.Close() })()
		if err = t.send(imports); err == nil {
			err = t.receive(&t.preloaded)
		}
	}
	if err != nil {
		t.close()
		return nil, fmt.Errorf("the template did not start: %w", err)
	}
	return t, nil
}

func (t *template) fork(requests []request) ([]*process.Child, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.channel.SetDeadline(time.Now().Add(forkLimit)); err != nil {
		return nil, err
	}
	return t.reaper.Adopt(func() (pids []int, err error) {
		for _, request := range requests {
			request.Count = len(requests)
			if err := t.send(request, request.files...); err != nil {
				return nil, err
			}
		}
		err = t.receive(&pids)
		return pids, err
	})
}

// forecast has the template fork that many workers ahead of their requests.
func (t *template) forecast(count int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.channel.SetDeadline(time.Now().Add(forkLimit)) == nil {
		_ = t.send(map[string]int{"count": count}) // the next fork finds a template that has died
	}
}

func (t *template) send(message any, files ...*os.File) error {
	data, err := json.Marshal(message)
	if err != nil {
		return err
	}
	var fds []int
	for _, file := range files {
		fds = append(fds, int(file.Fd()))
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

// tooLate reports whether a worker's write may have had less effect than in a cold start.
func (t *template) tooLate(write Write) bool {
	return readOnImport(write.Name, t.Reads) && !write.byFramework()
}

// close ends the template, and any fork of it that has not become a worker. It may be called again.
func (t *template) close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		return
	}
	t.closed = true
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
