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
	// running has a token for each call in hand.
	running chan struct{}
}

func work([]string) error {
	socket := os.Getenv(protocol.NodeVariable)
	life, err := strconv.ParseUint(os.Getenv(protocol.InstanceVariable), 10, 64)
	if err != nil {
		return errors.New("only a pool starts this")
	}
	c, _, err := client.Connect(context.Background(), socket, protocol.Message{Op: protocol.Hello, Client: life}, client.Hooks{})
	if err != nil {
		return err
	}
	lifeline, err := frame.Dial(socket)
	if err != nil {
		return err
	}
	_ = lifeline.Send(protocol.Message{Op: protocol.Work, Client: life}.Frame()) // the receive fails too
	order, unread := protocol.Receive(lifeline)
	if unread != nil {
		return nil // it is no longer wanted
	}
	slots := max(1, order.Actor.MaxConcurrency)
	pool := &Pool{client: c, turns: &turns{slots: slots, begun: map[uint64]uint64{}}}
	w := &worker{pool: pool, class: order.Actor.Interface.Class, running: make(chan struct{}, slots)}
	ctx, unwanted := context.WithCancel(context.WithValue(context.Background(), poolKey{}, w.pool))
	go func() {
		defer unwanted()
		_, _ = lifeline.Receive() // only its end comes
	}()
	actor, err := w.construct(ctx, order.Payload)
	if err != nil {
		_ = lifeline.Send(protocol.Message{Op: protocol.Died, Fault: faultOf("its constructor", err)}.Frame()) // or nobody waits to hear
		return nil
	}
	listener, err := net.Listen("unix", order.Socket)
	if err != nil {
		return err
	}
	c.KeepForErrands()
	go sockets.Accept(listener, func(conn net.Conn) { w.serve(ctx, frame.NewConn(conn)) })
	_ = lifeline.Send(protocol.Message{Op: protocol.Started}.Frame()) // ctx ends too
	<-ctx.Done()
	for range cap(w.running) {
		w.running <- struct{}{}
	}
	if closer, is := actor.Interface().(io.Closer); is {
		_ = lifeline.Send(protocol.Message{Op: protocol.Exiting, Flag: true}.Frame()) // or nobody waits for it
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
	if dial.Close(); err != nil {
		return
	}
	var sending sync.Mutex
	for {
		call, err := conn.Receive()
		var meta protocol.CallMeta
		if err != nil || call.Kind != frame.Call || len(call.Meta) > 0 && protocol.Decoding.Unmarshal(call.Meta, &meta) != nil {
			call.Close()
			return
		}
		w.running <- struct{}{}
		ctx := w.pool.turns.begin(ctx, turn{protocol.RunningCall{Caller: dial.Client, Number: call.ID}, call.Name})
		run := func() {
			w.pool.client.Adopt(meta.References...)
			answer := w.answer(ctx, call, dial.Client)
			w.pool.client.Unpin(meta.References...)
			w.pool.client.KeepForErrands()
			<-w.running
			sending.Lock()
			defer sending.Unlock()
			_ = conn.Send(answer) // the caller has gone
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
	data, holds, err := w.pool.encode(value)
	if err != nil {
		return frame.Payload{}, nil, errors.New("its result: " + err.Error())
	}
	defer w.pool.client.Unpin(holds...)
	payload, err := frame.NewPayload(frame.Plain, data)
	if err != nil {
		return payload, nil, err
	}
	w.pool.client.Grant(caller, holds)
	return payload, holds, nil
}
