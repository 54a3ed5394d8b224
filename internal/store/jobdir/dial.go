package jobdir

import (
	"context"
	"fmt"
	"net"
	"os"

	"github.com/corral-ml/corral/internal/transport/wire"
	"github.com/corral-ml/corral/spec"
)

// Dial implements backend.Scheduler.
func (s Store) Dial(ctx context.Context, id string) (net.Conn, error) {
	dir, record, err := s.Open(id)
	if err != nil {
		return nil, err
	}
	presence, lives := s.Probe(ctx, dir, record), dir.Lives()
	if presence.State != spec.Running || len(lives) == 0 {
		return nil, fmt.Errorf("%s is not running", id)
	}
	key, err := wire.LoadKey(dir.Key())
	if err != nil {
		return nil, err
	}
	address, _ := os.ReadFile(dir.Address(lives[len(lives)-1])) // a tunnel may need none
	if s.Tunnel == nil {
		return key.Dial(ctx, string(address))
	}
	tunnel, err := s.Tunnel(ctx, record, string(address))
	if err != nil {
		return nil, err
	}
	return key.Secure(ctx, tunnel)
}
