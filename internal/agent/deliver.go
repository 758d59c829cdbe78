package agent

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent/followup"
	"github.com/dormouse/dormouse/internal/agent/inbox"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/job/attachment"
	"github.com/dormouse/dormouse/internal/job/blobfile"
	"github.com/dormouse/dormouse/internal/job/crashpoint"
	"github.com/dormouse/dormouse/internal/kernel/workspace"
	"github.com/dormouse/dormouse/store"
)

// DeliverInput is what [Agent.Deliver] takes.
type DeliverInput struct {
	Messages []inbox.Message `json:"letters"`
	// Interrupts holds the keys of the messages that are to interrupt the step, unless they are repeats.
	Interrupts []string `json:"interrupts,omitempty"`
	// Packages came with the turn's inputs. Like the messages, they wait for a step, even if that is another turn's.
	Packages api.Packages `json:"packages,omitempty"`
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
func (a *Agent) Deliver(ctx context.Context, run Run, in DeliverInput) (DeliverResult, error) {
	if err := a.addPendingPackages(ctx, run, in.Packages.List()); err != nil {
		return DeliverResult{}, err
	}
	unread, err := a.inbox(run).Put(ctx, in.Messages...)
	if err != nil {
		return DeliverResult{}, err
	}
	crashpoint.Pass(crashpoint.Delivered, run.Session)
	interrupts := slices.DeleteFunc(slices.Clone(in.Messages), func(m inbox.Message) bool { return !slices.Contains(in.Interrupts, m.Key) })
	interrupt, err := a.inbox(run).Unread(ctx, interrupts...)
	if err != nil {
		return DeliverResult{}, err
	}
	row, err := a.Store.Session(ctx, run.Session)
	if errors.Is(err, store.ErrNotFound) {
		return DeliverResult{Unread: unread, Interrupt: interrupt, Owned: true}, nil // Nobody else has it.
	}
	return DeliverResult{Unread: unread, Interrupt: interrupt, Owned: row.Owner == run.ID}, err
}

func (a *Agent) inbox(run Run) inbox.Inbox { return inbox.Inbox{Store: a.Store, Session: run.Session} }

// readInbox moves the messages that the workflow knows of into the transcript. Later ones stay, so
// that the workflow can always tell whether a wake is still pending. So do those that must wait for their context.
func (s *session) readInbox(ctx context.Context, in GenerateInput, state api.State) error {
	messages, err := s.inbox(s.run).Through(ctx, in.Inbox)
	if err != nil {
		return err
	}
	read := s.planReading(messages, s.busy(in))
	s.leftUnread = read.more
	switched := !read.context.Equal(s.actsFor()) // What would go on with the earlier work has then come too late.
	messages = slices.DeleteFunc(messages, func(m store.InboxMessage) bool {
		return m.Seq > read.through || switched && continuesWork(m.Source)
	})

	commit := store.Commit{State: &state, Context: read.kept, ReadThrough: read.through}
	if len(s.jobs.Ended) > 0 {
		commit.Events = append(commit.Events, s.jobsEvent())
	}
	if switched && s.owesResponse() && !s.actsFor().IsEmpty() {
		note := store.UserMessage{Source: store.SourceReminder, Text: otherContextNote}
		commit.Events = append(commit.Events, store.Event{ID: job.DerivedID("msg", s.row.ID, "context", s.head), At: s.Now(), Body: note})
	}
	for _, message := range messages {
		if message.Source == store.SourceJob {
			continue
		}
		message.Context = read.context
		if message.Source == store.SourceFollowUp {
			ended, err := s.Store.FollowUp(ctx, message.From)
			if err != nil && !errors.Is(err, store.ErrNotFound) {
				return err
			}
			if verdict := followup.VerdictEvent(ended); verdict != nil {
				commit.Events = append(commit.Events, store.Event{ID: job.DerivedID("vrd", ended.ID), At: message.At, Body: verdict})
			}
		} else if err := s.showHandedIn(ctx, s.run.Session, &message.UserMessage); err != nil {
			return err
		}
		s.dropLateFolder(&message.UserMessage, commit.Events)
		if err := s.keepWhole(ctx, &message.UserMessage); err != nil {
			return err
		}
		id := job.DerivedID("msg", s.row.ID, message.Key)
		commit.Events = append(commit.Events, store.Event{ID: id, At: message.At, Body: message.UserMessage})
	}
	if len(commit.Events) == 0 && (read.through == 0 || !read.more) { // A job's wake with no news must not block the next message.
		return nil
	}
	if err := s.forbidLateWakes(ctx, messages); err != nil {
		return err
	}
	_, err = s.commit(ctx, commit)
	crashpoint.Pass(crashpoint.InboxRead, s.run.Session)
	return err
}

// TimerMessage returns what wakes the model when the wait's time is up.
func (w Sleep) TimerMessage() inbox.Message {
	return inbox.Message{Key: w.Execution, Source: store.SourceTimer, Text: w.Reason}
}

// ConditionMessage returns what wakes the model when a check has ended the wait.
func (w Sleep) ConditionMessage(checked CheckResult) inbox.Message {
	return inbox.Message{Key: w.Execution, Source: store.SourceCondition, Text: checked.WakeText}
}

// forbidLateWakes keeps a wait's timer, condition and jobs out of the inbox for good, unless they are among the messages
// that end the wait. A suspended worker may be about to deliver one, for a workflow task that has since been run again
// with another outcome, or for a run that is over.
func (s *session) forbidLateWakes(ctx context.Context, ending []store.InboxMessage) error {
	if s.sleep == nil {
		return nil
	}
	var wakes []inbox.Message
	if !s.sleep.Until.IsZero() {
		wakes = append(wakes, s.sleep.TimerMessage())
	}
	if s.sleep.Every > 0 {
		wakes = append(wakes, s.sleep.ConditionMessage(CheckResult{}))
	}
	if s.sleep.HasJobs {
		wakes = append(wakes, s.sleep.JobsMessage())
	}
	for _, wake := range wakes {
		if slices.ContainsFunc(ending, func(m store.InboxMessage) bool { return m.Source == wake.Source }) {
			continue
		}
		if err := s.inbox(s.run).Forbid(ctx, wake); err != nil {
			return err
		}
	}
	return nil
}

// keepWhole hands in a long message's text as a file, since the model will be shown only its two ends.
func (s *session) keepWhole(ctx context.Context, message *store.UserMessage) error {
	if len(message.Text) <= MaxMessageBytes {
		return nil
	}
	name := fmt.Sprintf("message-%.8s.txt", store.BlobHash([]byte(message.Text)))
	file, err := s.putText(ctx, s.run.Session, name, message.Text)
	if err != nil {
		return err
	}
	message.Files = append(message.Files, file)
	message.Unshown = append(message.Unshown, fmt.Sprintf(
		"This message has %d bytes, so it is truncated: only the first and last %d KiB are shown to the model. The whole is in the workspace, as %q.",
		len(message.Text), MaxMessageBytes>>11, name))
	return nil
}

// putText stores a text as a file for a session's workspace.
func (s *session) putText(ctx context.Context, session, name, text string) (store.File, error) {
	file := store.File{Path: name, Mode: 0o644, Size: int64(len(text))}
	return blobfile.Put(ctx, s.Store, session, file, strings.NewReader(text))
}

// showHandedIn attaches to a message each picture and PDF that came by itself, and not in a folder. If one cannot
// be shown, a note tells the model and the person why, and the others are still shown.
func (a *Agent) showHandedIn(ctx context.Context, session string, message *store.UserMessage) error {
	message.Attachments, message.Unshown = nil, nil
	for _, file := range message.Files {
		if strings.Contains(file.Path, "/") || !file.Mode.IsRegular() {
			continue
		}
		head, err := a.readStart(ctx, session, file, 1)
		if err != nil {
			return err
		}
		if attachment.Sniff(head) == "" && !attachment.Expected(file.Path) {
			continue
		}
		if len(message.Attachments) == attachment.MaxPerMessage {
			message.Unshown = append(message.Unshown, fmt.Sprintf("Only the first %d pictures and PDFs are shown.", attachment.MaxPerMessage))
			return nil
		}
		data, err := a.readStart(ctx, session, file, attachment.MaxFileBytes/workspace.BlobBytes+1)
		if err != nil {
			return err
		}
		prepared, err := attachment.Prepare(file.Path, data)
		if err != nil {
			message.Unshown = append(message.Unshown, notShown(file.Path, err))
			continue
		}
		kept, err := attachment.Put(ctx, a.Store, session, prepared)
		if err != nil {
			return err
		}
		message.Attachments = append(message.Attachments, kept...)
	}
	return nil
}

func notShown(name string, why error) string {
	return fmt.Sprintf("%q cannot be shown: %v.", name, why)
}

// readStart returns the first blobs of a stored file, or nothing if the store has lost one of those.
func (a *Agent) readStart(ctx context.Context, session string, file store.File, pieces int) ([]byte, error) {
	var data bytes.Buffer
	file.Blobs = file.Blobs[:min(len(file.Blobs), pieces)]
	err := blobfile.Copy(ctx, a.Store, session, file, &data)
	if errors.Is(err, store.ErrNotFound) {
		return nil, nil
	}
	return data.Bytes(), err
}
