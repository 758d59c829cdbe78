package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"unicode/utf8"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent/followup"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/job/crashpoint"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/kernel/workspace"
	"github.com/dormouse/dormouse/internal/schema"
	"github.com/dormouse/dormouse/store"
)

// methods has every call that a cell can make of the worker. To add one:
//
//   - In internal/kernel/python, write its method in runtime.py, like those beside it, with a line in _MANUAL.
//     List its name in JSON_METHODS in reports.py: the supervisor ends a kernel that makes an unlisted call.
//   - Give it a Method constant in internal/kernel/cell.go.
//   - Add a line here, with the modes that allow it, and the method of [callHandler] that answers it.
//   - Tell the model of it in system.md if every session needs it. Only those with a profile or tools get abilities.md.
//   - If its effect commits with the cell's result, as speech does, answer through [callHandler.recordReply],
//     so that a retry gets the same answer, and have [session.effectsOf] put it into that result.
//   - If it acts on the world at once, it must be marked as started first, or a crash would repeat it. Make it
//     through toolbox.Call.Make, as [callHandler.callTool] does.
var methods = map[string]method{
	kernel.MethodInspect:   {answer: (*callHandler).inspect, inStop: true, inCheck: true},
	kernel.MethodSearch:    {answer: withArgs((*callHandler).search), inStop: true, inCheck: true},
	kernel.MethodResult:    {answer: withArgs((*callHandler).result), inStop: true, inCheck: true},
	kernel.MethodTools:     {answer: (*callHandler).describeTools, inStop: true, inCheck: true},
	kernel.MethodTool:      {answer: withArgs((*callHandler).callTool), inStop: true, inCheck: true}, // It decides for each tool.
	kernel.MethodToolsWait: {answer: (*callHandler).awaitProgram},
	kernel.MethodSend:      {answer: withArgs((*callHandler).send), inStop: true},
	kernel.MethodSkill:     {answer: withArgs((*callHandler).readSkill), inStop: true},
	kernel.MethodInstall:   {answer: withArgs((*callHandler).install)},
	kernel.MethodSpawn:     {answer: withArgs((*callHandler).spawn)},
	kernel.MethodChain:     {answer: withArgs((*callHandler).startChain)},
	kernel.MethodFinish:    {answer: withArgs((*callHandler).finish)},
}

type method struct {
	answer answerFunc
	// inStop and inCheck allow the call in those modes. An ordinary cell may make any call.
	inStop, inCheck bool
}

// An answerFunc returns the reply for the cell. An error from [refusef] is raised in the cell, and any other fails
// the attempt.
type answerFunc func(*callHandler, context.Context, kernel.Call) (json.RawMessage, error)

// withArgs decodes a call's arguments for the method that answers it.
func withArgs[Args any](answer func(*callHandler, context.Context, kernel.Call, Args) (json.RawMessage, error)) answerFunc {
	return func(h *callHandler, ctx context.Context, request kernel.Call) (json.RawMessage, error) {
		var args Args
		if err := json.Unmarshal(request.Args, &args); err != nil {
			return nil, refusef("%s: %.300v", request.Method, err)
		}
		return answer(h, ctx, request, args)
	}
}

func refusef(format string, args ...any) error {
	return &kernel.CallError{Message: fmt.Sprintf(format, args...)}
}

var errStopping = refusef("the cell is being stopped, so the call was not made")

// mode says what kind of code is making the calls.
type mode int

const (
	inCell mode = iota
	// inStop is a cell that is being stopped. It may speak, but must start nothing whose end it would not see.
	inStop
	// inCheck is a wait's condition. It has no ledger, so it may do only what can be done twice.
	inCheck
)

// callHandler answers what one running cell asks of the worker. Whatever has an effect is recorded in the
// ledger before the cell hears of it, and a call that an earlier attempt recorded gets the same answer.
type callHandler struct {
	*session
	running   store.Execution
	mode      mode
	stepsLeft int
	// timeLimit is the cell's. It is 0 unless the mode is inCell.
	timeLimit api.Duration
	// pictures counts the pictures in the results of the cell's tool calls.
	pictures atomic.Int32
	// abandoned are the tool calls that the cell stopped waiting for.
	abandoned []*runningCall
}

// answer is the cell's [kernel.CallHandler].
func (h *callHandler) answer(ctx context.Context, request kernel.Call) (json.RawMessage, error) {
	if request.Seq < 1 {
		return nil, refusef("the call has no number")
	}
	i := slices.IndexFunc(h.running.Calls, func(c store.Call) bool { return c.Seq == request.Seq })
	if i >= 0 && !entryOf(h.running.Calls[i]).Repeatable {
		return h.running.Calls[i].Reply, nil
	}
	method, known := methods[request.Method]
	switch {
	case h.mode == inCheck && !method.inCheck:
		return nil, refusef("%.60s does not work in a wait's condition, which may be checked twice: return true, and do it when you wake", request.Method)
	case h.mode == inStop && !method.inStop:
		return nil, errStopping
	case !known:
		return nil, refusef("the worker has no method %.60q", request.Method)
	}
	return method.answer(h, ctx, request)
}

