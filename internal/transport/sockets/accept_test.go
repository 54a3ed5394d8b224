package sockets

import (
	"net"
	"syscall"
	"testing"
	"testing/synctest"
)

// A scriptedListener returns each of its errors in turn, where nil stands for a connection.
type scriptedListener struct {
	net.Listener
	errs []error
}

func (l *scriptedListener) Accept() (net.Conn, error) {
	err := l.errs[0]
	l.errs = l.errs[1:]
	return nil, err
}

func TestAcceptOutlastsErrorsAndEndsWithItsListener(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		served := make(chan net.Conn, 4)
		listener := &scriptedListener{errs: []error{nil, syscall.EMFILE, nil, net.ErrClosed}}
		Accept(listener, func(conn net.Conn) { served <- conn })
		synctest.Wait()
		if len(served) != 2 {
			t.Errorf("served %d connections, want 2", len(served))
		}
	})
}
