package kernel

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"path"
	"time"
)

const (
	// MaxSpeech is the most bytes that one local.send may carry. More raises in the cell.
	MaxSpeech = 256 << 10

	maxCode       = 8 << 20
	defaultBudget = 30 * time.Second
)

var (
	// ErrGone means that a kernel has ended, and its variables with it.
	ErrGone = errors.New("the kernel is gone")

	// ErrLate means that a cell came after its StartBy, and did not start. It may be sent again.
	ErrLate = errors.New("the cell came too late to start")

	// ErrSpent means that a cell has run and that its outcome was acknowledged, so the kernel no
	// longer has it. Whoever acknowledged it has recorded it.
	ErrSpent = errors.New("the cell has run, and its outcome was acknowledged")
)

// A Cell is a piece of Python to run at most once.
type Cell struct {
	// ID names this execution. A kernel never runs two cells with the same ID.
	ID   string
	Code string

	// Budget is how long the cell may run, by the wall clock, with its calls to the worker. It holds
	// even while no worker is attached. The default is 30 seconds.
	Budget time.Duration

	// StartBy, if set, is when the right to start the cell ends. The kernel itself looks, so this holds
	// even if its caller is suspended as it sends the cell. One that has started is not affected.
	StartBy time.Time

	// InstallAdvice is what the model is told if the cell lacks a package. "name", in quotes, stands for that package.
	InstallAdvice string
}

// Status says how a cell ended.
type Status string

// The ways in which a cell ends. Variables survive all but Unknown.
const (
	Completed   Status = "completed"   // it ran to its end
	Raised      Status = "raised"      // an exception left it
	OverBudget  Status = "over_budget" // it outran its budget and was stopped
	Yielded     Status = "yielded"     // it called runtime.wait
	Finished    Status = "finished"    // it called runtime.finish, and the handler accepted the value
	Interrupted Status = "interrupted" // Kernel.Interrupt stopped it
	NotStarted  Status = "not_started" // none of it ran
	Unknown     Status = "unknown"     // nobody saw it end, and the kernel is gone
)

// An Outcome is all that is known of a cell once it has ended. Its texts are valid UTF-8 with no NUL.
type Outcome struct {
	Status Status

	// Output is what the cell and its children wrote, then the repr of its last value. Over 16 KiB,
	// it is the start and the end, around a line "[truncated N bytes]".
	Output string

	// Error is the traceback of the cell's own lines, when Status is Raised. It is cut as Output is.
	Error string

	// Why gives the cause, when Status is Unknown or NotStarted. It is empty for a cell that was
	// interrupted before it began.
	Why string

	// Wait is what the cell asked for, when Status is Yielded.
	Wait *Wait

	// Value is the JSON that the handler accepted from runtime.finish, when Status is Finished.
	Value json.RawMessage

	// Met is whether the condition of a Kernel.Check was true. If so, Output ends with its repr.
	Met bool

	// Pictures are those that it showed, in order. Kernel.ReadPicture has each until the next cell.
	Pictures []Picture

	// Notes are sentences for the model, such as that a call was never awaited.
	Notes []string

	// Connections are the hosts that the session's processes have tried since its last cell, each once.
	Connections []Connection

	// Jobs is empty when Status is Unknown or NotStarted.
	Jobs Jobs

	Ran time.Duration
}

// A Wait holds the arguments of runtime.wait.
type Wait struct {
	For    *time.Duration // nil when only a wake ends the wait
	Reason string

	// Every is the time between calls of Kernel.Check. It is 0 for a wait with no condition.
	Every time.Duration

	// ForJobs means that `until` named processes, which the outcome's jobs have as Awaited.
	ForJobs bool
}

