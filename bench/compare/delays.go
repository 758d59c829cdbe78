package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dormouse/dormouse/bench/internal/harness"
)

const (
	// triesPerRound is how often a short delay is timed for each of the rounds. A heat has them all, after one to warm up.
	triesPerRound = 3
	// thinking is how long the model takes to its first token. Whatever polls is by then at its resting rate.
	thinking   = 300 * time.Millisecond
	chainTasks = 10

	wakeColumn = "wake to request, ms"
)

// timeEach gives each entrant one heat of many tries, with a new agent for each.
func (c *contest) timeEach(ctx context.Context, n need, column string, try func(context.Context, *heat, string) (time.Duration, error)) error {
	return c.each(ctx, 1, []need{n}, func(ctx context.Context, h *heat) error {
		for i := range *rounds*triesPerRound + 1 {
			took, err := try(ctx, h, fmt.Sprint("try-", i))
			if err != nil {
				return err
			}
			if i > 0 {
				c.results.add(h.contender, column, harness.Milliseconds(took))
			}
		}
		return nil
	})
}

// measureToken times a token from the model's socket to a follower.
func (c *contest) measureToken(ctx context.Context) error {
	return c.timeEach(ctx, toStream, "first token, ms", func(ctx context.Context, h *heat, agent string) (time.Duration, error) {
		delay := make(chan time.Duration, 1)
		h.model.cast(agent, func(int, []byte) move {
			time.Sleep(thinking)
			select {
			case <-h.tokens: // It was the last try's.
			default:
			}
			sent := time.Now()
			return move{streaming: func() {
				seen, _ := receive(ctx, h.tokens) // If ctx has ended, the order fails.
				delay <- seen.Sub(sent)
			}}
		})
		if err := h.do(ctx, "follow", agent); err != nil {
			return 0, err
		}
		return receive(ctx, delay)
	})
}

// measureWake times a wake, from the order to the model's next request.
func (c *contest) measureWake(ctx context.Context) error {
	return c.timeEach(ctx, toWake, wakeColumn, func(ctx context.Context, h *heat, agent string) (time.Duration, error) {
		woken := make(chan time.Time, 1)
		if err := errors.Join(h.putToSleep(ctx, agent, woken), pause(ctx, time.Second)); err != nil {
			return 0, err
		}
		began := time.Now()
		if err := h.do(ctx, "wake", agent); err != nil {
			return 0, err
		}
		asked, err := receive(ctx, woken)
		return asked.Sub(began), err
	})
}

// measureChain times a chain of typed tasks, from the order to its result.
func (c *contest) measureChain(ctx context.Context) error {
	return c.timeEach(ctx, toChain, "a chain of 10 tasks, ms", func(ctx context.Context, h *heat, agent string) (time.Duration, error) {
		asked := 0
		h.model.cast(agent, func(step int, _ []byte) move {
			asked = step
			return move{text: "```json\n" + `{"summary": "A dormouse sleeps for half of the year."}` + "\n```"} // The orchestrator needs the fence.
		})
		began := time.Now()
		// Orders split at ". ", so the badge needs something after its full stop.
		tasks := slices.Repeat([]string{"Sum this up (" + badge(agent) + ")"}, chainTasks)
		err := h.order(ctx, "chain", agent, strings.Join(tasks, ". "))
		if err == nil && asked != chainTasks {
			err = fmt.Errorf("the model was asked %d times, not %d", asked, chainTasks)
		}
		return time.Since(began), err
	})
}

// measureStart times a contender from nothing, with its server, to the end of a run of one step.
func (c *contest) measureStart(ctx context.Context) error {
	return c.each(ctx, *rounds, []need{toRun}, func(ctx context.Context, h *heat) error {
		h.model.cast("first", upTo(1))
		if err := h.do(ctx, "run", "first"); err != nil {
			return err
		}
		c.results.add(h.contender, "start to first result, s", time.Since(h.began).Seconds())
		return nil
	})
}
