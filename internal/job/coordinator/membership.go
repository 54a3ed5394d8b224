package coordinator

import (
	"bytes"
	"compress/flate"
	"encoding/json"
	"fmt"
	"sync"
)

// A Membership says who takes part in an attempt.
type Membership struct {
	// Peers holds every role's replicas, in order.
	Peers map[string][]Peer
	// Members lists the replicas of the agent's role that take part, in the order of their ranks.
	Members []int
}

// packers are reused, since each one allocates a megabyte.
var packers = sync.Pool{New: func() any {
	w, _ := flate.NewWriter(nil, flate.BestSpeed) // which is a valid level
	return w
}}

// pack encodes the membership once for all of a role's agents. Each needs all of it, and host names compress well.
func (r Membership) pack() []byte {
	var packed bytes.Buffer
	w := packers.Get().(*flate.Writer)
	defer packers.Put(w)
	w.Reset(&packed)
	// Neither can fail in memory.
	_ = json.NewEncoder(w).Encode(r)
	_ = w.Close()
	return packed.Bytes()
}

// Unpack fills in the Membership of a start that has arrived.
func (s *Start) Unpack() error {
	if err := json.NewDecoder(flate.NewReader(bytes.NewReader(s.Packed))).Decode(&s.Membership); err != nil {
		return fmt.Errorf("read the list of replicas: %w; every node must run the same version of Corral", err)
	}
	return nil
}
