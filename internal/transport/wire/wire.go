// Package wire forwards to jsonlines, mtls and sockets, until its callers have moved there.
package wire

import (
	"io"

	"github.com/corral-ml/corral/internal/transport/jsonlines"
	"github.com/corral-ml/corral/internal/transport/mtls"
	"github.com/corral-ml/corral/internal/transport/sockets"
)

// The moved types.
type (
	Key           = mtls.Key
	Sender[T any] = jsonlines.Sender[T]
)

// The moved functions.
var (
	NewKey, KeyFrom, LoadKey = mtls.NewKey, mtls.KeyFrom, mtls.LoadKey
	Accept, WatchPeer        = sockets.Accept, sockets.KeepAlive
)

// Receive is jsonlines.Receive.
func Receive[T any](r io.Reader) <-chan T { return jsonlines.Receive[T](r) }

// NewSender is jsonlines.NewSender.
func NewSender[T any](w io.Writer) *Sender[T] { return jsonlines.NewSender[T](w) }
