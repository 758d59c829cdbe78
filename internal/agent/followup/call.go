package followup

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/job/attachment"
	"github.com/dormouse/dormouse/internal/job/blobfile"
	"github.com/dormouse/dormouse/internal/job/crashpoint"
	"github.com/dormouse/dormouse/internal/telemetry"
	"github.com/dormouse/dormouse/internal/toolbox"
	"github.com/dormouse/dormouse/internal/toolbox/program"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/tools"
)

// MakeCall is [toolbox.Call.Make] for a session. It traces the call, unless that was refused.
func MakeCall(ctx context.Context, call *toolbox.Call, ledger toolbox.Ledger) (store.Outcome, error) {
	if call.Refusal != nil {
		made, err := call.Make(ctx, ledger)
		return CallOutcome(made), err
	}
	ctx, span := telemetry.StartTool(ctx, telemetry.Call{Name: call.Name, Arguments: string(call.Arguments)})
	made, err := call.Make(ctx, ledger)
	outcome := CallOutcome(made)
	if span != nil { // Without tracing, a large value need not be copied.
		span.End(ctx, outcome.Status, string(outcome.Output)+outcome.Error)
	}
	return outcome, err
}

// CallOutcome is a tool call's outcome as a session keeps it.
func CallOutcome(made toolbox.Outcome) store.Outcome {
	return store.Outcome{Status: string(made.Status), Output: made.Value, Notes: made.Text, Error: job.Clip(made.Error, job.PreviewBytes)}
}

// prepare returns a held call with these arguments. What is wrong with it is its Refusal. It has the hold's context,
// whatever the session's is by now.
func (m *Manager) prepare(ctx context.Context, row store.Session, hold store.FollowUp, arguments json.RawMessage) (*toolbox.Call, error) {
	if hold.Call.Builtin {
		return m.PrepareInstall(ctx, row, arguments)
	}
	box, grant, err := m.Tools(ctx, row.Agent)
	if err != nil {
		return nil, err
	}
	call, refusal := box.Prepare(tools.WithContext(ctx, hold.Context.Values()), row.Name, grant, hold.Call.Name, nil, arguments)
	return cmp.Or(call, &toolbox.Call{Refusal: refusal}), nil
}

// makeApproved makes a call that was approved, with its hold as the ledger. It returns an error only if the next
// attempt is to go on.
func (m *Manager) makeApproved(ctx context.Context, row store.Session, hold store.FollowUp) (store.Outcome, error) {
	call, err := m.prepare(ctx, row, hold, approvedArguments(hold))
	if err != nil {
		return store.Outcome{}, err
	}
	if err := call.CheckProgram(); err != nil && hold.Call.StartedBy == "" {
		return store.Outcome{}, err
	}
	call.Approval = false
	var collected attachment.Collector
	_, err = MakeCall(collected.Watch(ctx), call, toolbox.Ledger{
		Mark: func(ctx context.Context, attempt string) (string, error) {
			marked, err := m.update(ctx, hold.ID, func(f *store.FollowUp) bool {
				first := f.Call.StartedBy == ""
				if first {
					f.Call.StartedBy = attempt
				}
				return first
			})
			if err != nil {
				return "", err
			}
			crashpoint.Pass(crashpoint.ApprovedMarked, row.Name)
			return marked.Call.StartedBy, nil
		},
		Record: func(ctx context.Context, made toolbox.Outcome) (err error) {
			crashpoint.Pass(crashpoint.ApprovedEnded, row.Name)
			if made.ProgramDown {
				return cmp.Or[error](m.unmark(ctx, hold.ID), &program.DownError{Agent: row.Agent})
			}
			outcome := CallOutcome(made)
			outcome.Attachments = collected.Keep(ctx, m.Store, row.Name)
			outcome.Files = m.keepOriginals(ctx, row.Name, collected)
			hold, err = m.setOutcome(ctx, hold.ID, outcome)
			return err
		},
	})
	if err != nil {
		return store.Outcome{}, err
	}
	return *hold.Outcome, nil
}

// unmark takes back the mark of an approved call that was not sent after all, so that a later attempt may make it.
func (m *Manager) unmark(ctx context.Context, id string) error {
	_, err := m.update(ctx, id, func(f *store.FollowUp) bool {
		f.Call.StartedBy = ""
		return f.Outcome == nil
	})
	return err
}

// keepOriginals stores a tool's pictures for the workspace. A failure is only logged, since the call has run and its
// outcome must be recorded.
func (m *Manager) keepOriginals(ctx context.Context, session string, collected attachment.Collector) (files []store.File) {
	for i, data := range collected.Originals {
		file := store.File{Path: collected.Prepared[i].Name, Mode: 0o644, Size: int64(len(data)), ModTime: m.Now().UTC()}
		file, err := blobfile.Put(ctx, m.Store, session, file, bytes.NewReader(data))
		if err != nil {
			m.Logger.Warn("could not store a picture of a tool's result", "session", session, "error", err)
			continue
		}
		files = append(files, file)
	}
	return files
}

// ReportLateCall tells a session how a tool call has ended, after it was told that the outcome is unknown. It wakes a
// turn that is open, but starts none. The id names the call.
func (m *Manager) ReportLateCall(ctx context.Context, session store.Session, id string, call *toolbox.Call, outcome store.Outcome) error {
	row, err := m.Store.Session(ctx, session.Name)
	if errors.Is(err, store.ErrNotFound) || err == nil && row.ID != session.ID {
		return nil
	} else if err != nil {
		return err
	}
	text := fmt.Sprintf("Your earlier call of tools.%s %s has now ended.", call.Name, job.Clip(string(call.Arguments), job.SmallPreviewBytes))
	message := store.UserMessage{Text: text + "\n" + describeCallEnd(outcome), Source: store.SourceFollowUp, From: id, Attachments: outcome.Attachments}
	message.Context = call.Context()
	if _, err := m.Store.Deliver(ctx, row.Name, []store.InboxMessage{{Key: id, At: m.Now().UTC(), UserMessage: message}}); err != nil {
		return err
	}
	_, err = m.Workflows.Wake(ctx, store.FollowUp{ID: id, Session: row.Name})
	return err
}
