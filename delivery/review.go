// Package delivery says how an agent's speech is reviewed, and where its events are posted. It holds only those
// settings and interfaces: the worker does the reviewing and the posting.
//
// Give a [Policy] to a worker.Agent, a [Reviewer] to worker.WithReviewer, or a [Webhook] to worker.WithWebhook.
package delivery

import (
	"context"
	"regexp"
	"time"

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

// Policy is how one profile's speech is reviewed: by Rules, then Reviewer, then Model, then a
// Person. The first that does not confirm a message decides. The zero Policy confirms everything.
type Policy struct {
	// Rules are all tried, and among them a reject beats a hold.
	Rules    []Rule
	Reviewer Reviewer
	Model    *ModelReview
	// Person holds every message that gets this far.
	Person bool
	// Expire is how long a hold, of speech or of a tool call, waits before it is rejected. Zero is
	// for ever.
	Expire time.Duration
}

// A Rule stops a message that matches, or that is too long.
type Rule struct {
	// Match is tried on the text as it is, and as it reads: without invisible characters, and with
	// full-width and other compatibility forms made plain. A look-alike from another alphabet still
	// gets past it. It is tried in the same way on the path of each file, and on its bytes unless it
	// is a picture. It does not see what a file has compressed, as a PDF or a spreadsheet does.
	Match *regexp.Regexp
	// MaxLength is in characters, of the text alone. Zero is no limit.
	MaxLength int
	// Status is rejected, or else counts as held.
	Status store.SpeechStatus
	// Reason is for the agent, and for the person who decides. The default states the rule.
	Reason string
}

// ModelReview has a model judge each message, at the cost of one request. A reply that is not a
// whole verdict is an error, and so holds the message. So does a file that the model cannot read: one that
// is neither text, a picture nor a PDF, or text past 200 KiB in all.
type ModelReview struct {
	// Model is provider/name. The default is the session's.
	Model string
	// Instructions say what to confirm, to hold and to reject.
	Instructions string
}
