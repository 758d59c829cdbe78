package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/dormouse/dormouse/internal/agent/followup"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/job/attachment"
	"github.com/dormouse/dormouse/internal/job/crashpoint"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/kernel/workspace"
	"github.com/dormouse/dormouse/internal/toolbox"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/tools"
)

// callGrace is how long the result of a cell that has ended waits for the calls that it left under way.
const callGrace = 3 * time.Second

// overdue is the outcome of a call that has outlasted callGrace.
var overdue = store.Outcome{Status: string(store.CallUnknown), Error: "it was still under way when the cell ended; if it ends, a message may say how"}

type toolArgs struct {
	Name   string            `json:"name"`
	Args   []json.RawMessage `json:"args"`
	Kwargs json.RawMessage   `json:"kwargs"`
}

// toolReply is the answer to a tool call, or to a call that starts a child. One of its fields is set.
type toolReply struct {
	Value   json.RawMessage `json:"value,omitempty"`
	Error   string          `json:"error,omitempty"`
	Unknown string          `json:"unknown,omitempty"`
	Handle  string          `json:"handle,omitempty"`
	// Down has the cell wait for the tool's program, and call again.
	Down bool `json:"down,omitempty"`
}

func replyOf(outcome store.Outcome) toolReply {
	switch store.CallStatus(outcome.Status) {
	case store.CallCompleted:
		if outcome.Output == nil {
			return toolReply{Value: encode(nil)}
		}
		return toolReply{Value: outcome.Output}
	case store.CallUnknown:
		return toolReply{Unknown: toolbox.Unknown(outcome.Error)}
	}
	return toolReply{Error: cmp.Or(outcome.Error, "the tool failed, and did not say why")}
}

// describeTools answers tools.help with what the system prompt says of the tools.
func (h *callHandler) describeTools(context.Context, kernel.Call) (json.RawMessage, error) {
	return encode(h.briefing.Tools), nil
}

// callTool answers a call of tools.NAME. It returns as soon as the cell stops waiting. A call with effects then goes
// on, as to cut it off would undo nothing, and would leave its outcome unknown.
func (h *callHandler) callTool(ctx context.Context, request kernel.Call, args toolArgs) (json.RawMessage, error) {
	latest, err := h.withLatest(ctx)
	if err != nil {
		return nil, err
	}
	awaited, cancel := request.WhileAwaited(ctx)
	defer cancel()
	acting := tools.WithContext(awaited, h.actsFor().Values())
	call, refusal := latest.Toolbox.Prepare(acting, h.run.Session, latest.profile.Grant, args.Name, args.Args, args.Kwargs)
	if refusal != nil {
		call = &toolbox.Call{Name: args.Name, Arguments: args.Kwargs, Refusal: refusal}
	}
	repeatable := call.Repeatable && !call.Approval
	switch {
	case awaited.Err() != nil:
		return nil, cmp.Or(ctx.Err(), errStopping)
	case h.mode == inCheck && (repeatable || refusal != nil):
		outcome, err := followup.MakeCall(awaited, call, toolbox.NoLedger)
		if err != nil {
			return nil, cmp.Or(ctx.Err(), errStopping)
		}
		return encode(replyOf(outcome)), nil
	case h.mode == inCheck:
		return nil, refusef("tools.%s has effects, and a wait's condition may be checked twice: return true, and call it when you wake", call.Name)
	case h.mode == inStop && !repeatable:
		return nil, errStopping
	case call.Approval:
		return h.holdCall(ctx, request, call)
	}

	c := &runningCall{handler: h, request: request, call: call, row: h.row, folder: h.folder(), done: make(chan struct{})}
	if call.ReadOnly {
		c.detach = h.Toolbox.Go(awaited, c.run)
	} else {
		c.detach = h.Toolbox.Go(ctx, c.run)
	}
	select {
	case <-c.done:
		if c.err == nil || awaited.Err() == nil {
			return c.reply, c.err
		}
	case <-awaited.Done():
		h.abandoned = append(h.abandoned, c)
	}
	return nil, cmp.Or(ctx.Err(), errStopping)
}

// holdCall asks a person to approve a call, once the cell's result is committed.
func (h *callHandler) holdCall(ctx context.Context, request kernel.Call, call *toolbox.Call) (json.RawMessage, error) {
	hold := h.FollowUps.New(store.FollowUpCall, job.DerivedID(followup.CallPrefix, h.running.ID, request.Seq), h.run.Session, h.running.ID)
	hold.Call = &store.HeldCall{Name: call.Name, Arguments: call.Arguments, Builtin: call.Builtin}
	hold.Reason = "the tool needs approval"
	if call.Builtin {
		hold.Reason = "an install needs approval"
	}
	return h.recordFollowUp(ctx, request, hold, hold.Call.Written(), call.Arguments)
}

// awaitAbandoned gives the tool calls that the cell left under way callGrace to end. It records each of the rest as
// overdue, and lets it go on in the background.
func (h *callHandler) awaitAbandoned(ctx context.Context) (err error) {
	grace, cancel := context.WithTimeout(context.Background(), callGrace)
	defer cancel()
	for _, c := range h.abandoned {
		select {
		case <-c.done:
		case <-grace.Done():
			c.detach()
			if _, failure := h.recordCall(ctx, c.request, c.entry(overdue), replyOf(overdue)); !errors.Is(failure, store.ErrNotFound) {
				err = cmp.Or(err, failure)
			}
		}
	}
	return err
}

