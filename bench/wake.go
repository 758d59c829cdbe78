package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/bench/internal/harness"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

// measureWake times a wake, from the client's call to the first line of the cell that follows, for
// an agent whose kernel has hibernated.
func measureWake(ctx context.Context) error {
	var thinking atomic.Int64
	model := modeltest.Instant(func(n int) modeltest.Reply {
		if n == 1 {
			return modeltest.Code(smallState + "\nimport time\nawait runtime.wait()")
		}
		time.Sleep(time.Duration(thinking.Load()))
		return modeltest.Code("began = time.time_ns()\nnorm(points[count])\nawait runtime.wait(reason=str(began))")
	})
	return withRig(ctx, model, func(r *rig) error {
		turn, err := r.Agents.Start(ctx, "sleeper", api.TurnInput{Prompt: "Sleep."})
		if err != nil {
			return err
		}
		if _, err := nextWait(ctx, turn); err != nil {
			return err
		}
		for _, kind := range []struct {
			what     string
			rest     func(context.Context) error
			thinking time.Duration
		}{
			{"a wake to the first line, with a spare kernel", r.untilHibernated, 0},
			{"the same with no Python process at all", r.UntilNoPython, 0},
			{"that again, beyond a model that takes 500 ms", r.UntilNoPython, 500 * time.Millisecond},
		} {
			thinking.Store(int64(kind.thinking))
			var delays harness.Samples
			for range *rounds {
				if err := kind.rest(ctx); err != nil {
					return err
				}
				delay, err := r.timeWake(ctx)
				if err != nil {
					return err
				}
				delays.Add(delay - kind.thinking)
			}
			delays.Report(kind.what, "ms", 100)
		}
		return nil
	})
}

func (r *rig) untilHibernated(ctx context.Context) error {
	bench, err := kernel.New(kernel.Config{Dir: r.DataDir})
	if err != nil {
		return err
	}
	defer bench.Close()
	return harness.Until(ctx, func() (bool, error) {
		row, err := r.Store.Session(ctx, "sleeper")
		return !bench.Lives(row.Kernel), err
	})
}

func (r *rig) timeWake(ctx context.Context) (time.Duration, error) {
	began := time.Now()
	turn, err := r.Agents.Wake(ctx, "sleeper", api.Wake{})
	if err != nil {
		return 0, err
	}
	reason, err := nextWait(ctx, turn)
	if err != nil {
		return 0, err
	}
	nanos, err := strconv.ParseInt(reason, 10, 64)
	return time.Unix(0, nanos).Sub(began), err
}

// nextWait returns the reason of the wait that the turn's next cell must end in.
func nextWait(ctx context.Context, turn *starter.Turn) (string, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var result store.ToolResult
	_, err := turn.Follow(ctx, func(update starter.Update) {
		if update.Event == nil || ctx.Err() != nil {
			return
		}
		if body, ok := update.Event.Body.(store.ToolResult); ok {
			result = body
			stop()
		}
	})
	if result.Wait == nil {
		return "", errors.Join(err, fmt.Errorf("the cell did not wait: %s", result.Content))
	}
	return result.Wait.Reason, nil
}
