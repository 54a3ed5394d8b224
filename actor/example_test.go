package actor_test

import (
	"context"
	"fmt"
	"log"

	"github.com/corral-ml/corral/actor"
)

type Counter struct{ total int }

func (c *Counter) Add(_ context.Context, amount int) (int, error) {
	c.total += amount
	return c.total, nil
}

func init() { actor.Register("Counter", func(start int) *Counter { return &Counter{start} }) }

// The program's main function has called corral.Init.
func Example() {
	ctx := context.Background()
	pool, err := actor.Connect(ctx, actor.PoolOptions{})
	if err != nil {
		log.Print(err)
		return
	}
	defer pool.Close()
	counter, err := pool.Start(ctx, "Counter", actor.Options{MaxMemoryMB: 300}, 10)
	if err != nil {
		log.Print(err)
		return
	}
	add := actor.MethodOf((*Counter).Add)
	fmt.Println(actor.All(ctx, add.Go(ctx, counter, 1), add.Go(ctx, counter, 2)))
	fmt.Println(add.Call(ctx, counter, 3))
	// Output:
	// [11 13] <nil>
	// 16 <nil>
}
