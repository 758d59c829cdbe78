package store

import (
	"context"
	"errors"
	"time"
)

var errDecided = errors.New("decided")

// CancelledAt is the verdict on a hold whose turn is cancelled.
func CancelledAt(at time.Time) Verdict {
	return Verdict{Cancelled: true, Reason: "its turn was cancelled", At: at.UTC()}
}

// CancelHolds rejects each hold that still waits, in a session and in its descendants, and returns those.
// Whatever verdict comes later is too late. Their workflows have yet to be told.
func CancelHolds(ctx context.Context, s FollowUps, session string, at time.Time) (cancelled []FollowUp, _ error) {
	sessions, seen := []string{session}, map[string]bool{session: true}
	for i := 0; i < len(sessions); i++ {
		filter := FollowUpFilter{Session: sessions[i], Kinds: []FollowUpKind{FollowUpSpeech, FollowUpCall}, Stages: []Stage{StageFiled, StageStarted}}
		holds, err := s.FollowUps(ctx, filter)
		if err != nil {
			return cancelled, err
		}
		for _, hold := range holds {
			if hold, err = cancelHold(ctx, s, hold.ID, at); err == nil {
				cancelled = append(cancelled, hold)
			} else if !errors.Is(err, errDecided) && !errors.Is(err, ErrNotFound) {
				return cancelled, err
			}
		}
		children, err := s.FollowUps(ctx, FollowUpFilter{Session: sessions[i], Kinds: []FollowUpKind{FollowUpAgent}})
		if err != nil {
			return cancelled, err
		}
		for _, child := range children {
			if !seen[child.ID] {
				sessions, seen[child.ID] = append(sessions, child.ID), true
			}
		}
	}
	return cancelled, nil
}

func cancelHold(ctx context.Context, s FollowUps, id string, at time.Time) (FollowUp, error) {
	return s.UpdateFollowUp(ctx, id, func(hold *FollowUp) error {
		if hold.Verdict != nil {
			return errDecided
		}
		hold.Verdict = new(CancelledAt(at))
		return nil
	})
}
