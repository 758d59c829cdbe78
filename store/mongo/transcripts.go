package mongo

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/dormouse/dormouse/store"
)

// Append implements [store.Transcripts].
func (s *Store) Append(ctx context.Context, commit store.Commit) ([]store.Event, error) {
	commit.Events = slices.Clone(commit.Events)
	for i := range commit.Events {
		commit.Events[i].Seq = commit.Head + int64(i) + 1
	}
	encoded, err := encode(commit.Events)
	if err == nil { // An attempt returns what its retry would, and nothing unreadable is stored.
		commit.Events, err = decodeEvents(encoded)
	}
	if err != nil {
		return nil, fmt.Errorf("append to session %q: %w", commit.Session, err)
	}
	return write(ctx, s, s.sessions, commit.Session, func(v *view) ([]store.Event, error) {
		if earlier, done, err := v.committed(commit.Op); err != nil || done {
			return earlier, err
		}
		if err := v.check(commit.Fence); err != nil {
			return nil, err
		}
		return commit.Events, v.apply(commit, encoded)
	})
}

// Committed implements [store.Transcripts].
func (s *Store) Committed(ctx context.Context, session, op string) ([]store.Event, error) {
	return read(ctx, s, session, func(v *view) ([]store.Event, error) {
		events, _, err := v.committed(op)
		return events, err
	})
}

// Events implements [store.Transcripts].
func (s *Store) Events(ctx context.Context, session string, after int64, limit int) ([]store.Event, error) {
	return read(ctx, s, session, func(v *view) (all []store.Event, _ error) {
		after := max(after, v.Pruned)
		entries, err := v.span(v.Transcript, after, int64(limit))
		if err != nil {
			return nil, err
		}
		for _, e := range entries {
			events, err := v.events(e)
			if err != nil {
				return nil, err
			}
			events = events[max(after-e.After, 0):]
			all = append(all, events[:min(len(events), limit-len(all))]...)
		}
		return all, nil
	})
}

// apply makes a commit whose fence holds.
func (v *view) apply(commit store.Commit, encoded []byte) error {
	if len(commit.Events) > 0 || commit.Op != "" {
		body, err := v.keep("", encoded)
		if err != nil {
			return err
		}
		v.push(&v.Transcript, commit.Op, len(commit.Events), body)
	}
	sum := v.Usage.sum()
	for _, event := range commit.Events {
		if request, ok := event.Body.(store.RequestUsage); ok {
			sum.Merge(request.Sum())
			if v.isDrafting(event.ID) {
				v.closeDraft()
			}
		}
	}
	v.Usage, v.UpdatedAt = usageOf(sum), time.Now().UnixNano()
	if commit.CloseExecution != "" {
		v.closeExecution(commit.CloseExecution)
	}
	if commit.Context != "" {
		if err := v.setContext(commit.Context); err != nil {
			return err
		}
	}
	if commit.State != nil {
		if err := v.set(&v.State, commit.State); err != nil {
			return err
		}
	}
	if err := v.fileFollowUps(commit.FollowUps); err != nil {
		return err
	}
	return v.markRead(commit.ReadThrough)
}

// committed reports whether the operation is done, which it may be with no events.
func (v *view) committed(op string) (events []store.Event, done bool, err error) {
	if op == "" {
		return nil, false, nil
	}
	e, err := v.keyed(v.Transcript, op)
	if e == nil || e.After < v.Pruned {
		return nil, false, err
	}
	events, err = v.events(*e)
	return events, true, err
}

func (v *view) events(e entry) ([]store.Event, error) {
	data, err := v.s.load(v.ctx, v.Space, e.Body)
	if err != nil {
		return nil, err
	}
	return decodeEvents(data)
}

func decodeEvents(data []byte) (events []store.Event, err error) {
	err = json.Unmarshal(data, &events)
	for _, event := range events {
		if result, ok := event.Body.(store.ToolResult); ok && result.Wait != nil {
			result.Wait.Until = result.Wait.Until.UTC()
		}
	}
	return events, err
}
