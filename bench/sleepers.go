package main

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/modeltest"
	"github.com/dormouse/dormouse/store"
)

var sleepers = flag.Int("sleepers", 1000, "how many agents to put to sleep")

// measureSleepers starts many agents at once, each of which sets a variable and sleeps, and counts
// what is left running.
func measureSleepers(ctx context.Context) error {
	model := modeltest.Instant(func(n int) modeltest.Reply {
		return modeltest.Code(fmt.Sprintf("mine = %d\nawait runtime.wait(86400)", n))
	})
	return withRig(ctx, model, func(r *rig) error {
		began := time.Now()
		for i := range *sleepers {
			if _, err := r.agents.Start(ctx, fmt.Sprint("sleeper-", i), api.TurnInput{Prompt: "Sleep."}); err != nil {
				return err
			}
		}
		err := until(ctx, func() (bool, error) {
			time.Sleep(time.Second) // Listing them all is no small read.
			rows, err := r.store.Sessions(ctx)
			awake := slices.ContainsFunc(rows, func(row store.Session) bool { return row.Status != api.StatusYielded })
			return len(rows) == *sleepers && !awake, err
		})
		if err != nil {
			return err
		}
		asleep := time.Now()
		if err := r.untilNoPython(ctx); err != nil {
			return err
		}
		resident, err := residentMB(r.Engine)
		fmt.Printf("%d agents were asleep after %.0f s; %.0f s later there was no Python process, and serve held %.0f MB\n",
			*sleepers, asleep.Sub(began).Seconds(), time.Since(asleep).Seconds(), resident)
		return err
	})
}
