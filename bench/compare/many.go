package main

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	crowd       = 100
	crowdSteps  = 5
	crowdColumn = "100 agents, steps a second"

	sleepers = 1000
	// sleeperLanes is how many are falling asleep at one time.
	sleeperLanes = 8
)

// measureCrowd runs many agents at once. The clock starts when each has taken one step, and so has all that it needs.
func (c *contest) measureCrowd(ctx context.Context) error {
	return c.each(ctx, *rounds, []need{toRun}, func(ctx context.Context, h *heat) error {
		var arrivals sync.WaitGroup
		arrivals.Add(crowd)
		began := sync.OnceValue(func() time.Time {
			arrivals.Wait()
			return time.Now()
		})
		ended := make(chan time.Time, crowd)
		agents, ctx := errgroup.WithContext(ctx)
		for n := range crowd {
			agent := fmt.Sprint("crowd-", n)
			h.model.cast(agent, func(step int, _ []byte) move {
				switch step {
				case 2:
					arrivals.Done()
					began()
				case 2 + crowdSteps:
					ended <- time.Now()
				}
				if step >= 2+crowdSteps {
					return move{}
				}
				return smallStep(step)
			})
			agents.Go(func() error { return h.do(ctx, "run", agent) })
		}
		if err := agents.Wait(); err != nil {
			return err
		}
		if asked := h.model.replies.Load(); asked > crowd*(2+crowdSteps) {
			return fmt.Errorf("the model was asked %d times: a request was repeated, and would count as a step", asked)
		}
		var last time.Time
		for range crowd {
			last = <-ended
		}
		c.results.add(h.contender, crowdColumn, crowd*crowdSteps/last.Sub(began()).Seconds())
		return nil
	})
}

// measureSleepers has many agents take a step and wait. One round is enough: memory hardly varies.
func (c *contest) measureSleepers(ctx context.Context) error {
	return c.each(ctx, 1, []need{toSleep}, func(ctx context.Context, h *heat) error {
		lanes, laneCtx := errgroup.WithContext(ctx)
		lanes.SetLimit(sleeperLanes)
		for n := range sleepers {
			lanes.Go(func() error { return h.putToSleep(laneCtx, fmt.Sprint("sleeper-", n), nil) })
		}
		if err := lanes.Wait(); err != nil {
			return err
		}
		c.results.add(h.contender, "1,000 put to sleep, s", time.Since(h.began).Seconds())
		if err := pause(ctx, 5*time.Second); err != nil {
			return err
		}
		if own, ok := h.runner.(serving); ok { // Kernels are not this process's children, and would not count.
			if err := own.UntilNoPython(ctx); err != nil {
				return err
			}
		}
		resident, err := residentMB()
		if err != nil {
			return err
		}
		c.results.add(h.contender, "1,000 asleep, MB", resident)
		return nil
	})
}

// putToSleep returns once the agent has taken a step and been told to wait. Woken hears of its next request.
func (h *heat) putToSleep(ctx context.Context, agent string, woken chan<- time.Time) error {
	told := make(chan struct{})
	h.model.cast(agent, func(step int, _ []byte) move {
		switch step {
		case 1:
			return smallStep(step)
		case 2:
			close(told)
			return move{wait: true}
		default:
			woken <- time.Now()
			return move{}
		}
	})
	if err := h.do(ctx, "start", agent); err != nil {
		return err
	}
	_, err := receive(ctx, told)
	return err
}
