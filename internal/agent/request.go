package agent

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/job/crashpoint"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

// modelRequest is a request to the session's model, and what is to be committed of its response.
type modelRequest struct {
	llm.Request
	// digest is a hash of the request's messages.
	digest  [sha256.Size]byte
	purpose string
	step    int
	// streamed lets followers see the response as it comes.
	streamed bool
	// commit gets, after its own events, the response's event, the request's usage and the following events.
	commit store.Commit
	// toEvents makes the body of the response's event, which will have this id. With a nil body there is no such event.
	toEvents func(id string, response llm.Response) (_ store.Body, following []store.Event)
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
func (s *session) ask(ctx context.Context, request modelRequest) ([]store.Event, error) {
	provider, model, err := job.Resolve(s.Providers, s.row.Model)
	if err != nil {
		return nil, err
	}
	bounded, err := s.checkBudget(ctx, s.row, s.row.Model)
	if err != nil {
		return nil, err
	}
	request.Model = model
	digest := extendDigest(request.digest, llm.Message{Content: s.row.Model})
	draft := store.Draft{ID: job.DerivedID("req", rand.Text()), Request: store.RequestUsage{
		Purpose:       request.purpose,
		Step:          request.step,
		RequestSHA256: hex.EncodeToString(digest[:]),
		MessageCount:  len(request.Messages),
		Route:         store.Route{URL: provider.URL(), Model: model},
	}}
	draft.Unreviewed = request.streamed && s.speaksUnreviewed()
	if err := s.Store.StartDraft(ctx, s.fence(), draft); err != nil {
		return nil, fenced(err)
	}

	var response llm.Response
	if request.streamed {
		writer := s.startDraftWriter(ctx, draft.ID)
		response, err = job.Generate(ctx, provider, request.Request, writer.add)
		writer.stop()
	} else {
		response, err = job.Generate(ctx, provider, request.Request, nil)
	}
	crashpoint.Pass(crashpoint.Answered, s.run.Session)
	draft.Request.Interrupted = err != nil && ctx.Err() != nil
	s.Meter.Count(&draft.Request, s.row.Model, request.Request, response, bounded && (err == nil || draft.Request.Interrupted))

	ctx, cancel := job.Uncancelled(ctx)
	defer cancel()
	defer s.chargeOrWarn(ctx)
	switch {
	case draft.Request.Interrupted:
		draft.Request.Error = "the request was interrupted"
		return nil, errors.Join(err, s.recordFailure(ctx, draft))
	case err != nil:
		return nil, s.recordProviderError(ctx, draft, err)
	}
	return s.recordResponse(ctx, request, draft, response)
}

func (s *session) recordResponse(ctx context.Context, request modelRequest, draft store.Draft, response llm.Response) ([]store.Event, error) {
	commit := request.commit
	id := job.DerivedID("res", s.row.ID, commit.Op)
	now := s.Now()
	usage := draft.Request
	usage.ResponseEventID = id
	body, following := request.toEvents(id, response)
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

// recordProviderError returns a [*job.ModelError] that counts the step's failures of the same kind.
func (s *session) recordProviderError(ctx context.Context, draft store.Draft, err error) error {
	failure := job.NewModelError(err, draft.Request.Step == 1)
	draft.Request.Error = failure.Error()
	draft.Request.ErrorKind = string(cmp.Or(failure.Cause.Kind, llm.Transient))
	for _, kind := range s.failures {
		if kind == draft.Request.ErrorKind {
			failure.Count++
		}
	}
	return cmp.Or[error](s.recordFailure(ctx, draft), failure)
}

// recordFailure records, once, a request that gave no response.
func (s *session) recordFailure(ctx context.Context, draft store.Draft) error {
	event := store.Event{ID: draft.ID, At: s.Now(), Body: draft.Request}
	_, err := s.commit(ctx, store.Commit{Op: draft.ID, Events: []store.Event{event}})
	return err
}

// checkBudget says whether a session may ask a model, as [budget.Meter.Permit] does.
func (a *Agent) checkBudget(ctx context.Context, row store.Session, model string) (bounded bool, _ error) {
	lineage, err := a.charge(ctx, row)
	if err != nil {
		return false, err
	}
	return a.Meter.Permit(ctx, lineage, model)
}

// charge tells a session's ancestors what it has used, and returns its lineage.
func (a *Agent) charge(ctx context.Context, row store.Session) ([]store.Session, error) {
	lineage, err := a.Meter.Lineage(ctx, row)
	if err != nil {
		return nil, err
	}
	return lineage, a.Meter.Charge(ctx, lineage[1:], row.ID, row.Usage)
}

// chargeOrWarn follows a request, so that a child's siblings learn of its cost at once. A failure need not stop the
// step, since the next charge makes up for it.
func (s *session) chargeOrWarn(ctx context.Context) {
	if _, err := s.charge(ctx, s.row); err != nil {
		s.Logger.Warn("could not charge a child's request to its parent yet", "session", s.run.Session, "error", err)
	}
}

// Streamed tokens are written for followers draftDelay after the first, and then every draftInterval. A
// response that comes all at once costs no such write.
const (
	draftDelay    = 2 * time.Millisecond
	draftInterval = 20 * time.Millisecond
)

// draftWriter writes a response's deltas to its draft in batches, and never makes the stream wait.
type draftWriter struct {
	mu     sync.Mutex
	deltas []llm.Delta

	due     *time.Timer
	begun   sync.Once
	stopped chan struct{}
	writer  sync.WaitGroup
}

func (s *session) startDraftWriter(ctx context.Context, draftID string) *draftWriter {
	w := &draftWriter{due: time.NewTimer(math.MaxInt64), stopped: make(chan struct{})}
	w.writer.Go(func() {
		for {
			select {
			case <-w.stopped:
				return
			case <-w.due.C:
				w.due.Reset(draftInterval)
			}
			// After a failed write, followers get the rest with the response, and so see no gap.
			chunks := w.take()
			if len(chunks) > 0 && s.Store.ExtendDraft(ctx, s.run.Session, draftID, chunks) != nil {
				return
			}
		}
	})
	return w
}

func (w *draftWriter) add(delta llm.Delta) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.deltas = append(w.deltas, delta)
	w.begun.Do(func() { w.due.Reset(draftDelay) })
}

// take returns the deltas so far, with each run of one kind joined into one chunk.
func (w *draftWriter) take() (chunks []store.Chunk) {
	w.mu.Lock()
	deltas := w.deltas
	w.deltas = nil
	w.mu.Unlock()

	var text strings.Builder
	for i, delta := range deltas {
		text.WriteString(delta.Text)
		if i+1 == len(deltas) || deltas[i+1].Kind != delta.Kind || deltas[i+1].Call != delta.Call {
			chunks = append(chunks, store.Chunk{Kind: store.ChunkKind(delta.Kind), Call: delta.Call, Text: text.String()})
			text.Reset()
		}
	}
	return chunks
}

func (w *draftWriter) stop() {
	close(w.stopped)
	w.writer.Wait()
}
