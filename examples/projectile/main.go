// Command projectile finds the angle at which a ball flies furthest through air,
// with simulators that are remote actors. It needs no Python and no corral command.
//
//	go run ./examples/projectile
//	CGO_ENABLED=0 go run ./examples/projectile -pool slurm -nodes 2
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"slices"

	"github.com/corral-ml/corral"
	"github.com/corral-ml/corral/actor"
)

var throw = actor.MethodOf((*Simulator).Throw)

func main() {
	actor.Register("Simulator", NewSimulator)
	corral.Init()

	var options actor.PoolOptions
	flag.StringVar(&options.Pool, "pool", "local", "a scheduler, or a pool's handle")
	flag.IntVar(&options.Nodes, "nodes", 0, "how many nodes a new pool has")
	flag.Parse()
	if err := search(context.Background(), options); err != nil {
		log.Fatal(err)
	}
}

func search(ctx context.Context, options actor.PoolOptions) error {
	pool, err := actor.Connect(ctx, options)
	if err != nil {
		return err
	}
	defer pool.Close()
	simulators := make([]*actor.Handle, 4)
	for seed := range simulators {
		simulators[seed], err = pool.Start(ctx, "Simulator", actor.Options{}, seed)
		if err != nil {
			return err
		}
	}
	var throws []*actor.Future[float64]
	for degrees := range 90 {
		throws = append(throws, throw.Go(ctx, simulators[degrees%len(simulators)],
			Launch{Speed: 40, Degrees: float64(degrees)}))
	}
	distances, err := actor.All(ctx, throws...)
	if err != nil {
		return err
	}
	furthest := slices.Max(distances)
	fmt.Printf("at 40 m/s, %d degrees flies furthest: %.0f m\n", slices.Index(distances, furthest), furthest)
	return nil
}
