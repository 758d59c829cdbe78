package inbox

import (
	"context"
	"errors"
	"slices"

	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/job/blobfile"
	"github.com/dormouse/dormouse/store"
)

// Removed is the reason for terminating the workflows of a session that is being removed. The messages
// that they were sent are then not recovered.
const Removed = "the session was removed"

// Inbox holds the messages that one session's model has yet to read.
type Inbox struct {
	Store   store.Store
	Session string
}

// Put stores messages, once each, in the order in which they were sent. It returns the Seq of the
// newest unread one, or 0.
func (b Inbox) Put(ctx context.Context, messages ...Message) (int64, error) {
	var unread, records []store.InboxMessage
	if len(messages) > 1 || len(messages) == 1 && messages[0].Source == store.SourceSchedule {
		var err error
		unread, err = b.Store.Inbox(ctx, b.Session)
		if err != nil {
			return 0, err
		}
	}
	for _, message := range messages {
		if message.Source == store.SourceFollowUp { // Its outcome was stored before its wake was sent.
			continue
		}
		record, err := b.record(ctx, message)
		if err != nil {
			return 0, err
		}
		if i := slices.IndexFunc(unread, hasKey(record.Key)); i >= 0 {
			putAhead(records, unread[i])
		} else if !pilesUp(record, unread) && !pilesUp(record, records) {
			records = append(records, record)
		}
	}
	return b.Store.Deliver(ctx, b.Session, records)
}

// putAhead dates the late records no later than a stored message that was signalled after them. Its sender stored that
// one before the workflow could store these, and the model is to read them in the order of the signals.
func putAhead(records []store.InboxMessage, stored store.InboxMessage) {
	for i := range records {
		if records[i].Late && records[i].At.After(stored.At) {
			records[i].At = stored.At
		}
	}
}

// pilesUp reports whether a message is from a schedule that has an unread one already. It is then dropped.
func pilesUp(record store.InboxMessage, ahead []store.InboxMessage) bool {
	return record.Source == store.SourceSchedule && slices.ContainsFunc(ahead, func(m store.InboxMessage) bool {
		return m.Source == store.SourceSchedule && m.From == record.From
	})
}

// Newest returns the Seq of the newest unread message, or 0.
func (b Inbox) Newest(ctx context.Context) (int64, error) {
	return b.Store.Deliver(ctx, b.Session, nil)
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
		record, err := b.record(ctx, message)
		if err != nil {
			return 0, err
		}
		if i := slices.IndexFunc(unread, hasKey(record.Key)); i >= 0 {
			seq = max(seq, unread[i].Seq)
		}
	}
	return seq, nil
}

// Had reports whether the message has ever been stored.
func (b Inbox) Had(ctx context.Context, message Message) (bool, error) {
	record, err := b.record(ctx, message)
	if err != nil {
		return false, err
	}
	return b.Store.HasKey(ctx, b.Session, record.Key)
}

// Withdraw takes back a message that was not accepted after all, unless the model has read it.
func (b Inbox) Withdraw(ctx context.Context, message Message) error {
	record, err := b.record(ctx, message)
	if err != nil {
		return err
	}
	if had, err := b.Store.HasKey(ctx, b.Session, record.Key); !had {
		return err
	}
	return b.Store.CloseKey(ctx, b.Session, record.Key)
}

// Forbid sees to it that the model never reads a message which it has not read yet, even if that is stored later.
func (b Inbox) Forbid(ctx context.Context, message Message) error {
	record, err := b.record(ctx, message)
	if err != nil {
		return err
	}
	return b.Store.CloseKey(ctx, b.Session, record.Key)
}

// Through returns the unread messages up to and including a Seq, in the order in which they were sent.
func (b Inbox) Through(ctx context.Context, seq int64) (records []store.InboxMessage, _ error) {
	unread, err := b.Store.Inbox(ctx, b.Session)
	for _, record := range unread {
		if record.Seq > seq {
			break
		}
		place := len(records)
		if record.Late {
			overtook := func(m store.InboxMessage) bool { return m.At.After(record.At) || m.At.Equal(record.At) && !m.Late }
			if i := slices.IndexFunc(records, overtook); i >= 0 {
				place = i
			}
		}
		records = slices.Insert(records, place, record)
	}
	return records, err
}

func hasKey(key string) func(store.InboxMessage) bool {
	return func(m store.InboxMessage) bool { return m.Key == key }
}

// record returns a message as the store keeps it, with the text and the files that it names by their blobs. If a
// blob is missing, the text says so.
func (b Inbox) record(ctx context.Context, m Message) (store.InboxMessage, error) {
	record := store.InboxMessage{At: m.At, Late: m.Late, UserMessage: store.UserMessage{Text: m.Text, Source: m.Source, From: m.From, Context: m.Context}}
	if m.Blob != "" {
		text, err := b.Store.Blob(ctx, b.Session, m.Blob)
		record.Text = string(text)
		if errors.Is(err, store.ErrNotFound) {
			record.Text = "(A long message was sent, but it is not in this worker's store.)"
		} else if err != nil {
			return record, err
		}
	}
	if m.FilesBlob != "" {
		files, err := b.Store.Blob(ctx, b.Session, m.FilesBlob)
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return record, err
		}
		record.Files, record.Folder, err = blobfile.ParseList(files)
		if err != nil {
			record.Text += "\n(Files were sent, but they are not in this worker's store.)"
		}
	}
	// After a reset that drops signals, a new wake can have an old one's key.
	record.Key = job.DerivedID("letter", m.Key, record.Text)
	if m.Context != "" { // Two customers may send the same text under the same id.
		record.Key = job.DerivedID("letter", record.Key, string(m.Context))
	}
	if m.Source == store.SourceCondition { // A wait ends once, whatever each check of it has returned.
		record.Key = job.DerivedID("condition", m.Key)
	}
	return record, nil
}
