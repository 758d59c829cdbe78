package sessions

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/starter"
)

// An Outcome is how a turn has ended.
type Outcome struct {
	api.TurnResult
	// Error says why it failed or was cancelled.
	Error string `json:"error,omitempty"`
}

// Patience says how long to wait for a turn to end.
type Patience struct {
	Wait time.Duration
	// UntilAsleep ends the wait as soon as the turn is asleep, with no message to read.
	UntilAsleep bool
}

// sleepPoll is how often a turn is looked at, to see it fall asleep.
const sleepPoll = 100 * time.Millisecond

// Outcome returns how the turn of a run has ended, or with "" the session's latest. It returns nil if that is still
// open after the wait, and [starter.ErrNoTurn] if Temporal does not have it.
func (c Client) Outcome(ctx context.Context, session, run string, patience Patience) (*Outcome, error) {
	turn, open, err := c.starter.FindTurn(ctx, session, run)
	if err != nil || open && patience.Wait == 0 {
		return nil, err
	}
	var watcher sync.WaitGroup
	defer watcher.Wait()
	waiting, giveUp := context.WithCancel(ctx)
	defer giveUp()
	if open {
		defer time.AfterFunc(patience.Wait, giveUp).Stop()
	}
	if open && patience.UntilAsleep {
		watcher.Go(func() {
			c.awaitSleep(waiting, session)
			giveUp()
		})
	}
	switch result, err := turn.Result(waiting); {
	case err == nil:
		return &Outcome{TurnResult: result}, nil
	case errors.As(err, new(*starter.TurnError)):
		return &Outcome{TurnResult: result, Error: err.Error()}, nil
	case waiting.Err() != nil:
		return nil, ctx.Err()
	default:
		return nil, err
	}
}

// awaitSleep returns when the session is asleep, or ctx ends. A look that fails is made again.
func (c Client) awaitSleep(ctx context.Context, session string) {
	for ctx.Err() == nil {
		unread, failure := c.store.Inbox(ctx, session) // It is read first, since to read a message wakes the session.
		row, err := c.store.Session(ctx, session)
		if errors.Join(failure, err) == nil && len(unread) == 0 && row.Status == api.StatusYielded {
			return
		}
		select {
		case <-ctx.Done():
		case <-time.After(sleepPoll):
		}
	}
}