// recordCall puts a call in the ledger, and returns the record that stands.
func (h *callHandler) recordCall(ctx context.Context, request kernel.Call, entry ledgerEntry, reply any) (store.Call, error) {
	ctx, cancel := job.Uncancelled(ctx)
	defer cancel()
	call := store.Call{Seq: request.Seq, Method: request.Method, Args: encode(entry), Reply: encode(reply)}
	recorded, err := h.Store.RecordCall(ctx, h.run.Session, h.running.ID, call)
	// The cell's later calls count these against its limits, and may ask for their results.
	if err == nil && (entry.FollowUp != nil || entry.Packages != nil || entry.Skill != "" || request.Method == kernel.MethodSend) {
		h.running.Calls = append(h.running.Calls, recorded)
	}
	crashpoint.Pass(crashpoint.CallRecorded, h.run.Session)
	return recorded, err
}

// recordReply puts a call in the ledger, and returns the reply that stands.
func (h *callHandler) recordReply(ctx context.Context, request kernel.Call, entry ledgerEntry, reply any) (json.RawMessage, error) {
	recorded, err := h.recordCall(ctx, request, entry, reply)
	return recorded.Reply, err
}

// recordFollowUp records that the cell has asked for a hold or a child, and replies with its id. The follow-up is
// filed with the cell's result.
func (h *callHandler) recordFollowUp(ctx context.Context, request kernel.Call, asked store.FollowUp, name string, arguments json.RawMessage) (json.RawMessage, error) {
	asked.Context = h.actsFor()
	status := store.CallStarted
	if asked.IsHold() {
		status = store.CallHeld
	}
	event := h.callEvent(name, arguments, store.Outcome{Status: string(status)})
	event.FollowUp = asked.ID
	return h.recordReply(ctx, request, ledgerEntry{Call: event, FollowUp: &asked}, toolReply{Handle: asked.ID})
}

// callEvent is what the transcript will keep of a call.
func (h *callHandler) callEvent(name string, arguments json.RawMessage, outcome store.Outcome) *store.HostCall {
	event := followup.CallEvent(name, arguments, outcome)
	event.ExecutionID = h.running.ID
	return &event
}

// folder is the running cell's workspace.
func (h *callHandler) folder() workspace.Folder {
	dir, _ := h.bench.Workspace(h.row.ID, h.running.Kernel)
	return workspace.Folder(dir)
}

// inspect answers runtime.inspect.
func (h *callHandler) inspect(context.Context, kernel.Call) (json.RawMessage, error) {
	return encode(map[string]any{
		"now":        instant(h.Now()),
		"session":    h.run.Session,
		"step":       h.row.Step,
		"steps_left": h.stepsLeft,
		"usage":      h.row.Usage,
		"executions": append([]cellSummary{}, h.recent...),
	}), nil
}

// maxOutputBytes is the most that runtime.finish may be given, so that a turn's result fits in a payload.
const maxOutputBytes = 128 << 10

type finishArgs struct {
	Value json.RawMessage `json:"value"`
	// Validated means that the kernel has put the value through the validators of the parent's result class.
	Validated bool `json:"validated"`
}

// finish answers runtime.finish. The output that it accepts counts only if the cell is then seen to end there.
func (h *callHandler) finish(ctx context.Context, request kernel.Call, args finishArgs) (json.RawMessage, error) {
	output := encode(args.Value)
	if len(output) > maxOutputBytes {
		return nil, refusef("runtime.finish: the value is %d bytes as JSON, and the limit is %d: write it to a file", len(output), maxOutputBytes)
	}
	if text := h.row.Settings.ResultSchema; text != "" {
		wanted, err := schema.Compile([]byte(text))
		if err == nil {
			err = wanted.Check(output)
		}
		if err != nil {
			return nil, refusef("runtime.finish: the value does not fit result_schema: %v", err)
		}
	}
	if h.row.Parent != "" && !args.Validated {
		task, err := h.Store.FollowUp(ctx, h.run.Session)
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return nil, err
		}
		if task.ResultClass != "" && task.Outcome == nil { // The kernel runs its validators, and calls again.
			return encode(map[string]string{"packed": task.ResultClass, "text": string(output)}), nil
		}
	}
	return h.recordReply(ctx, request, ledgerEntry{Output: output}, nil)
}

type resultArgs struct {
	Handle string `json:"handle"`
}

// followUpResult is what runtime.result gives. It has every key, whatever the follow-up's kind.
type followUpResult struct {
	Status string          `json:"status"`
	Output json.RawMessage `json:"output"`
	Error  string          `json:"error"`
	Said   []string        `json:"said"`
	Notes  string          `json:"notes"`
	Usage  api.Usage       `json:"usage"`
	By     string          `json:"by"`
	Reason string          `json:"reason"`
}

