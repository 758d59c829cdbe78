package export

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent"
	"github.com/dormouse/dormouse/internal/job/defaults"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

func (e Exporter) allSessions(ctx context.Context, tally *Tally) error {
	rows, err := e.Sessions.Sessions(ctx)
	if err != nil {
		return err
	}
	slices.SortFunc(rows, func(a, b store.Session) int { return strings.Compare(a.Name, b.Name) })
	for _, row := range rows {
		o, err := e.session(ctx, row)
		if err == nil {
			err = e.emit(o, tally)
		}
		if err != nil && !errors.Is(err, store.ErrNotFound) { // It may have been removed since it was listed.
			return err
		}
	}
	return nil
}

func (e Exporter) session(ctx context.Context, row store.Session) (outcome, error) {
	switch {
	case row.Status.Open():
		return leftOut(Open), nil
	case row.Status != api.StatusCompleted && !e.Incomplete:
		return leftOut(Incomplete), nil
	}
	events, err := e.transcript(ctx, row)
	switch {
	case err != nil:
		return outcome{}, err
	case !e.Evals && slices.ContainsFunc(events, isEvaluation):
		return leftOut(Evaluation), nil
	case !slices.ContainsFunc(events, isResponse):
		return leftOut(Empty), nil
	}
	var (
		messages []llm.Message
		pictures int
	)
	for _, event := range events {
		if message, shown := agent.Message(event); shown {
			messages = append(messages, message)
			pictures += len(message.Attachments)
		}
	}
	if e.Format == Replay {
		o := e.replaySession(row, events)
		o.pictures = pictures
		return o, nil
	}
	request := agent.Request(briefing(events), row.Profile, messages)
	return outcome{records: []any{e.chat(request.Messages, request.Tools)}, pictures: pictures}, nil
}

// transcript stops where the row does, since another turn may have begun.
func (e Exporter) transcript(ctx context.Context, row store.Session) (events []store.Event, _ error) {
	for event, err := range e.Sessions.Events(ctx, row.Name, 0) {
		if err != nil {
			return nil, err
		}
		if event.Seq > row.Head {
			break
		}
		events = append(events, event)
	}
	if int64(len(events)) < row.Head {
		return nil, store.ErrNotFound // It was removed while it was being read.
	}
	return events, nil
}

// briefing returns the latest, as a record has one system prompt. A compaction changes nothing: the record
// holds the steps themselves.
func briefing(events []store.Event) string {
	for _, event := range slices.Backward(events) {
		if body, is := event.Body.(store.Briefing); is {
			return body.Text
		}
	}
	return ""
}

func isResponse(event store.Event) bool {
	_, is := event.Body.(store.ModelResponse)
	return is
}

func isEvaluation(event store.Event) bool {
	request, is := event.Body.(store.RequestUsage)
	return is && request.Purpose == defaults.EvalPurpose
}
