package followup

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/job/attachment"
	"github.com/dormouse/dormouse/internal/job/blobfile"
	"github.com/dormouse/dormouse/internal/job/crashpoint"
	"github.com/dormouse/dormouse/internal/telemetry"
	"github.com/dormouse/dormouse/internal/toolbox"
	"github.com/dormouse/dormouse/store"
)

// Make is [toolbox.Call.Make] for a session, with a span if the call is one that can be made.
func Make(ctx context.Context, call *toolbox.Call, ledger toolbox.Ledger) (store.Outcome, error) {
	var execution *telemetry.Execution
	if call.Refusal == nil {
		ctx, execution = telemetry.StartTool(ctx, telemetry.Call{Name: call.Name, Arguments: string(call.Arguments)})
	}
	made, err := call.Make(ctx, ledger)
	outcome := Called(made)
	if execution != nil { // The value may be large.
		execution.End(ctx, outcome.Status, string(outcome.Output)+outcome.Error)
	}
	return outcome, err
}

// Called is a tool call's outcome as a session keeps it.
func Called(made toolbox.Outcome) store.Outcome {
	return store.Outcome{Status: string(made.Status), Output: made.Value, Notes: made.Text, Error: job.Clip(made.Error, job.PreviewBytes)}
}

// call makes a call that was approved. It returns an error only if the next attempt is to go on.
func (m *Manager) call(ctx context.Context, row store.Session, e store.FollowUp) (store.Outcome, error) {
	call, err := m.Toolbox.Prepare(ctx, row.Name, m.Grant(row.Agent), e.Call.Name, nil, approvedArguments(e))
	if call == nil {
		call = &toolbox.Call{Refusal: err}
	}
	call.Approval = false
	var collected attachment.Collector
	_, err = Make(collected.Watch(ctx), call, toolbox.Ledger{
		Mark: func(ctx context.Context, attempt string) (string, error) {
			marked, err := m.update(ctx, e.ID, func(e *store.FollowUp) bool {
				first := e.Call.StartedBy == ""
				if first {
					e.Call.StartedBy = attempt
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
			outcome := Called(made)
			outcome.At, outcome.Attachments = m.Now().UTC(), collected.Keep(ctx, m.Store, row.Name)
			outcome.Files = m.keepOriginals(ctx, row.Name, collected)
			e, err = m.update(ctx, e.ID, func(e *store.FollowUp) bool {
				first := e.Outcome == nil
				if first {
					e.Outcome = &outcome
				}
				return first
			})
			return err
		},
	})
	if err != nil {
		return store.Outcome{}, err
	}
	return *e.Outcome, nil
}

// keepOriginals stores a tool's pictures for the workspace. It cannot fail, as the call's outcome counts for more.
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

// Late tells a session how a call ended whose outcome it was told is unknown. It wakes a turn that is open, and
// starts none. The id names the call.
func (m *Manager) Late(ctx context.Context, session store.Session, id string, call *toolbox.Call, outcome store.Outcome) error {
	row, err := m.Store.Session(ctx, session.Name)
	if errors.Is(err, store.ErrNotFound) || err == nil && row.ID != session.ID {
		return nil
	} else if err != nil {
		return err
	}
	news := fmt.Sprintf("Your earlier call of tools.%s %s has now ended.", call.Name, job.Clip(string(call.Arguments), job.SmallPreviewBytes))
	message := store.UserMessage{Text: news + "\n" + outcomeNews(outcome), Source: store.SourceFollowUp, From: id, Attachments: outcome.Attachments}
	if _, err := m.Store.Deliver(ctx, row.Name, []store.InboxMessage{{Key: id, At: m.Now().UTC(), UserMessage: message}}); err != nil {
		return err
	}
	_, err = m.Workflows.Wake(ctx, store.FollowUp{ID: id, Session: row.Name})
	return err
}

// outcomeNews says how a call that was meant to be made has ended.
func outcomeNews(outcome store.Outcome) string {
	switch store.CallStatus(outcome.Status) {
	case store.CallError:
		return "Error: " + outcome.Error
	case store.CallUnknown:
		return toolbox.Unknown(outcome.Error)
	}
	news := "It has been made, and returned: " + job.Clip(string(outcome.Output), shownBytes)
	if outcome.Notes != "" {
		news += "\nWith that came the text: " + job.Clip(outcome.Notes, shownBytes)
	}
	return news
}
