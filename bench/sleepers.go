package main

import (
	"context"
	"flag"
	"fmt"
	"regexp"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/bench/internal/harness"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
)

var sleepers = flag.Int("sleepers", 1000, "how many agents to put to sleep")

// sleeperLanes is how many agents are falling asleep, or waking, at one time.
const sleeperLanes = 32

var sleeperOrder = regexp.MustCompile(`(Remember|Add) (\d+)`)

// measureSleepers puts many agents to sleep, each with a number of its own, and counts what is left
// running. Then each is woken with a second number, and must answer with the sum.
func measureSleepers(ctx context.Context) error {
	var model *modeltest.Server
	model = modeltest.Start(func(req modeltest.Request) modeltest.Reply {
		model.Forget()
		switch order := sleeperOrder.FindStringSubmatch(req.Last().Content); {
		case order == nil:
			return modeltest.Text("That is no order.")
		case order[1] == "Remember":
			return modeltest.Code("mine = " + order[2] + "\nawait runtime.wait(86400)")
		default:
			return modeltest.Code("await runtime.finish(mine + " + order[2] + ")")
		}
	})
	return withRig(ctx, model, func(r *rig) error {
		before, err := r.footprint()
		if err != nil {
			return err
		}
		if err := r.eachSleeper(ctx, "put to sleep", r.putToSleep); err != nil {
			return err
		}
		asleep := time.Now()
		if err := r.UntilNoPython(ctx); err != nil {
			return err
		}
		fmt.Printf("%.0f s later there was no Python process\n", time.Since(asleep).Seconds())
		if err := r.reportRest(ctx, before); err != nil {
			return err
		}
		return r.eachSleeper(ctx, "woken, each with the right answer,", r.wakeSleeper)
	})
}

func (r *rig) eachSleeper(ctx context.Context, done string, do func(ctx context.Context, session string, n int) error) error {
	began := time.Now()
	lanes, ctx := errgroup.WithContext(ctx)
	lanes.SetLimit(sleeperLanes)
	for n := range *sleepers {
		lanes.Go(func() error { return do(ctx, fmt.Sprint("sleeper-", n), n) })
	}
	if err := lanes.Wait(); err != nil {
		return err
	}
	took := time.Since(began).Seconds()
	now, err := r.footprint()
	fmt.Printf("%d agents were %s in %.0f s, %.1f a second; serve has held at most %.0f MB\n",
		*sleepers, done, took, float64(*sleepers)/took, now.peakMB)
	return err
}

func (r *rig) putToSleep(ctx context.Context, session string, n int) error {
	turn, err := r.Agents.Start(ctx, session, api.TurnInput{Prompt: fmt.Sprint("Remember ", n)})
	if err == nil {
		_, err = nextWait(ctx, turn)
	}
	return err
}

func (r *rig) wakeSleeper(ctx context.Context, session string, n int) error {
	turn, err := r.Agents.Wake(ctx, session, api.Wake{Text: fmt.Sprint("Add ", 2*n)})
	if err != nil {
		return err
	}
	result, err := turn.Result(ctx)
	if err == nil && string(result.Output) != strconv.Itoa(3*n) {
		return fmt.Errorf("%s answered %q, not %d", session, result.Output, 3*n)
	}
	return err
}

// reportRest says what the agents cost while all of them sleep.
func (r *rig) reportRest(ctx context.Context, empty footprint) error {
	const watch = 20 * time.Second
	first, err := r.footprint()
	if err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(watch):
	}
	last, err := r.footprint()
	if err != nil {
		return err
	}
	harness.Samples{last.residentMB}.Report("serve, with all asleep", "MB", 500)
	harness.Samples{100 * (last.cpu - first.cpu).Seconds() / watch.Seconds()}.Report("its share of one core", "%", 0)
	for _, part := range footprintParts {
		harness.Samples{float64(last.bytes[part]-empty.bytes[part]) / 1e3 / float64(*sleepers)}.Report(part+", for each agent", "kB", 0)
	}
	return nil
}
