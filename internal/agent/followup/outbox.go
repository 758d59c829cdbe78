package followup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/delivery"
	"github.com/dormouse/dormouse/internal/agent/webhook"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/job/blobfile"
	"github.com/dormouse/dormouse/internal/job/crashpoint"
	"github.com/dormouse/dormouse/internal/telemetry"
	"github.com/dormouse/dormouse/store"
)

// A delivery that fails is tried again after firstPause, and then ever less often.
const (
	firstPause   = time.Second
	longestPause = 10 * time.Minute
	// longestRetryAfter bounds what a receiver's Retry-After may ask for.
	longestRetryAfter = time.Hour
)

// Deliveries returns a follow-up for each webhook that wants to hear of an event. The same key gives the
// same ids. A child reports to its parent, so only its holds, which need a person, go to a webhook.
func (m *Manager) Deliveries(row store.Session, key string, event store.Delivery) (followUps []store.FollowUp) {
	if row.Parent != "" && event.Event != delivery.EventHeld {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(m.Webhooks)) {
		if webhook.Wants(m.Webhooks[name], event.Event, row.Agent) {
			f := m.New(store.FollowUpDelivery, job.DerivedID("evt", row.ID, name, event.Event, key), row.Name, "")
			f.Delivery = new(event)
			f.Delivery.Webhook, f.Delivery.Agent = name, row.Agent
			followUps = append(followUps, f)
		}
	}
	return followUps
}

// HoldAndDeliveries returns a hold, and the deliveries that notify of it.
func (m *Manager) HoldAndDeliveries(row store.Session, hold store.FollowUp, expire time.Duration) []store.FollowUp {
	if expire > 0 {
		hold.ExpiresAt = hold.CreatedAt.Add(expire)
	}
	event := store.Delivery{Event: delivery.EventHeld, About: hold.ID, Context: hold.Context, Text: heldText(hold), Files: hold.Files, Reason: hold.Reason}
	event.NeedsLink = m.HoldLink != nil
	return append([]store.FollowUp{hold}, m.Deliveries(row, hold.ID, event)...)
}

// Announce files and starts the [Manager.Deliveries] of an event that is not part of a cell's commit.
func (m *Manager) Announce(ctx context.Context, row store.Session, key string, event store.Delivery) error {
	followUps := m.Deliveries(row, key, event)
	if len(followUps) == 0 {
		return nil
	}
	if err := m.Store.FileFollowUps(ctx, row.Name, followUps); err != nil {
		return err
	}
	m.Dispatch(ctx, followUps)
	return nil
}

// Outbox is one session's deliveries to one webhook.
type Outbox struct {
	Session string `json:"session"`
	Webhook string `json:"webhook"`
}

// Posting is what [Manager.Post] returns.
type Posting struct {
	// ID is the delivery that was tried, if there was one.
	ID    string `json:"id,omitempty"`
	Error string `json:"error,omitempty"`
	// More means that the outbox is not empty, and is to be looked at again after Pause.
	More  bool         `json:"more,omitempty"`
	Pause api.Duration `json:"pause,omitempty"`
}

// Post makes one attempt at an outbox's oldest delivery, and records it.
func (m *Manager) Post(ctx context.Context, outbox Outbox) (Posting, error) {
	waiting, err := m.Store.FollowUps(ctx, store.FollowUpFilter{
		Session: outbox.Session, Kinds: deliveryKinds, Webhook: outbox.Webhook, Stages: unfinished, Limit: 2,
	})
	if err != nil || len(waiting) == 0 {
		return Posting{}, err
	}
	failure := m.post(ctx, waiting[0])
	if failure != nil && ctx.Err() != nil {
		return Posting{}, ctx.Err()
	}
	crashpoint.Pass(crashpoint.Posted, outbox.Session)

	ctx, cancel := job.Uncancelled(ctx)
	defer cancel()
	f, err := m.update(ctx, waiting[0].ID, func(f *store.FollowUp) bool {
		if f.Outcome != nil {
			return false
		}
		m.recordAttempt(f, failure)
		if f.Outcome != nil { // The link can approve, and is of no more use here.
			f.Delivery.Link = ""
		}
		return true
	})
	if err != nil {
		return Posting{}, err
	}
	posting := Posting{ID: f.ID, Error: f.Delivery.LastError, More: len(waiting) > 1}
	if f.Outcome != nil {
		telemetry.CountDelivery(ctx, f.Outcome.Status)
	} else {
		telemetry.CountDelivery(ctx, "retried")
		pause := min(firstPause<<min(f.Delivery.Attempts-1, 20), longestPause)
		posting.More = true
		posting.Pause = api.Duration(max(pause, min(failure.RetryAfter, longestRetryAfter)))
	}
	return posting, nil
}

func (m *Manager) post(ctx context.Context, f store.FollowUp) *webhook.Error {
	hook, known := m.Webhooks[f.Delivery.Webhook]
	if !known {
		return &webhook.Error{Message: fmt.Sprintf("this worker has no webhook %q: add it to the config", f.Delivery.Webhook)}
	}
	f, err := m.withLink(ctx, f)
	if err != nil {
		return &webhook.Error{Message: "nothing was sent: make the hold's link: " + err.Error()}
	}
	var files []delivery.File
	for _, file := range webhook.Carries(hook, f.Delivery.Files) {
		var data bytes.Buffer
		if err := blobfile.Copy(ctx, m.Store, f.Session, file, &data); errors.Is(err, store.ErrNotFound) {
			continue // The delivery then has only the file's name.
		} else if err != nil {
			return &webhook.Error{Message: "nothing was sent: read " + file.Path + ": " + err.Error()}
		}
		files = append(files, delivery.File{Path: file.Path, Data: data.Bytes()})
	}
	err = webhook.Post(ctx, hook, f, files...)
	if failure, ok := errors.AsType[*webhook.Error](err); ok || err == nil {
		return failure
	}
	return &webhook.Error{Message: err.Error()}
}

// withLink stores a delivery's link before its first attempt, so that every attempt has the same body,
// whichever worker makes it.
func (m *Manager) withLink(ctx context.Context, f store.FollowUp) (_ store.FollowUp, err error) {
	if !f.Delivery.NeedsLink {
		return f, nil
	}
	var link string
	if m.HoldLink != nil {
		link, err = m.HoldLink(ctx, f.Delivery.About)
		if err != nil {
			return f, err
		}
	}
	return m.update(ctx, f.ID, func(f *store.FollowUp) bool {
		first := f.Delivery.NeedsLink
		if first {
			f.Delivery.Link = link
			f.Delivery.NeedsLink = false
		}
		return first
	})
}

func (m *Manager) recordAttempt(f *store.FollowUp, failure *webhook.Error) {
	now := m.Now().UTC()
	f.Delivery.Attempts++
	if failure == nil {
		f.Delivery.LastError = ""
		f.Stage = store.StageDone
		f.Outcome = &store.Outcome{Status: "delivered", At: now}
		return
	}
	f.Delivery.LastError = job.Clip(failure.Error(), job.SmallPreviewBytes)
	if failure.Final || now.Sub(f.CreatedAt) > webhook.GiveUpAfter(m.Webhooks[f.Delivery.Webhook]) {
		f.Stage = store.StageDone
		f.Outcome = &store.Outcome{Status: "failed", Error: f.Delivery.LastError, At: now}
	}
}
