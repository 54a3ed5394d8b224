package actor

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"reflect"
	"strconv"
	"sync"

	"github.com/corral-ml/corral/internal/host/reexec"
	"github.com/corral-ml/corral/internal/pool/client"
	"github.com/corral-ml/corral/internal/pool/protocol"
	"github.com/corral-ml/corral/internal/transport/frame"
	"github.com/corral-ml/corral/internal/transport/sockets"
)

func init() { reexec.Register(protocol.WorkerMode, work) }

// A worker is the process of one actor.
type worker struct {
	pool    *Pool
	class   string
	methods methods
	// running has a token for each call that is running.
	running chan struct{}
}

func work([]string) error {
	socket := os.Getenv(protocol.NodeVariable)
	instance, err := strconv.ParseUint(os.Getenv(protocol.InstanceVariable), 10, 64)
	if err != nil {
		return errors.New("only a pool starts this")
	}
	hello := protocol.Message{Op: protocol.Hello, Client: instance}
	c, _, err := client.Connect(context.Background(), socket, hello, client.Hooks{})
	if err != nil {
		return err
	}
	node, err := frame.Dial(socket)
	if err != nil {
		return err
	}
	// The node closes this connection when the actor is no longer wanted. The reads see that, so sends go unchecked.
	tell := func(m protocol.Message) { _ = node.Send(m.Frame()) }
	tell(protocol.Message{Op: protocol.Work, Client: instance})
	assignment, err := protocol.Receive(node)
	if err != nil {
		return nil
	}
	slots := max(1, assignment.Actor.MaxConcurrency)
	pool := &Pool{client: c, tracker: &tracker{slots: slots, begun: map[uint64]uint64{}}}
	w := &worker{pool: pool, class: assignment.Actor.Interface.Class, running: make(chan struct{}, slots)}
	ctx, stop := context.WithCancel(context.WithValue(context.Background(), poolKey{}, w.pool))
	go func() {
		defer stop()
		_, _ = node.Receive() // nothing more comes before the close
	}()
	actor, err := w.construct(ctx, assignment.Payload)
	if err != nil {
		tell(protocol.Message{Op: protocol.Died, Fault: faultOf("its constructor", err)})
		return nil
	}
	listener, err := net.Listen("unix", assignment.Socket)
	if err != nil {
		return err
	}
	c.KeepAlive()
	go sockets.Accept(listener, func(conn net.Conn) { w.serve(ctx, frame.NewConn(conn)) })
	tell(protocol.Message{Op: protocol.Started})
	<-ctx.Done()
	for range cap(w.running) { // this waits for the running calls, and lets no more begin
		w.running <- struct{}{}
	}
	if closer, is := actor.Interface().(io.Closer); is {
		tell(protocol.Message{Op: protocol.Exiting, Flag: true})
		return closer.Close()
	}
	return nil
}

func (w *worker) construct(ctx context.Context, arguments frame.Payload) (actor reflect.Value, err error) {
	defer arguments.Close()
	constructor, err := registered(w.class)
	if err == nil {
		actor, err = w.pool.invoke(ctx, constructor, arguments)
	}
	if err == nil && actor.Kind() == reflect.Interface && actor.IsNil() {
		err = errors.New("it returned nil")
	}
	if err == nil {
		w.methods = methodsOf(actor)
	}
	return actor, err
}

// serve starts one caller's calls in order.
func (w *worker) serve(ctx context.Context, conn *frame.Conn) {
	defer conn.Close()
	dial, err := protocol.Receive(conn)
	dial.Close()
	if err != nil {
		return
	}
	var sending sync.Mutex
	for {
		call, meta, err := protocol.ReceiveCall(conn)
		if err != nil || call.Kind != frame.Call {
			call.Close()
			return
		}
		w.running <- struct{}{}
		id := protocol.RunningCall{Caller: dial.Client, Number: call.ID}
		ctx := w.pool.tracker.begin(ctx, runningCall{id, call.Name})
		run := func() {
			w.pool.client.Adopt(meta.References...)
			answer := w.answer(ctx, call, dial.Client)
			w.pool.client.Unpin(meta.References...)
			w.pool.client.KeepAlive()
			<-w.running
			sending.Lock()
			defer sending.Unlock()
			_ = conn.Send(answer) // it fails only if the caller has gone
			answer.Close()
		}
		if cap(w.running) == 1 {
			run()
		} else {
			go run()
		}
	}
}

func (w *worker) answer(ctx context.Context, call frame.Frame, caller uint64) frame.Frame {
	defer call.Close()
	answer := frame.Frame{Kind: frame.Result, ID: call.ID}
	var meta protocol.CallMeta
	var result reflect.Value
	method, err := w.methods.find(call.Name)
	if err == nil {
		result, err = w.pool.invoke(ctx, method, call.Payload)
	}
	if err == nil {
		answer.Payload, meta.References, err = w.encodeResult(result, caller)
	}
	if err != nil {
		answer.Kind, meta.Fault = frame.Failure, faultOf(w.class+"."+call.Name, err)
	}
	if err != nil || len(meta.References) > 0 {
		answer.Meta, _ = protocol.Encoding.Marshal(meta) // every field has an encoding
	}
	return answer
}

func (w *worker) encodeResult(result reflect.Value, caller uint64) (frame.Payload, []uint64, error) {
	var value any
	if result.IsValid() {
		value = result.Interface()
	}
	data, references, err := w.pool.encode(value)
	if err != nil {
		return frame.Payload{}, nil, errors.New("its result: " + err.Error())
	}
	defer w.pool.client.Unpin(references...)
	payload, err := frame.NewPayload(frame.Plain, data)
	if err != nil {
		return payload, nil, err
	}
	w.pool.client.Grant(caller, references)
	return payload, references, nil
}
