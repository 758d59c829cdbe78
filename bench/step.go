package main

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/bench/internal/harness"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
)

// steps is how many are timed in a round. Two more come first, which pay for starting the workflow
// and the kernel.
const steps, warmUp = 100, 2

// measureStep times an agent's step beside the floor: two empty activities on the same engine.
// The two take turns, so that a busy machine slows both.
func measureStep(ctx context.Context) error {
	var clock stepClock
	model := modeltest.Instant(func(n int) modeltest.Reply {
		clock.tick()
		return modeltest.Code(fmt.Sprintf("total = sum(range(%d))\nprint(total)", n))
	})
	return withRig(ctx, model, func(r *rig) error {
		empty, err := r.StartFloor(func(string) bool { return clock.tick() <= warmUp+steps })
		if err != nil {
			return err
		}
		defer empty.Stop()

		var floor, agent, ratio harness.Samples
		for round := range *rounds {
			if err := empty.Run(ctx, fmt.Sprint("floor-", round)); err != nil {
				return err
			}
			floor.Add(clock.lap())

			in := api.TurnInput{Prompt: "Count.", MaxSteps: warmUp + steps + 1}
			if err := r.turn(ctx, fmt.Sprint("round-", round), in, api.StatusExhausted); err != nil {
				return err
			}
			agent.Add(clock.lap())
			ratio = append(ratio, agent[round]/floor[round])
		}
		floor.Report("two empty activities (the floor)", "ms", 0)
		agent.Report("a step: a model call and a cell", "ms", 0)
		ratio.Report("a step, against the floor", "x", 1.25)
		return nil
	})
}

// stepClock hears of the start of each step.
type stepClock struct {
	mu    sync.Mutex
	ticks []time.Time
}

// tick returns the number of the step, in its lap.
func (c *stepClock) tick() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ticks = append(c.ticks, time.Now())
	return len(c.ticks)
}

// lap returns the mean time of the steps since the last lap.
func (c *stepClock) lap() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	timed := c.ticks[warmUp:]
	c.ticks = nil
	return timed[len(timed)-1].Sub(timed[0]) / time.Duration(len(timed)-1)
}
