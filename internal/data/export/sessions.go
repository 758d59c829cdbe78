package export

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent"
	"github.com/dormouse/dormouse/internal/agent/carried"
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
	case row.Pruned > 0 && !e.Incomplete:
		return leftOut(Pruned), nil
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
		o.pictures, o.pruned = pictures, row.Pruned > 0
		return o, nil
	}
	request := agent.Request(briefing(events), row.Profile, messages)
	return outcome{records: []any{e.chat(request.Messages, request.Tools)}, pictures: pictures, pruned: row.Pruned > 0}, nil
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
	if int64(len(events)) < row.Head-row.Pruned {
		if now, err := e.Sessions.Session(ctx, row.Name); err == nil && now.ID == row.ID {
			return nil, fmt.Errorf("session %q was pruned while it was being read: try again", row.Name)
		}
		return nil, store.ErrNotFound // It was removed while it was being read.
	}
	return append(inPlaceOfPruned(events, row.Pruned), events...), nil
}

// inPlaceOfPruned returns what the model read in place of the pruned events, given those that remain.
func inPlaceOfPruned(events []store.Event, pruned int64) (start []store.Event) {
	for _, event := range events {
		if c, ok := carried.Replaces(event, pruned); ok {
			start = append(start, store.Event{Body: carried.Of(c).Briefing})
			for _, text := range carried.Messages(c) {
				start = append(start, store.Event{Body: store.UserMessage{Text: text, Source: store.SourcePrompt}})
			}
			break
		}
	}
	return start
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