// result answers runtime.result with the outcome of one of the session's holds or children.
func (h *callHandler) result(ctx context.Context, _ kernel.Call, args resultArgs) (json.RawMessage, error) {
	f, err := h.Store.FollowUp(ctx, args.Handle)
	switch {
	case errors.Is(err, store.ErrNotFound) && h.askedFor(args.Handle):
	case errors.Is(err, store.ErrNotFound), err == nil && (f.Session != h.run.Session || f.Kind == store.FollowUpDelivery):
		return nil, refusef("runtime.result: %.100q is not the handle of a child or a hold of this session", args.Handle)
	case err != nil:
		return nil, err
	}
	if f.Outcome == nil {
		return encode(map[string]string{"pending": args.Handle + " has not ended yet. Call `await runtime.wait()`: its outcome will wake you."}), nil
	}
	o := f.Outcome
	value := followUpResult{Status: o.Status, Output: o.Output, Error: o.Error, Said: append([]string{}, o.Said...), Notes: o.Notes, Usage: o.Usage}
	if f.Verdict != nil {
		value.By, value.Reason = f.Verdict.By, f.Verdict.Reason
	}
	if f.Kind == store.FollowUpSpeech && f.Verdict.Approved {
		value.Said = []string{cmp.Or(f.Verdict.Text, f.Text)}
	}
	return encode(map[string]followUpResult{"value": value}), nil
}

// askedFor reports whether the running cell has asked for a follow-up, which the store has only when the cell has ended.
func (h *callHandler) askedFor(id string) bool {
	return slices.ContainsFunc(h.running.Calls, func(call store.Call) bool {
		var got struct{ ID, Handle string }
		return json.Unmarshal(call.Reply, &got) == nil && id != "" && cmp.Or(got.ID, got.Handle) == id
	})
}

const (
	maxHits = 100
	// hitRunes is how much of a long event a hit shows, around its first match.
	hitRunes = 2000
)

type searchArgs struct {
	Query string `json:"query"`
	Limit int    `json:"limit"`
}

type hit struct {
	Seq  int64  `json:"seq"`
	At   string `json:"at"`
	Type string `json:"type"`
	Text string `json:"text"`
}

// search answers runtime.search with the events that hold every word of a query in any letter case, newest first.
// It reads the whole transcript, compacted or not, except the response that is asking. A search that reaches pruned
// events ends with a hit that says so.
func (h *callHandler) search(ctx context.Context, _ kernel.Call, args searchArgs) (json.RawMessage, error) {
	words := strings.Fields(strings.ToLower(args.Query))
	if len(words) == 0 || args.Limit < 1 || args.Limit > maxHits {
		return nil, refusef("runtime.search: give some words to look for, and a limit from 1 to %d", maxHits)
	}
	hits := []hit{}
	for through := h.head; through > h.row.Pruned && len(hits) < args.Limit; through -= eventsPerPage {
		var page []hit
		err := h.eachEvent(ctx, h.run.Session, max(0, through-eventsPerPage), through, func(event store.Event) {
			if text, found := match(searchable(event.Body), words); found && event.ID != h.responseID {
				page = append(page, hit{event.Seq, instant(event.At), event.Body.Type(), text})
			}
		})
		if err != nil {
			return nil, err
		}
		slices.Reverse(page)
		hits = append(hits, page...)
	}
	if h.row.Pruned > 0 {
		hits = append(hits, hit{Seq: h.row.Pruned, Type: "pruned", Text: "The events up to this one have been deleted, and were not searched."})
	}
	return encode(hits[:min(len(hits), args.Limit)]), nil
}

func searchable(body store.Body) string {
	switch body := body.(type) {
	case store.UserMessage:
		return body.Text
	case store.ModelResponse:
		parts := []string{body.Content}
		for _, call := range body.ToolCalls {
			code, _ := parseCall(call)
			parts = append(parts, code)
		}
		return paragraphs(parts...)
	case store.ToolResult:
		return body.Content
	case store.Speech:
		return body.Text
	case store.HostCall:
		return body.Name + " " + body.Arguments + "\n" + body.Result
	}
	return ""
}

// match returns the part of a text around the first of some lower-case words, if it has them all.
func match(text string, words []string) (string, bool) {
	lower := strings.ToLower(text)
	if slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(lower, word) }) {
		return "", false
	}
	if utf8.RuneCountInString(text) <= hitRunes {
		return text, true
	}
	// Lowering keeps the count of characters, but not of bytes.
	before, _, _ := strings.Cut(lower, words[0])
	runes, at := []rune(text), utf8.RuneCountInString(before)
	start := max(0, min(at-hitRunes/4, len(runes)-hitRunes))
	return "…" + string(runes[start:min(len(runes), start+hitRunes)]) + "…", true
}
