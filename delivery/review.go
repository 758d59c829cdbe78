// Package delivery decides whether what an agent says may reach a person, and posts it to webhooks.
// It knows nothing of Temporal or of the kernel, and retries nothing.
package delivery

import (
	"context"
	"fmt"

	"github.com/dormouse/dormouse/store"
)

// Message is what a cell gave to local.send.
type Message struct {
	// ID stays the same if a crash makes the review happen again.
	ID      string
	Session string
	Text    string
	Files   []File
}

// A File goes with a message.
type File struct {
	// Path is relative to the workspace, with slashes.
	Path string
	Data []byte
}

// Verdict is a reviewer's answer. The cell gets it in its receipt.
type Verdict struct {
	Status store.SpeechStatus
	Reason string
	// WithFiles says that the message's files were reviewed too. A message that has files is held if
	// it is confirmed without this, so that none gets past a reviewer that reads only text.
	WithFiles bool
}

// A Reviewer sees each message before anybody else does. It runs in the worker while the cell
// waits, so its time counts against the cell's budget. An error holds the message.
type Reviewer interface {
	Review(ctx context.Context, message Message) (Verdict, error)
}

// ReviewerFunc makes a [Reviewer] of a function.
type ReviewerFunc func(context.Context, Message) (Verdict, error)

// Review calls f.
func (f ReviewerFunc) Review(ctx context.Context, message Message) (Verdict, error) {
	return f(ctx, message)
}

// Review asks reviewer about message, and fails closed: an error, a panic or a verdict that is none
// of the three holds the message. A nil reviewer confirms everything.
func Review(ctx context.Context, reviewer Reviewer, message Message) (verdict Verdict) {
	if reviewer == nil {
		return Verdict{Status: store.SpeechConfirmed}
	}
	defer func() {
		if cause := recover(); cause != nil {
			verdict = failed(cause)
		}
	}()
	verdict, err := reviewWhole(ctx, reviewer, message)
	if err != nil {
		return failed(err)
	}
	switch verdict.Status {
	case store.SpeechConfirmed, store.SpeechHeld, store.SpeechRejected:
		return verdict
	default:
		return failed(fmt.Sprintf("it gave the unknown status %q", verdict.Status))
	}
}

// reviewWhole holds a message of which the reviewer has confirmed only the text.
func reviewWhole(ctx context.Context, reviewer Reviewer, message Message) (Verdict, error) {
	verdict, err := reviewer.Review(ctx, message)
	if verdict.Status == store.SpeechConfirmed && len(message.Files) > 0 && !verdict.WithFiles {
		verdict = Verdict{Status: store.SpeechHeld, Reason: "it has files, and a reviewer read only its text"}
	}
	return verdict, err
}

func failed(cause any) Verdict {
	return Verdict{Status: store.SpeechHeld, Reason: fmt.Sprintf("the reviewer failed: %.500v", cause)}
}
