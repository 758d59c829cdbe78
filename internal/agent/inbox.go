package agent

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/crashpoint"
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
	letters := make([]store.Letter, len(in.Letters))
	for i, letter := range in.Letters {
		message, err := a.message(ctx, run, letter)
		if err != nil {
			return DeliverResult{}, err
		}
		// After a reset that drops signals, a new wake can have an old one's key.
		letters[i] = store.Letter{Key: derivedID("letter", letter.Key, message.Text), At: letter.At, UserMessage: message}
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

// message fetches what a letter only names. A blob that is missing costs only itself.
func (a *Agent) message(ctx context.Context, run Run, letter Letter) (store.UserMessage, error) {
	message := store.UserMessage{Text: letter.Text, Source: letter.Source}
	if letter.Source == store.SourceReminder {
		message.Text = reminder
	}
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
	return message, nil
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
	crashpoint.Pass(crashpoint.InboxRead, s.run.Session)
	return err
}
