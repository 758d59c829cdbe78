package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"slices"
	"time"

	"github.com/dormouse/dormouse/bench/internal/harness"
)

var (
	patience = flag.Duration("patience", 3*time.Minute, "past step 500, a run that does not compact goes on only to a mark that it would reach in this time")
	longest  = flag.Int("steps", 10_000, "the last step of the first round; the others end at 500")
	chart    = flag.String("chart", "steps.svg", "where to draw the time of a step")
)

// marks are the steps whose time is reported.
var marks = []int{10, 100, fullRun, 1000, 10_000}

const (
	fullRun    = 500
	runColumn  = "500 steps, s"
	sizeColumn = "stored, MB"
)

func stepColumn(mark int) string { return fmt.Sprintf("step %d, ms", mark) }

// measureSteps takes one agent through a long run. The first round, which goes furthest, is drawn.
func (c *contest) measureSteps(ctx context.Context) error {
	var curves []curve
	err := c.each(ctx, *rounds, []need{toRun, toCompact}, func(ctx context.Context, h *heat) error {
		r := &longRun{heat: h, results: &c.results, last: *longest}
		if h.round > 0 {
			r.last = min(r.last, fullRun)
		}
		err := r.run(ctx)
		if h.round == 0 && len(r.times) > marks[0] {
			curves = append(curves, curve{h.name, r.times})
		}
		return err
	})
	if err != nil {
		return err
	}
	return c.draw(ctx, *chart, curves)
}

type longRun struct {
	*heat
	results *results
	last    int

	// A step's time is from the model's reply to the next request, so the clock stands while sizes are read.
	times   harness.Samples
	replied time.Time
	empty   float64 // the megabytes stored before the run
	failure error
}

func (r *longRun) run(ctx context.Context) (err error) {
	// Imports, connections and caches are not a step's cost.
	r.model.cast("warm-up", upTo(20))
	if err := r.do(ctx, "run", "warm-up"); err != nil {
		return err
	}
	r.empty, err = r.storedMB(ctx)
	if err != nil {
		return err
	}
	r.model.cast("long", func(step int, _ []byte) move {
		r.times.Add(time.Since(r.replied))
		defer func() { r.replied = time.Now() }()
		if slices.Contains(marks, step) && !r.mark(ctx, step) || step >= r.last {
			return move{}
		}
		return smallStep(step)
	})
	r.replied = time.Now()
	err = r.do(ctx, "run", "long")
	if err != nil && ctx.Err() == nil && len(r.times) > marks[0] {
		log.Printf("%s failed at step %d: %v", r.name, len(r.times), err)
		r.results.say(r.contender, "note", fmt.Sprintf("failed at step %d", len(r.times)))
		err = nil
	}
	return errors.Join(err, r.failure)
}

// mark records the figures of the step, and says whether to go on to the next mark.
func (r *longRun) mark(ctx context.Context, step int) bool {
	pace := r.times[step-max(step/10, 5):].Median()
	r.results.add(r.contender, stepColumn(step), pace)
	if step == fullRun {
		r.results.add(r.contender, runColumn, r.times.Sum()/1000)
		r.failure = r.weigh(ctx)
	}
	next := slices.Index(marks, step) + 1
	if next == len(marks) {
		return false
	}
	return step < fullRun || r.need == toCompact || float64(marks[next]-step)*pace < float64(patience.Milliseconds())
}

func (r *longRun) weigh(ctx context.Context) error {
	stored, err := r.storedMB(ctx)
	if err != nil {
		return err
	}
	r.results.add(r.contender, sizeColumn, stored-r.empty)
	if r.temporal == nil {
		return nil
	}
	history, err := harness.MeasureHistory(ctx, r.temporal, "long")
	if err != nil {
		return err
	}
	r.results.add(r.contender, "history, MB", float64(history.Bytes)/1e6)
	return nil
}

// upTo is a script of so many small steps.
func upTo(last int) script {
	return func(step int, _ []byte) move {
		if step > last {
			return move{}
		}
		return smallStep(step)
	}
}
