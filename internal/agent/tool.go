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

// toolReply has one of its fields set.
type toolReply struct {
	Value   json.RawMessage `json:"value,omitempty"`
	Error   string          `json:"error,omitempty"`
	Unknown string          `json:"unknown,omitempty"`
	Handle  string          `json:"handle,omitempty"`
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

// callTool makes a cell's tool call. It returns as soon as the cell stops waiting. A call with effects then goes on,
// as to cut it off would undo nothing, and leave its outcome unknown.
func (h *host) callTool(ctx context.Context, request kernel.Call, args toolArgs) (json.RawMessage, error) {
	awaited, cancel := request.WhileAwaited(ctx)
	defer cancel()
	call, refusal := h.Toolbox.Prepare(awaited, h.run.Session, h.profile.Grant, args.Name, args.Args, args.Kwargs)
	if refusal != nil {
		call = &toolbox.Call{Name: args.Name, Arguments: args.Kwargs, Refusal: refusal}
	}
	repeatable := call.Repeatable && !call.Approval
	switch {
	case awaited.Err() != nil:
		return nil, cmp.Or(ctx.Err(), errStopping)
	case h.mode == inCheck && (repeatable || refusal != nil):
		outcome, err := followup.Make(awaited, call, toolbox.NoLedger)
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

	c := &cellCall{host: h, request: request, call: call, row: h.row, folder: h.folder(), done: make(chan struct{})}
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
		h.unheard = append(h.unheard, c)
	}
	return nil, cmp.Or(ctx.Err(), errStopping)
}

// serve answers a cell's calls while await runs. When it returns, each has its outcome in the ledger, or its mark.
func (h *host) serve(ctx context.Context, await func(kernel.CallHandler) (kernel.Outcome, error)) (kernel.Outcome, error) {
	outcome, err := await(h.answer)
	grace, cancel := context.WithTimeout(context.Background(), callGrace)
	defer cancel()
	for _, c := range h.unheard {
		select {
		case <-c.done:
		case <-grace.Done():
			c.detach()
			if _, failure := h.note(ctx, c.request, c.entry(overdue), replyOf(overdue)); !errors.Is(failure, store.ErrNotFound) {
				err = cmp.Or(err, failure)
			}
		}
	}
	return outcome, err
}

// A cellCall is a tool call, and its place in a cell's ledger. It may outlast the cell's step, so it has its own
// copy of what changes in the session.
type cellCall struct {
	host    *host
	request kernel.Call
	call    *toolbox.Call
	row     store.Session
	folder  workspace.Folder
	// detach lets the call go on when the attempt has ended.
	detach func() bool

	// attempt is set if this attempt's mark stands.
	attempt   string
	collected attachment.Collector

	done  chan struct{}
	reply json.RawMessage
	err   error
}

func (c *cellCall) run(ctx context.Context) {
	defer close(c.done)
	c.collected.Earlier = int(c.host.pictures.Load())
	record := func(recording context.Context, made toolbox.Outcome) error {
		return c.record(recording, followup.Called(made), ctx.Err() != nil)
	}
	_, c.err = followup.Make(c.collected.Watch(ctx), c.call, toolbox.Ledger{Mark: c.mark, Record: record})
}

func (c *cellCall) entry(outcome store.Outcome) entry {
	return entry{
		Call: c.host.event("tools."+c.call.Name, c.call.Arguments, outcome), Unkept: c.call.Repeatable,
		NoEffect: c.call.ReadOnly || c.call.Refusal != nil && outcome.Status == string(store.CallError),
	}
}

// mark is an entry under the negative of the call's number. It stands as the outcome if no other follows.
func (c *cellCall) mark(ctx context.Context, attempt string) (string, error) {
	mark, e := c.request, c.entry(followup.Called(toolbox.Lost))
	mark.Seq, e.Attempt = -mark.Seq, attempt
	recorded, err := c.host.note(ctx, mark, e, nil)
	standing := entryOf(recorded).Attempt
	if standing == attempt {
		c.attempt = attempt
		crashpoint.Pass(crashpoint.ToolMarked, c.row.Name)
	}
	return standing, err
}

// record also tells the session of an outcome that has come after it was given up as unknown, unless all that there
// is to tell is that we cut the call off.
func (c *cellCall) record(ctx context.Context, outcome store.Outcome, cutOff bool) error {
	h := c.host
	if c.attempt != "" {
		crashpoint.Pass(crashpoint.ToolEnded, c.row.Name)
	}
	outcome.Attachments = c.keepPictures(ctx)
	e, kept := c.entry(outcome), any(nil)
	e.Attempt, e.Pictures, e.Aside = c.attempt, outcome.Attachments, c.aside(outcome.Notes)
	c.reply = encode(replyOf(outcome))
	if !e.Unkept { // Another attempt can get a new reply to a repeatable call.
		kept = c.reply
	}
	recorded, err := h.note(ctx, c.request, e, kept)
	if !e.Unkept {
		c.reply = recorded.Reply
	}

	lost := errors.Is(err, store.ErrNotFound) || err == nil && entryOf(recorded).Attempt != c.attempt
	if c.attempt != "" && lost && (!cutOff || outcome.Status != string(store.CallUnknown)) {
		if err := h.FollowUps.Late(ctx, c.row, job.DerivedID("late", h.running.ID, c.request.Seq), c.call, outcome); err != nil {
			h.Logger.Warn("a session was not told how a tool call ended", "session", c.row.Name, "tool", c.call.Name, "error", err)
		}
	}
	return err
}

// keepPictures stores those of the call's result. They also go into the workspace, where a cell can work on them.
func (c *cellCall) keepPictures(ctx context.Context) []llm.Attachment {
	c.host.pictures.Add(int32(len(c.collected.Prepared)))
	for i, a := range c.collected.Prepared {
		c.writeFile(a.Name, c.collected.Originals[i])
	}
	return c.collected.Keep(ctx, c.host.Store, c.row.Name)
}

// aside words, for the model, the text that a tool gave beside its value.
func (c *cellCall) aside(text string) string {
	if text == "" {
		return ""
	}
	note := fmt.Sprintf("Beside its value, tools.%s gave this text", c.call.Name)
	if name := "tool-" + store.BlobHash([]byte(text))[:8] + ".txt"; len(text) > job.PreviewBytes && c.writeFile(name, []byte(text)) {
		note += ", which is whole in the file " + name
	}
	return note + ": " + job.Clip(text, job.PreviewBytes)
}

func (c *cellCall) writeFile(name string, data []byte) (written bool) {
	root, err := os.OpenRoot(string(c.folder))
	if err == nil {
		defer root.Close()
		err = workspace.Export(root, store.File{Path: name, Mode: 0o644, Size: int64(len(data))}, func(w io.Writer) error {
			_, err := w.Write(data)
			return err
		})
	}
	if err != nil {
		c.host.Logger.Warn("a part of a tool's result is not in the workspace", "session", c.row.Name, "error", err)
	}
	return err == nil
}

// holdCall asks a person, once the cell's result is committed.
func (h *host) holdCall(ctx context.Context, request kernel.Call, call *toolbox.Call) (json.RawMessage, error) {
	hold := h.FollowUps.New(store.FollowUpCall, job.DerivedID(followup.CallPrefix, h.running.ID, request.Seq), h.run.Session, h.running.ID)
	hold.Call, hold.Reason = &store.HeldCall{Name: call.Name, Arguments: call.Arguments}, "the tool needs approval"
	return h.handle(ctx, request, hold, h.event("tools."+call.Name, call.Arguments, store.Outcome{Status: string(store.CallHeld)}))
}

// handle records that the cell has asked for a follow-up, and gives it the follow-up's id.
func (h *host) handle(ctx context.Context, request kernel.Call, asked store.FollowUp, event *store.HostCall) (json.RawMessage, error) {
	event.FollowUp = asked.ID
	return h.reply(ctx, request, entry{Call: event, FollowUp: &asked}, toolReply{Handle: asked.ID})
}

func (h *host) event(name string, arguments json.RawMessage, outcome store.Outcome) *store.HostCall {
	event := followup.Record(name, arguments, outcome)
	event.ExecutionID = h.running.ID
	return &event
}
