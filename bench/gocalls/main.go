// Command gocalls measures calls from Go to a Go actor, and prints them as JSON.
package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/corral-ml/corral"
	"github.com/corral-ml/corral/actor"
)

type echo struct{}

func (echo) Echo(value int) int { return value }

func main() {
	actor.Register("Echo", func() echo { return echo{} })
	corral.Init()
	ctx := context.Background()
	pool, err := actor.Connect(ctx, actor.PoolOptions{})
	check(err)
	defer pool.Close()
	callee, err := pool.Start(ctx, "Echo", actor.Options{})
	check(err)
	check(callee.Ready(ctx))
	rate := func(batch int) float64 {
		count, began := 0, time.Now()
		for futures := make([]*actor.Future[int], batch); time.Since(began) < 2*time.Second; count += batch {
			for i := range futures {
				futures[i] = actor.Go[int](ctx, callee, "Echo", i)
			}
			for _, future := range futures {
				_, err := future.Get(ctx)
				check(err)
			}
		}
		return float64(count) / time.Since(began).Seconds()
	}
	fmt.Printf(`{"blocking": %f, "pipelined": %f}`+"\n", rate(1), rate(2000))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
