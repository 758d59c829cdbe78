package main

import (
	"context"
	"fmt"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/bench/internal/harness"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
)

// measureFlood watches the worker's memory while a cell prints 1 GB.
func measureFlood(ctx context.Context) error {
	model := modeltest.Instant(func(n int) modeltest.Reply {
		if n == 1 {
			return modeltest.Code("line = 'x' * 999_999")
		}
		return modeltest.Code("for _ in range(1000): print(line)\nawait runtime.wait()")
	})
	return withRig(ctx, model, func(r *rig) error {
		if err := r.turn(ctx, "flood", api.TurnInput{Prompt: "Get ready.", MaxSteps: 1}, api.StatusExhausted); err != nil {
			return err
		}
		before, err := residentMB(r.Engine)
		if err != nil {
			return err
		}
		began := time.Now()
		turn, err := r.Agents.Start(ctx, "flood", api.TurnInput{Prompt: "Print.", CellBudget: api.Duration(5 * time.Minute)})
		if err != nil {
			return err
		}
		printed, most := make(chan error, 1), before
		go func() {
			_, err := nextWait(ctx, turn)
			printed <- err
		}()
		err = harness.Until(ctx, func() (bool, error) {
			resident, err := residentMB(r.Engine)
			most = max(most, resident)
			return len(printed) > 0, err
		})
		if err != nil {
			return err
		}
		fmt.Printf("a cell printed 1 GB in %.1f s; serve held %.0f MB before, and at most %.0f MB\n", time.Since(began).Seconds(), before, most)
		return <-printed
	})
}
