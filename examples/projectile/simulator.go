package main

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/corral-ml/corral/actor"
)

const (
	gravity = 9.81
	drag    = 0.006 // per metre: about a baseball's
	tick    = 0.001
)

// A Simulator throws balls.
type Simulator struct{ random *rand.Rand }

// NewSimulator returns a simulator whose random throws follow from seed.
func NewSimulator(seed uint64) *Simulator { return &Simulator{rand.New(rand.NewPCG(seed, 0))} }

// A Launch is how a ball is thrown.
type Launch struct{ Speed, Degrees float64 }

// Throw returns how many metres away the ball lands.
func (*Simulator) Throw(_ context.Context, launch Launch) (float64, error) {
	if launch.Speed <= 0 || launch.Speed > 100 {
		return 0, fmt.Errorf("the speed must be above 0 and at most 100 m/s, not %v", launch.Speed)
	}
	sin, cos := math.Sincos(launch.Degrees * math.Pi / 180)
	var x, y float64
	for across, up := launch.Speed*cos, launch.Speed*sin; y >= 0; {
		slowing := drag * math.Hypot(across, up)
		across, up = across-slowing*across*tick, up-(gravity+slowing*up)*tick
		x, y = x+across*tick, y+up*tick
	}
	return x, nil
}

// A Batch is throws, as rows of speed and angle, and their distances.
type Batch struct {
	Launches  actor.Array[float32] `json:"launches"`
	Distances actor.Array[float32] `json:"distances"`
}

// RandomThrows makes a batch for a learner.
func (s *Simulator) RandomThrows(ctx context.Context, count int) (batch Batch, err error) {
	batch.Launches.Shape = []int{count, 2}
	for range count {
		launch := Launch{Speed: 5 + 45*s.random.Float64(), Degrees: 90 * s.random.Float64()}
		distance, err := s.Throw(ctx, launch)
		if err != nil {
			return batch, err
		}
		batch.Launches.Data = append(batch.Launches.Data, float32(launch.Speed), float32(launch.Degrees))
		batch.Distances.Data = append(batch.Distances.Data, float32(distance))
	}
	return batch, nil
}
