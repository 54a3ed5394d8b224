package node

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/corral-ml/corral/internal/pool/protocol"
	"github.com/corral-ml/corral/internal/transport/frame"
	"github.com/corral-ml/corral/internal/transport/queue"
	"github.com/corral-ml/corral/internal/transport/reconnect"
)

// A peer is another node. Every node has a link to the head's node, and dials any other when it first needs to.
type peer struct {
	address string
	mu      sync.Mutex
	link    *yamux.Session
}

// A muxSide is yamux.Client or yamux.Server.
type muxSide func(io.ReadWriteCloser, *yamux.Config) (*yamux.Session, error)

// link multiplexes a stream into many, each with its own flow control, and serves those that the peer opens.
func (n *Node) link(stream *reconnect.Conn, side muxSide) *yamux.Session {
	const forever = 1 << 62 // only the reconnecting stream decides that the peer is dead
	link, _ := side(stream, &yamux.Config{
		AcceptBacklog: 1024, KeepAliveInterval: forever, ConnectionWriteTimeout: forever,
		MaxStreamWindowSize: 4 << 20, StreamCloseTimeout: time.Minute, LogOutput: io.Discard,
	}) // the settings are valid
	n.locked(func() { n.links[link] = true })
	go func() {
		defer n.locked(func() { delete(n.links, link) })
		for {
			opened, err := link.AcceptStream()
			if err != nil {
				return
			}
			go n.serveRemote(frame.NewConn(opened), link, stream)
		}
	}()
	return link
}

func (n *Node) serveConn(conn net.Conn) {
	if stream := n.acceptor.Accept(conn); stream != nil {
		n.link(stream, yamux.Server)
	}
}

func whyLost(stream *reconnect.Conn) error {
	if err := stream.Err(); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	return errors.New("it left")
}

// open starts a stream with its first message.
func open(link *yamux.Session, first protocol.Message) (*frame.Conn, error) {
	if link == nil {
		return nil, net.ErrClosed
	}
	stream, err := link.OpenStream()
	if err != nil {
		return nil, err
	}
	conn := frame.NewConn(stream)
	if err := conn.Send(first.Frame()); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// route returns a direct link to a node, or else the link to the head's node, which is nil on that node itself.
func (n *Node) route(id int) *yamux.Session {
	var p *peer
	n.locked(func() { p = n.peers[id] })
	if p == nil || id == headNode {
		return n.headLink
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.address != "" && (p.link == nil || p.link.IsClosed()) {
		ctx, cancel := context.WithTimeout(n.ctx, reconnect.SilenceLimit)
		defer cancel()
		dial := func(ctx context.Context) (net.Conn, error) { return n.key.Dial(ctx, p.address) }
		stream, err := reconnect.Dial(ctx, 0, dial)
		if err != nil {
			p.address, p.link = "", n.headLink // as where a firewall opens only the coordinator's port
		} else {
			p.link = n.link(stream, yamux.Client)
		}
	}
	return p.link
}

func (n *Node) serveRemote(conn *frame.Conn, link *yamux.Session, stream *reconnect.Conn) {
	defer conn.Close()
	switch first, err := protocol.Receive(conn); {
	case err != nil:
	case first.Op == protocol.Dial:
		n.relay(conn, first)
	case first.Op == protocol.Get:
		value := n.object(first.ID)
		defer value.Close()
		_ = conn.Send(value.Frame()) // the peer sees a failure too
	case first.Op == protocol.Join && first.Version != protocol.Version:
		const advice = "another version of Corral started it; use that one, or start a new pool"
		_ = conn.Send(protocol.Message{Fault: protocol.Faultf(protocol.Unavailable, advice)}.Frame())
	case first.Op == protocol.Join && first.Host != nil && n.head != nil:
		n.serveMember(conn, *first.Host, link, stream)
	}
}

// serveMember connects another node to the head, until it is lost.
func (n *Node) serveMember(conn *frame.Conn, host protocol.Host, link *yamux.Session, stream *reconnect.Conn) {
	outbox := queue.New[protocol.Message]()
	defer outbox.Close()
	defer context.AfterFunc(n.ctx, outbox.Close)()
	member := n.head.Join(host, func(m protocol.Message) { outbox.Put(m) })
	n.locked(func() {
		n.peers[member.ID()] = &peer{link: link}
		n.startWriter(func() { pump(outbox, conn, func(protocol.Message) {}) })
	})
	for {
		m, err := protocol.Receive(conn)
		if err != nil || m.Segment != nil {
			m.Close()
			break
		}
		n.head.Handle(member, m)
	}
	n.locked(func() { delete(n.peers, member.ID()) })
	n.head.Lose(member, whyLost(stream).Error())
}

// relay carries a caller's frames to an actor, or to the next node on the way.
func (n *Node) relay(caller *frame.Conn, dial protocol.Message) {
	defer dial.Close()
	var callee *frame.Conn
	var err error
	<-n.joined
	if dial.Node != n.id {
		callee, err = open(n.route(dial.Node), dial)
	} else {
		callee, err = frame.Dial(protocol.SocketOf(n.host.Socket, dial.ID))
		if err == nil {
			_ = callee.Send(dial.Frame()) // the splice sees a failure too
		}
	}
	if err != nil {
		caller.Close() // the caller then asks the head why
		return
	}
	frame.Splice(caller, callee)
}
