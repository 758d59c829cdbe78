package inbox

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/store"
)

// Removed is the reason for terminating the workflows of a session that is being removed. What they were
// sent goes with it.
const Removed = "the session was removed"

// Inbox is one session's.
type Inbox struct {
	Store   store.Store
	Session string
}

// Put stores messages, once each, in the order in which they were sent. It returns the Seq of the
// newest unread one, or 0.
func (b Inbox) Put(ctx context.Context, messages ...Message) (int64, error) {
	var unread, letters []store.Letter
	if len(messages) > 1 || len(messages) == 1 && messages[0].Source == store.SourceSchedule {
		var err error
		if unread, err = b.Store.Inbox(ctx, b.Session); err != nil {
			return 0, err
		}
	}
	for _, message := range messages {
		if message.Source == store.SourceErrand { // Its outcome was stored before its wake was sent.
			continue
		}
		letter, err := b.letter(ctx, message)
		if err != nil {
			return 0, err
		}
		if stored, ok := find(unread, letter.Key); ok {
			putAhead(letters, stored)
		} else if !pilesUp(letter, unread) && !pilesUp(letter, letters) {
			letters = append(letters, letter)
		}
	}
	return b.Store.Deliver(ctx, b.Session, letters)
}

// putAhead is for raw signals that came before one whose sender has stored it already.
func putAhead(letters []store.Letter, stored store.Letter) {
	for i := range letters {
		if letters[i].Late && letters[i].At.After(stored.At) {
			letters[i].At = stored.At
		}
	}
}

// pilesUp reports whether a letter is from a schedule that has one among those ahead of it.
func pilesUp(letter store.Letter, ahead []store.Letter) bool {
	return letter.Source == store.SourceSchedule && slices.ContainsFunc(ahead, func(l store.Letter) bool {
		return l.Source == store.SourceSchedule && l.From == letter.From
	})
}

// Unread returns the Seq of the newest of these messages that is stored and unread, or 0.
func (b Inbox) Unread(ctx context.Context, messages ...Message) (seq int64, _ error) {
	if len(messages) == 0 {
		return 0, nil
	}
	unread, err := b.Store.Inbox(ctx, b.Session)
	if err != nil {
		return 0, err
	}
	for _, message := range messages {
		letter, err := b.letter(ctx, message)
		if err != nil {
			return 0, err
		}
		stored, _ := find(unread, letter.Key)
		seq = max(seq, stored.Seq)
	}
	return seq, nil
}

// Had reports whether the message has ever been stored.
func (b Inbox) Had(ctx context.Context, message Message) (bool, error) {
	letter, err := b.letter(ctx, message)
	if err != nil {
		return false, err
	}
	return b.Store.HasKey(ctx, b.Session, letter.Key)
}

// Withdraw takes back a message that was not accepted after all, unless the model has read it.
func (b Inbox) Withdraw(ctx context.Context, message Message) error {
	letter, err := b.letter(ctx, message)
	if err != nil {
		return err
	}
	if had, err := b.Store.HasKey(ctx, b.Session, letter.Key); !had {
		return err
	}
	return b.Store.CloseKey(ctx, b.Session, letter.Key)
}

// Through returns the unread letters up to and including a Seq, in the order in which they were sent.
func (b Inbox) Through(ctx context.Context, seq int64) (letters []store.Letter, _ error) {
	unread, err := b.Store.Inbox(ctx, b.Session)
	for _, letter := range unread {
		if letter.Seq > seq {
			break
		}
		place := len(letters)
		if letter.Late {
			overtook := func(l store.Letter) bool { return l.At.After(letter.At) || l.At.Equal(letter.At) && !l.Late }
			if i := slices.IndexFunc(letters, overtook); i >= 0 {
				place = i
			}
		}
		letters = slices.Insert(letters, place, letter)
	}
	return letters, err
}

func find(letters []store.Letter, key string) (_ store.Letter, ok bool) {
	if i := slices.IndexFunc(letters, func(l store.Letter) bool { return l.Key == key }); i >= 0 {
		return letters[i], true
	}
	return store.Letter{}, false
}

// letter fetches what a message only names. A blob that is missing costs only itself.
func (b Inbox) letter(ctx context.Context, m Message) (store.Letter, error) {
	letter := store.Letter{At: m.At, Late: m.Late, UserMessage: store.UserMessage{Text: m.Text, Source: m.Source, From: m.From}}
	if m.Blob != "" {
		text, err := b.Store.Blob(ctx, b.Session, m.Blob)
		if letter.Text = string(text); errors.Is(err, store.ErrNotFound) {
			letter.Text = "(A long message was sent, but it is not in this worker's store.)"
		} else if err != nil {
			return letter, err
		}
	}
	if m.FilesBlob != "" {
		files, err := b.Store.Blob(ctx, b.Session, m.FilesBlob)
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return letter, err
		}
		if json.Unmarshal(files, &letter.Files) != nil {
			letter.Files = nil
			letter.Text += "\n(Files were sent, but they are not in this worker's store.)"
		}
	}
	// After a reset that drops signals, a new wake can have an old one's key.
	letter.Key = job.DerivedID("letter", m.Key, letter.Text)
	return letter, nil
}
