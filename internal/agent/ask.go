package agent

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"slices"

	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/job/crashpoint"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

// question is a request to the session's model, and what is to become of its response.
type question struct {
	request llm.Request
	// digest stands for the request's messages.
	digest  [sha256.Size]byte
	purpose string
	step    int
	// streamed lets followers see the response as it comes.
	streamed bool
	// commit takes, after its own events, the one that answer makes of the response, which is to have this
	// id and may be nil, then the request's usage, and then the events that answer says follow.
	commit store.Commit
	answer func(id string, response llm.Response) (_ store.Body, following []store.Event)
}

// route is where the session's requests go.
func (s *session) route() (store.Route, error) {
	provider, model, err := job.Resolve(s.Providers, s.row.Model)
	if err != nil {
		return store.Route{}, err
	}
	return store.Route{URL: provider.URL(), Model: model}, nil
}

// ask makes one provider request, if the budget allows, and records its usage however it ends.
func (s *session) ask(ctx context.Context, q question) ([]store.Event, error) {
	provider, model, err := job.Resolve(s.Providers, s.row.Model)
	if err != nil {
		return nil, err
	}
	bounded, err := s.permit(ctx)
	if err != nil {
		return nil, err
	}
	q.request.Model = model
	digest := chain(q.digest, llm.Message{Content: s.row.Model})
	draft := store.Draft{ID: job.DerivedID("req", rand.Text()), Request: store.RequestUsage{
		Purpose:       q.purpose,
		Step:          q.step,
		RequestSHA256: hex.EncodeToString(digest[:]),
		MessageCount:  len(q.request.Messages),
		Route:         store.Route{URL: provider.URL(), Model: model},
	}}
	if err := s.Store.StartDraft(ctx, s.fence(), draft); err != nil {
		return nil, fenced(err)
	}

	var response llm.Response
	if q.streamed {
		relay := s.startRelay(ctx, draft.ID)
		response, err = job.Generate(ctx, provider, q.request, relay.add)
		relay.stop()
	} else {
		response, err = job.Generate(ctx, provider, q.request, nil)
	}
	crashpoint.Pass(crashpoint.Answered, s.run.Session)
	draft.Request.Interrupted = err != nil && ctx.Err() != nil
	s.Meter.Count(&draft.Request, s.row.Model, q.request, response, bounded && (err == nil || draft.Request.Interrupted))

	ctx, cancel := job.Uncancelled(ctx)
	defer cancel()
	defer s.chargeOrWarn(ctx)
	switch {
	case draft.Request.Interrupted:
		draft.Request.Error = "the request was interrupted"
		return nil, errors.Join(err, s.recordFailure(ctx, draft))
	case err != nil:
		return nil, s.recordRefusal(ctx, draft, err)
	}
	return s.recordResponse(ctx, q, draft, response)
}

func (s *session) recordRefusal(ctx context.Context, draft store.Draft, err error) error {
	failure := job.NewModelError(err, draft.Request.Step == 1)
	draft.Request.Error, draft.Request.ErrorKind = failure.Error(), string(cmp.Or(failure.Cause.Kind, llm.Transient))
	for _, kind := range s.failures {
		if kind == draft.Request.ErrorKind {
			failure.Count++
		}
	}
	return cmp.Or[error](s.recordFailure(ctx, draft), failure)
}

func (s *session) recordResponse(ctx context.Context, q question, draft store.Draft, response llm.Response) ([]store.Event, error) {
	commit := q.commit
	id, now := job.DerivedID("res", s.row.ID, commit.Op), s.Now()
	usage := draft.Request
	usage.ResponseEventID = id
	body, following := q.answer(id, response)
	if body != nil {
		commit.Events = append(commit.Events, store.Event{ID: id, At: now, Body: body})
	}
	commit.Events = slices.Concat(commit.Events, []store.Event{{ID: draft.ID, At: now, Body: usage}}, following)
	events, err := s.commit(ctx, commit)
	if slices.ContainsFunc(events, func(event store.Event) bool { return event.ID == draft.ID }) {
		crashpoint.Pass(crashpoint.ResponseRecorded, s.run.Session)
		return events, nil
	}
	// The response lost a race or could not be stored. Its request was made all the same.
	draft.Request.Error = "the response was not used"
	if err := s.recordFailure(ctx, draft); err != nil {
		s.Logger.Warn("could not record a request's usage", "session", s.run.Session, "error", err)
	}
	return events, err
}

// recordFailure records, once, a request that gave no response.
func (s *session) recordFailure(ctx context.Context, draft store.Draft) error {
	event := store.Event{ID: draft.ID, At: s.Now(), Body: draft.Request}
	_, err := s.commit(ctx, store.Commit{Op: draft.ID, Events: []store.Event{event}})
	return err
}
