package agent

import (
	"cmp"
	"context"
	"errors"

	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/job/attachment"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

const (
	// maxOverflows is how often one attempt at a step answers an overflow with a shorter request.
	maxOverflows = 7
	// smallestWindow is the least that an overflow is taken to show.
	smallestWindow = 2048
	// smallestGuess is the same for a refusal that only may be one. A conversation of fewer tokens than
	// half of that is too long for no model.
	smallestGuess = 512
)

// fit gets the response. It makes room first if the context is nearly full, and again if the model
// refuses the request.
func (r *stepRequest) fit(ctx context.Context) ([]store.Event, error) {
	events, err := r.respondWithin(ctx)
	if unexplained(err) && r.weight >= smallestGuess/2 {
		events, err = r.tryShorter(ctx, err)
	}
	if (overflowed(err) || unexplained(err)) && attachment.In(r.messages) {
		r.textOnly = true
		return r.respond(ctx, &r.transcript)
	}
	return events, err
}

// respondWithin compacts for as long as the model says that the request is too long.
func (r *stepRequest) respondWithin(ctx context.Context) (events []store.Event, err error) {
	window, cut := r.window(), r.crowded()
	for overflows := 0; ; overflows++ {
		err = nil
		if cut > 0 {
			err = r.compact(ctx, cut, window)
		}
		if err == nil {
			events, err = r.respond(ctx, &r.transcript)
		}
		if !overflowed(err) || overflows == maxOverflows {
			return events, err
		}
		if overflows > 0 {
			window /= 2
		}
		window = max(smallestWindow, min(window, r.requestSize())*9/10)
		if cut = r.cutFor(window); cut == 0 {
			return nil, err
		}
	}
}

// tryShorter finds out whether a refusal in words that we do not know was an overflow: it was if a shorter
// request succeeds. The compaction commits only with that response, so a refusal for any other cause
// costs the session nothing that it knew, and stands as the error.
func (r *stepRequest) tryShorter(ctx context.Context, refusal error) ([]store.Event, error) {
	window := r.requestSize() * 9 / 10
	for range maxOverflows {
		window = max(window, smallestGuess)
		cut := r.cutFor(window)
		if cut == 0 {
			break
		}
		events, err := r.respondAfterSummary(ctx, cut, window)
		if !overflowed(err) && !unexplained(err) {
			return events, err
		}
		if window == smallestGuess {
			break
		}
		window /= 2
	}
	return nil, refusal
}

func (r *stepRequest) respondAfterSummary(ctx context.Context, cut, window int) ([]store.Event, error) {
	var compaction store.Compaction
	q := r.summaryQuestion(cut, window)
	q.answer = func(_ string, response llm.Response) (store.Body, []store.Event) {
		compaction = r.compactionOf(response, cut, window)
		return nil, nil
	}
	if _, err := r.ask(ctx, q); err != nil {
		return nil, err
	}
	shorter := r.transcript
	shorter.applyCompaction(compaction)
	events, err := r.respond(ctx, &shorter, store.Event{ID: job.DerivedID("res", r.row.ID, q.commit.Op), At: r.Now(), Body: compaction})
	if err != nil {
		return nil, err
	}
	return events, r.checkpoint(ctx, events[0])
}

// cutFor returns how many messages to replace after an overflow, or 0 if that cannot help.
func (t *transcript) cutFor(window int) int {
	return cmp.Or(t.cut(min(window, t.weight)/4), t.cutUnanswered())
}

func overflowed(err error) bool {
	failure, ok := errors.AsType[*job.ModelError](err)
	return ok && failure.Cause.Kind == llm.Overflow
}

func unexplained(err error) bool {
	failure, ok := errors.AsType[*job.ModelError](err)
	return ok && failure.Cause.Unexplained()
}
