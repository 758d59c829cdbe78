package sessions

import (
	"context"
	"errors"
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

// Outcome waits so long for the turn of a run to end, or with "" for the session's latest. It returns nil if that
// is still open, and [starter.ErrNoTurn] if Temporal does not have it.
func (c Client) Outcome(ctx context.Context, session, run string, wait time.Duration) (*Outcome, error) {
	turn, open, err := c.starter.FindTurn(ctx, session, run)
	if err != nil {
		return nil, err
	}
	waiting := ctx
	if open {
		var cancel context.CancelFunc
		waiting, cancel = context.WithTimeout(ctx, wait)
		defer cancel()
	}
	result, err := turn.Result(waiting)
	deadline, _ := waiting.Deadline()
	switch {
	case err == nil:
		return &Outcome{TurnResult: result}, nil
	case errors.As(err, new(*starter.TurnError)):
		return &Outcome{TurnResult: result, Error: err.Error()}, nil
	case open && ctx.Err() == nil && time.Until(deadline) < time.Second: // Temporal may give up a moment before the deadline.
		return nil, nil
	}
	return nil, err
}
