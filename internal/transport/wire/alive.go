package wire

import (
	"crypto/tls"
	"net"
	"time"
)

// lostAfter is how long a peer's machine may fail to answer.
const lostAfter = 30 * time.Second

// WatchPeer makes a connection break when the machine at its other end is gone. That machine's kernel
// answers for it, so a process that is only suspended or busy is not taken for lost.
func WatchPeer(conn net.Conn) {
	if secured, is := conn.(*tls.Conn); is {
		conn = secured.NetConn()
	}
	if tcp, is := conn.(*net.TCPConn); is {
		const probes = 5
		pause := lostAfter / (probes + 1)
		_ = tcp.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true, Idle: pause, Interval: pause, Count: probes}) // else the defaults apply
		if raw, err := tcp.SyscallConn(); err == nil {
			_ = raw.Control(limitRetransmission)
		}
	}
}
