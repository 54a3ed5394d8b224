package process

import (
	"errors"
	"net"
)

// Peer is for warm starts, which need Linux.
func Peer(*net.UnixConn) (int, error) { return 0, errors.ErrUnsupported }

// CommandOf cannot see into other processes here.
func CommandOf(int) (Command, error) { return Command{}, errors.ErrUnsupported }

// Unlike cannot see into other processes here.
func Unlike(int) string { return "" }
