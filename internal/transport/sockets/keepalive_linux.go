package sockets

import "golang.org/x/sys/unix"

// limitRetransmission covers data in flight, during which no keep-alive probe is sent.
func limitRetransmission(fd uintptr) {
	_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(lostAfter.Milliseconds()))
}
