package agent

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/dormouse/dormouse/delivery"
	"github.com/dormouse/dormouse/internal/crashpoint"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/tools/workbench"
)

// receipt is what a cell learns of one message.
type receipt struct {
	ID     string             `json:"id"`
	Status store.SpeechStatus `json:"status"`
	Reason string             `json:"reason"`
	Text   string             `json:"text,omitempty"`
}

// execution is what runtime.inspect tells of an earlier cell.
type execution struct {
	ID     string             `json:"execution_id"`
	At     string             `json:"at"`
	Status store.ResultStatus `json:"status"`
	Speech []receipt          `json:"speech"`
	Step   int                `json:"step"`
	// Code is the start of the cell.
	Code string `json:"code"`

	// sent means that it reached a kernel, and then seq is its result's.
	sent bool
	seq  int64
}

type sendArgs struct {
	Text string `json:"text"`
}

// host answers what a running cell asks of the worker. A call that an earlier attempt recorded
// gets the same answer again.
func (s *session) host(running store.Execution, stepsLeft int) workbench.Host {
	return func(ctx context.Context, request workbench.Call) (json.RawMessage, error) {
		if i := slices.IndexFunc(running.Calls, func(c store.Call) bool { return c.Seq == request.Seq }); i >= 0 {
			return running.Calls[i].Reply, nil
		}
		switch request.Method {
		case workbench.MethodSend:
			return s.send(ctx, running.ID, request)
		case workbench.MethodInspect:
			return encode(map[string]any{
				"now":        instant(time.Now()),
				"session":    s.run.Session,
				"step":       s.row.Step,
				"steps_left": stepsLeft,
				"usage":      s.row.Usage,
				"executions": append([]execution{}, s.recent...),
			}), nil
		}
		return nil, &workbench.CallError{Message: fmt.Sprintf("the host has no method %.60q", request.Method)}
	}
}

// send reviews a message and records the verdict before the cell hears it. The message becomes
// speech only with the cell's result.
func (s *session) send(ctx context.Context, executionID string, request workbench.Call) (json.RawMessage, error) {
	var args sendArgs
	if json.Unmarshal(request.Args, &args) != nil || len(args.Text) > workbench.MaxSpeech {
		return nil, &workbench.CallError{Message: fmt.Sprintf("text must be a string of at most %d bytes", workbench.MaxSpeech)}
	}
	id := derivedID("say", executionID, request.Seq)
	verdict := delivery.Review(ctx, s.Reviewer, delivery.Message{ID: id, Session: s.run.Session, Text: args.Text})
	if ctx.Err() != nil {
		return nil, ctx.Err() // A review that we cut short is no verdict.
	}
	crashpoint.Pass(crashpoint.Reviewed, s.run.Session)
	recorded, err := s.Store.RecordCall(ctx, s.run.Session, executionID, store.Call{
		Seq:    request.Seq,
		Method: request.Method,
		Args:   encode(args),
		Reply:  encode(receipt{ID: id, Status: verdict.Status, Reason: verdict.Reason}),
	})
	crashpoint.Pass(crashpoint.CallRecorded, s.run.Session)
	return recorded.Reply, err
}

// speechEvents turns an execution's recorded sends into speech.
func speechEvents(at time.Time, c call, calls []store.Call, status store.ResultStatus) (events []store.Event) {
	for _, recorded := range calls {
		var args sendArgs
		var got receipt
		if recorded.Method != workbench.MethodSend || json.Unmarshal(recorded.Args, &args) != nil || json.Unmarshal(recorded.Reply, &got) != nil {
			continue
		}
		if status == store.ResultUnknown && got.Status == store.SpeechConfirmed {
			got.Status, got.Reason = store.SpeechHeld, "the outcome of its cell is unknown"
		}
		speech := store.Speech{Text: args.Text, Status: got.Status, Reason: got.Reason, ExecutionID: c.executionID()}
		events = append(events, store.Event{ID: got.ID, At: at, Body: speech})
	}
	return events
}
