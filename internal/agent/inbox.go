package agent

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/crashpoint"
	"github.com/dormouse/dormouse/internal/errand"
	"github.com/dormouse/dormouse/internal/job"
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
	// From is the id of the schedule that sent it.
	From string `json:"from,omitempty"`
	// FilesBlob names the list of files that come with it.
	FilesBlob string `json:"files_blob,omitempty"`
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
	var letters []store.Letter
	for _, letter := range in.Letters {
		// An errand's outcome is in the inbox before its wake is sent.
		if letter.Source == store.SourceErrand {
			continue
		}
		if piled, err := a.pilesUp(ctx, run, letter, letters); err != nil {
			return DeliverResult{}, err
		} else if piled {
			continue
		}
		message, err := a.message(ctx, run, letter)
		if err != nil {
			return DeliverResult{}, err
		}
		// After a reset that drops signals, a new wake can have an old one's key.
		letters = append(letters, store.Letter{Key: job.DerivedID("letter", letter.Key, message.Text), At: letter.At, UserMessage: message})
	}
	unread, err := a.Store.Deliver(ctx, run.Session, letters)
	if err != nil {
		return DeliverResult{}, err
	}
	crashpoint.Pass(crashpoint.Delivered, run.Session)
	row, err := a.Store.Session(ctx, run.Session)
	if errors.Is(err, store.ErrNotFound) {
		return DeliverResult{Unread: unread, Owned: true}, nil // Nobody else has it.
	}
	return DeliverResult{Unread: unread, Owned: row.Owner == run.ID}, err
}

// pilesUp reports whether a letter is from a schedule whose last one is unread, or among those ahead of it.
func (a *Agent) pilesUp(ctx context.Context, run Run, letter Letter, ahead []store.Letter) (bool, error) {
	if letter.Source != store.SourceSchedule {
		return false, nil
	}
	unread, err := a.Store.Inbox(ctx, run.Session)
	return slices.ContainsFunc(append(unread, ahead...), func(l store.Letter) bool {
		return l.Source == store.SourceSchedule && l.From == letter.From
	}), err
}

// message fetches what a letter only names. A blob that is missing costs only itself.
func (a *Agent) message(ctx context.Context, run Run, letter Letter) (store.UserMessage, error) {
	message := store.UserMessage{Text: letter.Text, Source: letter.Source, From: letter.From}
	if letter.Blob != "" {
		text, err := a.Store.Blob(ctx, run.Session, letter.Blob)
		if message.Text = string(text); errors.Is(err, store.ErrNotFound) {
			message.Text = "(A long message was sent, but it is not in this worker's store.)"
		} else if err != nil {
			return message, err
		}
	}
	if letter.FilesBlob != "" {
		files, err := a.Store.Blob(ctx, run.Session, letter.FilesBlob)
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return message, err
		}
		if json.Unmarshal(files, &message.Files) != nil {
			message.Files = nil
			message.Text += "\n(Files were sent, but they are not in this worker's store.)"
		}
	}
	err := a.showHandedIn(ctx, run.Session, &message)
	return message, err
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
		if letter.Seq > through {
			break
		}
		if letter.Source == store.SourceErrand {
			ended, err := s.Store.Errand(ctx, letter.From)
			if err != nil && !errors.Is(err, store.ErrNotFound) {
				return err
			}
			if verdict := errand.Verdict(ended); verdict != nil {
				commit.Events = append(commit.Events, store.Event{ID: job.DerivedID("vrd", ended.ID), At: letter.At, Body: verdict})
			}
		}
		id := job.DerivedID("msg", s.row.ID, letter.Key)
		commit.Events = append(commit.Events, store.Event{ID: id, At: letter.At, Body: letter.UserMessage})
	}
	if len(commit.Events) == 0 {
		return nil
	}
	_, err = s.commit(ctx, commit)
	crashpoint.Pass(crashpoint.InboxRead, s.run.Session)
	return err
}
