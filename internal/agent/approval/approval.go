// Package approval finds and cancels holds in the store, in the same way for a client and for a worker. It tells no workflow.
package approval

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/dormouse/dormouse/store"
)

// errDecided has UpdateFollowUp write nothing.
var errDecided = errors.New("decided")

// CancelledAt is the verdict on a hold whose turn is cancelled.
func CancelledAt(at time.Time) store.Verdict {
	return store.Verdict{Cancelled: true, Reason: "its turn was cancelled", At: at.UTC()}
}

// Waiting returns the holds that wait for a person, oldest first: those of a session and its descendants, or with ""
// those of all sessions.
func Waiting(ctx context.Context, s store.FollowUps, session string) (waiting []store.FollowUp, _ error) {
	sessions, seen := []string{session}, map[string]bool{session: true}
	for i := 0; i < len(sessions); i++ {
		holds, err := s.FollowUps(ctx, store.FollowUpFilter{
			Session: sessions[i],
			Kinds:   []store.FollowUpKind{store.FollowUpSpeech, store.FollowUpCall},
			Stages:  []store.Stage{store.StageFiled, store.StageStarted},
		})
		waiting = append(waiting, slices.DeleteFunc(holds, func(hold store.FollowUp) bool { return hold.Verdict != nil })...)
		if err != nil || session == "" {
			return waiting, err
		}
		children, err := s.FollowUps(ctx, store.FollowUpFilter{Session: sessions[i], Kinds: []store.FollowUpKind{store.FollowUpAgent}})
		if err != nil {
			return nil, err
		}
		for _, child := range children {
			if !seen[child.ID] {
				seen[child.ID] = true
				sessions = append(sessions, child.ID)
			}
		}
	}
	slices.SortStableFunc(waiting, func(a, b store.FollowUp) int { return a.CreatedAt.Compare(b.CreatedAt) })
	return waiting, nil
}

// CancelHolds rejects each hold that still waits, in a session and in its descendants, and returns those.
// Whatever verdict comes later is too late. Their workflows have yet to be told.
func CancelHolds(ctx context.Context, s store.FollowUps, session string, at time.Time) (cancelled []store.FollowUp, _ error) {
	holds, err := Waiting(ctx, s, session)
	if err != nil {
		return nil, err
	}
	for _, open := range holds {
		if hold, err := cancelHold(ctx, s, open.ID, at); err == nil {
			cancelled = append(cancelled, hold)
		} else if !errors.Is(err, errDecided) && !errors.Is(err, store.ErrNotFound) {
			return cancelled, err
		}
	}
	return cancelled, nil
}

func cancelHold(ctx context.Context, s store.FollowUps, id string, at time.Time) (store.FollowUp, error) {
	return s.UpdateFollowUp(ctx, id, func(hold *store.FollowUp) error {
		if hold.Verdict != nil {
			return errDecided
		}
		hold.Verdict = new(CancelledAt(at))
		return nil
	})
}
