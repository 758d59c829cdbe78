package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

// Letter is a prompt or a wake on its way to the inbox.
type Letter struct {
	// Key is the same each time that the workflow sends this letter.
	Key    string       `json:"key"`
	At     time.Time    `json:"at"`
	Source store.Source `json:"source"`
	Text   string       `json:"text,omitempty"`
	// Blob names the text in the store, in place of Text.
	Blob string `json:"blob,omitempty"`
}

// DeliverInput is what [Agent.Deliver] takes.
type DeliverInput struct {
	Letters []Letter `json:"letters"`
}

// DeliverResult is what [Agent.Deliver] returns.
type DeliverResult struct {
	// Unread is the inbox's newest unread letter, or 0.
	Unread int64 `json:"unread"`
	// Owned means that the run owns the session.
	Owned bool `json:"owned"`
}

// Deliver puts letters in the session's inbox, once each. The run need not own the session.
func (a *Agent) Deliver(ctx context.Context, run Run, in DeliverInput) (DeliverResult, error) {
	letters := make([]store.Letter, len(in.Letters))
	for i, letter := range in.Letters {
		text, err := a.letterText(ctx, run, letter)
		if err != nil {
			return DeliverResult{}, err
		}
		letters[i] = store.Letter{
			// After a reset that drops signals, a new wake can have an old one's key.
			Key:         derivedID("letter", letter.Key, text),
			At:          letter.At,
			UserMessage: store.UserMessage{Text: text, Source: letter.Source},
		}
	}
	unread, err := a.Store.Deliver(ctx, run.Session, letters)
	if err != nil {
		return DeliverResult{}, err
	}
	row, err := a.Store.Session(ctx, run.Session)
	if errors.Is(err, store.ErrNotFound) {
		return DeliverResult{Unread: unread, Owned: true}, nil // Nobody else has it.
	}
	return DeliverResult{Unread: unread, Owned: row.Owner == run.ID}, err
}

func (a *Agent) letterText(ctx context.Context, run Run, letter Letter) (string, error) {
	switch {
	case letter.Source == store.SourceReminder:
		return reminder, nil
	case letter.Blob == "":
		return letter.Text, nil
	}
	text, err := a.Store.Blob(ctx, run.Session, letter.Blob)
	if errors.Is(err, store.ErrNotFound) {
		return fmt.Sprintf("(A long message was sent as blob %.80q, which is not in this worker's store.)", letter.Blob), nil
	}
	return string(text), err
}

// readInbox moves the letters that the workflow knows of into the transcript. Later ones stay, so
// that the workflow can always tell whether a wake is still pending.
func (s *session) readInbox(ctx context.Context, through int64, state api.State) error {
	letters, err := s.Store.Inbox(ctx, s.run.Session)
	if err != nil {
		return err
	}
	commit := store.Commit{State: &state, ReadThrough: through}
	for _, letter := range letters {
		if letter.Seq <= through {
			id := derivedID("msg", s.row.ID, letter.Key)
			commit.Events = append(commit.Events, store.Event{ID: id, At: letter.At, Body: letter.UserMessage})
		}
	}
	if len(commit.Events) == 0 {
		return nil
	}
	_, err = s.commit(ctx, commit)
	return err
}
