package keeper

import (
	"errors"
	"os"
	"os/exec"
	"syscall"

	"github.com/corral-ml/corral/internal/jobdir"
	"github.com/corral-ml/corral/internal/reexec"
)

// Mode is the first argument of a keeper process.
const Mode = "_keeper"

// The keeper's descriptors. The lifeline is a pipe whose end cancels the job,
// unless a byte comes first to say that the job is detached.
const (
	aliveFD    = 3
	lifelineFD = 4
)

// A Launch starts the keeper of a job.
type Launch struct {
	Dir              jobdir.Dir
	SDKDir, CacheDir string
	Env              []string
	Alive            *os.File
	// Stdin is for a job of one process, or nil.
	Stdin *os.File
	// Attached cancels the job when this process dies.
	Attached bool
}

// Start starts the keeper, in a session of its own.
func (l Launch) Start() error {
	path, argv, err := reexec.Command(Mode, string(l.Dir), l.SDKDir, l.CacheDir)
	if err != nil {
		return err
	}
	log, err := os.OpenFile(l.Dir.OwnLog(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	theirs, lifeline, err := os.Pipe()
	if err != nil {
		return err
	}
	defer theirs.Close()
	command := &exec.Cmd{
		Path: path, Args: argv, Env: l.Env, Dir: "/", Stdout: log, Stderr: log,
		ExtraFiles: []*os.File{l.Alive, theirs}, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if l.Stdin != nil {
		command.Stdin = l.Stdin
	}
	if !l.Attached {
		_, err = lifeline.Write([]byte{0})
	}
	if err == nil {
		err = command.Start()
	}
	if err != nil {
		return errors.Join(err, lifeline.Close())
	}
	go func() {
		_ = command.Wait() // the job's folder tells how it went
		_ = lifeline.Close()
	}()
	return nil
}
