package agent

import (
	"context"
	"errors"
	"slices"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent/followup"
	"github.com/dormouse/dormouse/internal/agent/inbox"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/job/crashpoint"
	"github.com/dormouse/dormouse/store"
)

// DeliverInput is what [Agent.Deliver] takes.
type DeliverInput struct {
	Messages []inbox.Message `json:"letters"`
	// Interrupts holds the keys of those that are to interrupt, unless they are repeats.
	Interrupts []string `json:"interrupts,omitempty"`
}

// DeliverResult is what [Agent.Deliver] returns.
type DeliverResult struct {
	// Unread is the inbox's newest unread message, or 0.
	Unread int64 `json:"unread"`
	// Interrupt is the newest unread one of the input's Interrupts, or 0.
	Interrupt int64 `json:"interrupt,omitempty"`
	// Owned means that the run owns the session.
	Owned bool `json:"owned"`
}

// Deliver puts messages in the session's inbox, once each. The run need not own the session.
func (a *Agent) Deliver(ctx context.Context, run Run, in DeliverInput) (result DeliverResult, err error) {
	if result.Unread, err = a.inbox(run).Put(ctx, in.Messages...); err != nil {
		return DeliverResult{}, err
	}
	crashpoint.Pass(crashpoint.Delivered, run.Session)
	interrupts := slices.DeleteFunc(slices.Clone(in.Messages), func(m inbox.Message) bool { return !slices.Contains(in.Interrupts, m.Key) })
	if result.Interrupt, err = a.inbox(run).Unread(ctx, interrupts...); err != nil {
		return DeliverResult{}, err
	}
	row, err := a.Store.Session(ctx, run.Session)
	if errors.Is(err, store.ErrNotFound) {
		row.Owner, err = run.ID, nil // Nobody else has it.
	}
	result.Owned = row.Owner == run.ID
	return result, err
}

func (a *Agent) inbox(run Run) inbox.Inbox { return inbox.Inbox{Store: a.Store, Session: run.Session} }

// withdraw takes back the prompt of a turn that is refused, which its sender will mend and send again.
func (a *Agent) withdraw(ctx context.Context, run Run, messages []inbox.Message) error {
	for _, message := range messages {
		if !message.Anonymous() {
			continue
		}
		if err := a.inbox(run).Withdraw(ctx, message); err != nil {
			return err
		}
	}
	return nil
}

// recoverWakes must come before the claim, after which the session no longer names its last run.
func (a *Agent) recoverWakes(ctx context.Context, run Run, before store.Session) {
	if a.Recover != nil && before.Owner != run.ID {
		a.Recover(ctx, run.Session, before.Owner)
	}
}

// readInbox moves the messages that the workflow knows of into the transcript. Later ones stay, so
// that the workflow can always tell whether a wake is still pending.
func (s *session) readInbox(ctx context.Context, through int64, state api.State) error {
	messages, err := s.inbox(s.run).Through(ctx, through)
	if err != nil {
		return err
	}
	commit := store.Commit{State: &state, ReadThrough: through}
	for _, message := range messages {
		if message.Source == store.SourceFollowUp {
			ended, err := s.Store.FollowUp(ctx, message.From)
			if err != nil && !errors.Is(err, store.ErrNotFound) {
				return err
			}
			if verdict := followup.Verdict(ended); verdict != nil {
				commit.Events = append(commit.Events, store.Event{ID: job.DerivedID("vrd", ended.ID), At: message.At, Body: verdict})
			}
		} else if err := s.showHandedIn(ctx, s.run.Session, &message.UserMessage); err != nil {
			return err
		}
		if err := s.keepWhole(ctx, &message.UserMessage); err != nil {
			return err
		}
		id := job.DerivedID("msg", s.row.ID, message.Key)
		commit.Events = append(commit.Events, store.Event{ID: id, At: message.At, Body: message.UserMessage})
	}
	if len(commit.Events) == 0 {
		return nil
	}
	_, err = s.commit(ctx, commit)
	crashpoint.Pass(crashpoint.InboxRead, s.run.Session)
	return err
}