// The methods that a cell can call on its worker.
const (
	MethodSend    = "local.send"      // Args is {"text": "…"}, with "files": ["…"] if there are any
	MethodInspect = "runtime.inspect" // Args is {}

	// MethodTool has the Args {"name": "crm.lookup", "args": […], "kwargs": {…}}. Its reply is one of
	// {"value": …}, {"error": "…"}, {"unknown": "…"} when nobody saw the call end, and
	// {"handle": "…"} when it needs approval. After {"down": true} the cell calls MethodToolsWait, and tries again.
	MethodTool = "tools.call"

	// MethodToolsWait has the Args {}. Its reply is null, and comes when the agent's program is connected. The
	// cell's budget stands still until then, for up to an hour.
	MethodToolsWait = "tools.wait"

	// MethodTools has the Args {}. Its reply is a string, the signatures of the tools.
	MethodTools = "tools.describe"

	// MethodSpawn has the Args prompt, agent, system, model, max_steps, budget and result_schema,
	// each null if it was not given. Its reply is {"handle": "…"}.
	MethodSpawn = "runtime.spawn"

	// MethodChain has the Args {"name": "…", "vars": {…}}. Its reply is {"handle": "…"}.
	MethodChain = "runtime.chain"

	// MethodResult has the Args {"handle": "…"}. Its reply is {"pending": "why"} or {"value": {…}}.
	MethodResult = "runtime.result"

	// MethodSearch has the Args {"query": "…", "limit": 10}. Its reply is a list.
	MethodSearch = "runtime.search"

	// MethodSkill has the Args {"name": "…"}. Its reply is the path of the skill's folder.
	MethodSkill = "runtime.skill"

	// MethodInstall has the Args {"packages": […], "imported": […]}. Its reply is that of MethodTool, with the folder
	// of the "environment" beside a value. The cell's budget stands still until then.
	MethodInstall = "runtime.install"

	// MethodFinish has the Args {"value": …}. A null reply accepts the value, and a CallError is a
	// ValueError in the cell. A stop can still overtake it, so only the status Finished counts. The reply
	// {"packed": CLASS, "text": JSON} has the kernel run a Pydantic class's validators, and call again
	// with "validated": true.
	MethodFinish = "runtime.finish"
)

// A Call is a cell's request to its worker.
type Call struct {
	// Seq counts the calls of one cell, from 1. A call is delivered until it is answered, to every
	// attached Run, so a CallHandler must key its effects by the cell's ID and Seq.
	Seq    int
	Method string
	Args   json.RawMessage

	// awaited ends when the cell stops waiting for the answer. It is nil in a Call that no kernel made.
	awaited context.Context
}

// WhileAwaited returns a context that also ends when the cell stops waiting for the answer: it was stopped, its
// kernel died, or another Run has answered. Run cannot return before its CallHandler does, so a slow CallHandler should heed that.
func (c Call) WhileAwaited(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	if c.awaited != nil {
		context.AfterFunc(c.awaited, cancel) // The exchange ends it sooner or later.
	}
	return ctx, cancel
}

// A CallHandler answers a cell's calls, one at a time, on the goroutine of the Run that it was given to.
// A *CallError is raised in the cell. Any other error makes Run detach and return it, and leaves the
// call unanswered for the next Run.
type CallHandler func(ctx context.Context, call Call) (json.RawMessage, error)

// A CallError is a handler's refusal of a call. The cell sees it as a RuntimeError.
type CallError struct {
	Message string
}

func (e *CallError) Error() string { return e.Message }

// A Picture is one that a cell showed, or a PDF. python/pictures.py is the other side.
type Picture struct {
	// Name is its file's path in the workspace, if it has one there.
	Name   string `json:"name"`
	Digest string `json:"digest"`
}

// ReadPicture returns up to limit bytes of a picture of the kernel's last cell. A cell can put any bytes
// in its place, though none that it could not read itself.
func (k *Kernel) ReadPicture(picture Picture, limit int64) ([]byte, error) {
	tmp, err := k.openTmp()
	if err != nil {
		return nil, err
	}
	defer tmp.Close()
	file, err := openPlain(tmp, path.Join(".shown", picture.Digest))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, limit))
}
