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
	// longestAsked bounds what a receiver's Retry-After may ask for.
	longestAsked = time.Hour
)

var unfinished = []store.Stage{store.StageFiled, store.StageStarted}

// Deliveries returns a follow-up for each webhook that wants to hear of an event. The same key gives the
// same ids. A child reports to its parent, so only what it needs of a person goes out.
func (m *Manager) Deliveries(row store.Session, key string, event store.Delivery) (followUps []store.FollowUp) {
	if row.Parent != "" && event.Event != delivery.EventHeld {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(m.Webhooks)) {
		if webhook.Wants(m.Webhooks[name], event.Event, row.Agent) {
			e := m.New(store.FollowUpDelivery, job.DerivedID("evt", row.ID, name, event.Event, key), row.Name, "")
			e.Delivery = new(event)
			e.Delivery.Webhook, e.Delivery.Agent = name, row.Agent
			followUps = append(followUps, e)
		}
	}
	return followUps
}

// Held returns a hold, and the deliveries that tell of it.
func (m *Manager) Held(row store.Session, hold store.FollowUp, expire time.Duration) []store.FollowUp {
	if expire > 0 {
		hold.ExpiresAt = hold.CreatedAt.Add(expire)
	}
	event := store.Delivery{Event: delivery.EventHeld, About: hold.ID, Text: heldText(hold), Files: hold.Files, Reason: hold.Reason}
	return append([]store.FollowUp{hold}, m.Deliveries(row, hold.ID, event)...)
}

// Announce files and starts the [Manager.Deliveries] of an event that no commit carries.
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
		Session: outbox.Session, Kinds: []store.FollowUpKind{store.FollowUpDelivery}, Webhook: outbox.Webhook, Stages: unfinished, Limit: 2,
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
	e, err := m.update(ctx, waiting[0].ID, func(e *store.FollowUp) bool {
		if e.Outcome != nil {
			return false
		}
		m.recordAttempt(e, failure)
		return true
	})
	if err != nil {
		return Posting{}, err
	}
	posting := Posting{ID: e.ID, Error: e.Delivery.LastError, More: len(waiting) > 1}
	if e.Outcome != nil {
		telemetry.CountDelivery(ctx, e.Outcome.Status)
	} else {
		telemetry.CountDelivery(ctx, "retried")
		pause := min(firstPause<<min(e.Delivery.Attempts-1, 20), longestPause)
		posting.More, posting.Pause = true, api.Duration(max(pause, min(failure.RetryAfter, longestAsked)))
	}
	return posting, nil
}

func (m *Manager) post(ctx context.Context, e store.FollowUp) *webhook.Error {
	hook, known := m.Webhooks[e.Delivery.Webhook]
	if !known {
		return &webhook.Error{Message: fmt.Sprintf("this worker has no webhook %q: add it to the config", e.Delivery.Webhook)}
	}
	var files []delivery.File
	for _, file := range webhook.Carries(hook, e.Delivery.Files) {
		var data bytes.Buffer
		if err := blobfile.Copy(ctx, m.Store, e.Session, file, &data); errors.Is(err, store.ErrNotFound) {
			continue // It goes by its name alone.
		} else if err != nil {
			return &webhook.Error{Message: "nothing was sent: read " + file.Path + ": " + err.Error()}
		}
		files = append(files, delivery.File{Path: file.Path, Data: data.Bytes()})
	}
	err := webhook.Post(ctx, hook, e, files...)
	if failure, ok := errors.AsType[*webhook.Error](err); ok || err == nil {
		return failure
	}
	return &webhook.Error{Message: err.Error()}
}

func (m *Manager) recordAttempt(e *store.FollowUp, failure *webhook.Error) {
	now := m.Now().UTC()
	e.Delivery.Attempts++
	if failure == nil {
		e.Stage, e.Outcome, e.Delivery.LastError = store.StageDone, &store.Outcome{Status: "delivered", At: now}, ""
		return
	}
	e.Delivery.LastError = job.Clip(failure.Error(), job.SmallPreviewBytes)
	if failure.Final || now.Sub(e.CreatedAt) > webhook.GiveUpAfter(m.Webhooks[e.Delivery.Webhook]) {
		e.Stage, e.Outcome = store.StageDone, &store.Outcome{Status: "failed", Error: e.Delivery.LastError, At: now}
	}
}