// A runningCall is a cell's tool call while it is made. It may outlast the cell's step, so it has its own copy of
// what changes in the session.
type runningCall struct {
	handler *callHandler
	request kernel.Call
	call    *toolbox.Call
	row     store.Session
	folder  workspace.Folder
	// detach lets the call go on when the attempt has ended.
	detach func() bool

	// attempt is set if it was this attempt that marked the call as started.
	attempt   string
	collected attachment.Collector

	// done is closed once reply and err are set.
	done  chan struct{}
	reply json.RawMessage
	err   error
}

func (c *runningCall) run(ctx context.Context) {
	defer close(c.done)
	c.collected.Earlier = int(c.handler.pictures.Load())
	record := func(recording context.Context, made toolbox.Outcome) error {
		return c.record(recording, made, ctx.Err() != nil)
	}
	_, c.err = followup.MakeCall(c.collected.Watch(ctx), c.call, toolbox.Ledger{Mark: c.mark, Record: record})
}

func (c *runningCall) entry(outcome store.Outcome) ledgerEntry {
	return ledgerEntry{
		Call:       c.handler.callEvent("tools."+c.call.Name, c.call.Arguments, outcome),
		Repeatable: c.call.Repeatable,
		NoEffect:   c.call.ReadOnly || c.call.Refusal != nil && outcome.Status == string(store.CallError),
	}
}

// mark is the call's [toolbox.Ledger.Mark]. It records an unknown outcome under the negative of the call's number,
// which stands if no other outcome follows.
func (c *runningCall) mark(ctx context.Context, attempt string) (string, error) {
	mark := c.request
	mark.Seq = -mark.Seq
	entry := c.entry(followup.CallOutcome(toolbox.Lost))
	entry.Attempt = attempt
	recorded, err := c.handler.recordCall(ctx, mark, entry, nil)
	standing := entryOf(recorded).Attempt
	if standing == attempt {
		c.attempt = attempt
		crashpoint.Pass(crashpoint.ToolMarked, c.row.Name)
	}
	return standing, err
}

// record is the call's [toolbox.Ledger.Record]. If the call was recorded as unknown before its outcome came, the
// outcome goes to the session's inbox, unless it only says that we cut the call off.
func (c *runningCall) record(ctx context.Context, made toolbox.Outcome, cutOff bool) error {
	h := c.handler
	if c.attempt != "" {
		crashpoint.Pass(crashpoint.ToolEnded, c.row.Name)
	}
	outcome := followup.CallOutcome(made)
	outcome.Attachments = c.keepPictures(ctx)
	entry := c.entry(outcome)
	entry.Attempt = c.attempt
	entry.HTTPStatus = made.HTTPStatus
	entry.Pictures = outcome.Attachments
	entry.TextNote = c.textNote(outcome.Notes)
	entry.NoEffect = entry.NoEffect || made.ProgramDown

	var kept json.RawMessage
	c.reply = encode(replyOf(outcome))
	if made.ProgramDown {
		c.reply = encode(toolReply{Down: true})
	}
	if !entry.Repeatable {
		kept = c.reply
	}
	recorded, err := h.recordCall(ctx, c.request, entry, kept)
	if !entry.Repeatable {
		c.reply = recorded.Reply
	}

	late := errors.Is(err, store.ErrNotFound) || err == nil && entryOf(recorded).Attempt != c.attempt
	if c.attempt != "" && late && (!cutOff || made.Status != store.CallUnknown) {
		if err := h.FollowUps.ReportLateCall(ctx, c.row, job.DerivedID("late", h.running.ID, c.request.Seq), c.call, outcome); err != nil {
			h.Logger.Warn("a session was not told how a tool call ended", "session", c.row.Name, "tool", c.call.Name, "error", err)
		}
	}
	return err
}

// keepPictures stores the pictures in the call's result. They also go into the workspace, where a cell can work on them.
func (c *runningCall) keepPictures(ctx context.Context) []llm.Attachment {
	c.handler.pictures.Add(int32(len(c.collected.Prepared)))
	for i, a := range c.collected.Prepared {
		c.writeFile(a.Name, c.collected.Originals[i])
	}
	return c.collected.Keep(ctx, c.handler.Store, c.row.Name)
}

// textNote tells the model of the text that a tool gave beside its value.
func (c *runningCall) textNote(text string) string {
	if text == "" {
		return ""
	}
	note := fmt.Sprintf("Beside its value, tools.%s gave this text", c.call.Name)
	if name := "tool-" + store.BlobHash([]byte(text))[:8] + ".txt"; len(text) > job.PreviewBytes && c.writeFile(name, []byte(text)) {
		note += ", which is whole in the file " + name
	}
	return note + ": " + job.Clip(text, job.PreviewBytes)
}

func (c *runningCall) writeFile(name string, data []byte) (written bool) {
	root, err := os.OpenRoot(string(c.folder))
	if err == nil {
		defer root.Close()
		err = workspace.Export(root, store.File{Path: name, Mode: 0o644, Size: int64(len(data))}, func(w io.Writer) error {
			_, err := w.Write(data)
			return err
		})
	}
	if err != nil {
		c.handler.Logger.Warn("a part of a tool's result is not in the workspace", "session", c.row.Name, "error", err)
	}
	return err == nil
}
