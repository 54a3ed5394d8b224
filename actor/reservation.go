package actor

import (
	"context"

	"github.com/corral-ml/corral/internal/pool/protocol"
)

// A Strategy says how a reservation's bundles are placed on the nodes.
type Strategy string

// The strategies. Pack and Spread are preferences, and the strict ones are requirements.
const (
	Pack         Strategy = "pack"
	Spread       Strategy = "spread"
	StrictPack   Strategy = "strict_pack"
	StrictSpread Strategy = "strict_spread"
)

// A Reservation is bundles of resources, each on one node. It lasts while it or any actor in it is in use.
type Reservation struct {
	reference
	// Bundles are in the order in which they were asked for.
	Bundles []*Bundle
}

// A Bundle is one part of a reservation. Give it to an actor in Options.
type Bundle struct {
	reservation *reference
	index       int
}

// Reserve waits until all the bundles have room at once, and takes nothing until then.
func (p *Pool) Reserve(ctx context.Context, strategy Strategy, bundles ...map[string]float64) (*Reservation, error) {
	request := protocol.Message{Op: protocol.Reserve, Text: string(strategy)}
	for _, bundle := range bundles {
		request.Bundles = append(request.Bundles, bundle)
	}
	id, err := p.client.Create(ctx, request)
	if err != nil {
		return nil, publicError(err)
	}
	r := &Reservation{reference: p.newReference(id)}
	if err := r.ask(ctx, protocol.Await); err != nil {
		r.release()
		return nil, err
	}
	for i := range bundles {
		r.Bundles = append(r.Bundles, &Bundle{&r.reference, i})
	}
	return r, nil
}

// Release gives the resources back, and ends the actors that use them.
func (r *Reservation) Release() {
	_ = r.ask(context.Background(), protocol.Kill) // it has been released already, or gone with its pool
	r.release()
}
