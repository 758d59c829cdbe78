package starter

import (
	"context"
	"errors"
	"fmt"

	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/store"
)

// forkAttempts is how often a fork starts over because its source, which is running, has replaced
// the snapshot that was being copied.
const forkAttempts = 5

// ForkOptions say where a fork parts from its source. The zero value means at the end: for a source
// whose turn is open, after its latest step that has ended and has a snapshot.
type ForkOptions struct {
	// Step picks the latest step with this number. Each turn counts its steps from 1.
	Step int
	// At picks the event with this Seq, or the end of its step if it is part of one.
	At int64
	// Nearest accepts a place whose snapshot is not kept. The fork then has the variables and files
	// of the nearest earlier snapshot, or none, and its model is told.
	Nearest bool
}

// Fork describes a session that [Client.Fork] has made.
type Fork struct {
	Session string `json:"session"`
	Source  string `json:"source"`
	// Step is the number of the last step that the fork has, and Seq that of its source's last event.
	Step int   `json:"step"`
	Seq  int64 `json:"seq"`
	// LeftOut counts the source's later events.
	LeftOut int64 `json:"events_left_out"`
	// Stale means that the variables or the files are older than the fork's last cell.
	Stale bool `json:"stale"`
}

// Fork makes a new session from source's transcript, variables and files, as they were after one
// step. It needs no Temporal, and source may be running. The fork rests until it is started or woken.
// It has spent nothing, and has none of source's holds, children, deliveries, inbox or schedules.
//
// If the name is taken, or there is no such step or no snapshot of it, the error wraps [ErrInvalid].
// What a Fork that was cut short left under the name is replaced.
func (c *Client) Fork(ctx context.Context, source, name string, options ForkOptions) (Fork, error) {
	if err := c.checkFork(ctx, name, options); err != nil {
		return Fork{}, err
	}
	plan, err := c.planFork(ctx, source, options)
	if err != nil {
		return Fork{}, err
	}
	f, err := c.beginFork(ctx, name, plan.source)
	if err != nil {
		return Fork{}, err
	}
	err = f.copySnapshot(ctx, plan)
	for attempt := 1; errors.Is(err, errSnapshotGone) && attempt < forkAttempts; attempt++ {
		if plan, err = c.planFork(ctx, source, options); err == nil {
			err = f.copySnapshot(ctx, plan)
		}
	}
	if err == nil {
		err = f.copyEvents(ctx, plan.cut.seq)
	}
	if err == nil {
		err = f.finish(ctx, plan)
	}
	if err != nil {
		return Fork{}, f.abandon(context.WithoutCancel(ctx), err)
	}
	return Fork{
		Session: name, Source: source, Step: plan.cut.step, Seq: plan.cut.seq,
		LeftOut: plan.source.Head - plan.cut.seq, Stale: !plan.cut.savedBy(plan.snapshot),
	}, nil
}

func (c *Client) checkFork(ctx context.Context, name string, options ForkOptions) error {
	if options.Step < 0 || options.At < 0 || options.Step > 0 && options.At > 0 {
		return limits.Invalidf("a fork parts at one step or at one event, counted from 1: give one of them, or neither")
	}
	if err := limits.CheckName(name); err != nil {
		return err
	}
	row, err := c.store.Session(ctx, name)
	switch {
	case err == nil && row.HalfForked():
		return nil
	case err == nil:
		return nameTaken(name)
	case !errors.Is(err, store.ErrNotFound):
		return err
	}
	if _, err = c.store.Run(ctx, store.RunKey{ID: name}); err == nil {
		return limits.Invalidf("%q is the id of a chain's run: pick another name", name)
	} else if !errors.Is(err, store.ErrNotFound) {
		return fmt.Errorf("session %q: %w", name, err)
	}
	return nil
}

func nameTaken(name string) error {
	return limits.Invalidf("there is a session %q already: pick another name, or remove it", name)
}
