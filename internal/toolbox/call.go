package toolbox

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/toolbox/program"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/tools"
)

// The limits of a call. Its arguments and its value are both stored.
const (
	maxArgumentBytes = 1 << 20
	maxValueBytes    = 1 << 20
	maxErrorBytes    = 16 << 10
)

// A Call is ready to be made. Preparing its Name and Arguments gives the same call again.
type Call struct {
	Name string
	// Arguments is one object, with the tool's own names for its parameters.
	Arguments json.RawMessage
	// Repeatable means that a second call does no harm, and ReadOnly that even the first has no effect.
	Repeatable, ReadOnly bool
	// Approval means that the call needs a person's approval. It is refused until a caller that has one clears this.
	Approval bool
	// Builtin means that it calls dormouse itself, and no tool.
	Builtin bool
	// Refusal, if set, is why the call cannot be made, in words for the model. [Call.Make] records it as the outcome.
	Refusal error

	owner    any
	function *function
	program  *Program // if the function is one of its
	// context is whom the call is for.
	context map[string]string
}

// Prepare finds the tool that a cell has named, as in "crm.lookup", and checks its arguments against its
// schema. Kwargs is an object, or empty. Nothing is sent, and an error is worded for the model. The call is for
// [tools.ContextOf] ctx, wherever it is made later.
func (b *Box) Prepare(ctx context.Context, session string, grant Grant, name string, args []json.RawMessage, kwargs json.RawMessage) (*Call, error) {
	if f := find(grant.Program.list(), name); f != nil {
		call := f.call(session, tools.ContextOf(ctx), f.own, args, kwargs)
		call.program = grant.Program
		return call, call.Refusal
	}
	r, err := b.read(grant)
	if err != nil {
		return nil, err
	}
	g, f, err := b.resolve(ctx, r, name)
	if err != nil {
		return nil, err
	}
	call := f.call(session, tools.ContextOf(ctx), g.qualify(f.own), args, kwargs)
	call.Approval = r.needsApproval(g, f)
	return call, call.Refusal
}

// CheckProgram fails while the call would find its program down.
func (c *Call) CheckProgram() error { return c.program.Check() }

// Context returns whom the call is for.
func (c *Call) Context() api.Context {
	if len(c.context) == 0 {
		return ""
	}
	return api.NewContext(c.context)
}

// Builtin returns a repeatable call of one of dormouse's own functions, such as runtime.install. Its caller checks the
// arguments, and says whether it needs approval.
func Builtin(name string, arguments json.RawMessage, run func(context.Context) (json.RawMessage, error)) *Call {
	f := &function{run: func(ctx context.Context, _ any, _ json.RawMessage) (result, error) {
		value, err := run(ctx)
		return result{value: value}, err
	}}
	return &Call{Name: name, Arguments: arguments, Repeatable: true, Builtin: true, function: f}
}

func (f *function) call(owner any, context map[string]string, name string, args []json.RawMessage, kwargs json.RawMessage) *Call {
	arguments, err := f.bind(args, kwargs)
	return &Call{
		Name: name, Arguments: arguments, Repeatable: f.repeatable, ReadOnly: f.readOnly, Approval: f.approval,
		Refusal: cmp.Or(f.admit(context), err), owner: owner, function: f, context: context,
	}
}

// admit refuses a context that the function cannot act for. The model reads its error, so that has no value in it.
func (f *function) admit(context map[string]string) error {
	for _, key := range f.needs {
		if context[key] == "" {
			return fmt.Errorf("the call was not made: the tool needs %q in the context, which has no such key, or has it empty. "+
				"Only whoever starts the turn can give that, and no argument can", key)
		}
	}
	if f.checkContext != nil {
		return f.checkContext(context)
	}
	return nil
}

// resolve finds a function that is granted. Its errors say nothing of those that are not.
func (b *Box) resolve(ctx context.Context, r rights, name string) (*group, *function, error) {
	if f := find(b.plain.functions, name); f != nil && r.tools.has(b.plain, f) {
		return b.plain, f, nil
	}
	if g, function := b.split(name); g != nil {
		functions, err := r.granted(ctx, g)
		if err != nil {
			return nil, nil, err
		}
		if f := find(functions, function); f != nil {
			return g, f, nil
		}
		if len(functions) > 0 {
			return nil, nil, fmt.Errorf("there is no function tools.%.200s: tools.%s has %s", name, g.python, list(pythonNames(functions)))
		}
	}
	plain, err := r.granted(ctx, b.plain)
	if err != nil {
		return nil, nil, err
	}
	names := pythonNames(slices.Concat(r.program.list(), plain))
	for _, g := range b.groups {
		if len(r.tools.functions[g]) > 0 {
			names = append(names, g.python)
		}
	}
	return nil, nil, fmt.Errorf("there is no tool tools.%.200s: this agent has %s", name, list(names))
}

func (f *function) bind(args []json.RawMessage, kwargs json.RawMessage) (json.RawMessage, error) {
	var named map[string]json.RawMessage
	if len(bytes.TrimSpace(kwargs)) > 0 && json.Unmarshal(kwargs, &named) != nil {
		return nil, fmt.Errorf("the arguments are not one JSON object: call %s", f.signature.Written)
	}
	for _, k := range f.keywords {
		if value := named[k.python]; value != nil && k.python != k.own {
			if named[k.own] != nil {
				return nil, fmt.Errorf("%s is given twice", k.python)
			}
			named[k.own] = value
			delete(named, k.python)
		}
	}
	arguments, err := f.signature.Bind(args, named)
	switch {
	case err != nil:
		return nil, err
	case len(arguments) > maxArgumentBytes:
		return nil, fmt.Errorf("the arguments are over the limit of %d MiB as JSON: send less", maxArgumentBytes>>20)
	case f.check != nil:
		return arguments, f.check(arguments)
	}
	return arguments, nil
}

// An Outcome is how a call ended.
type Outcome struct {
	// Status is completed, error, or unknown if nobody saw the call end.
	Status store.CallStatus
	// Value is the result as a cell gets it. Text is the result of a [Set]'s tool, or else what a tool said
	// that Value does not hold.
	Value json.RawMessage
	Text  string
	// HTTPStatus is what an HTTP service answered. It is 0 for any other tool.
	HTTPStatus int
	// Error says why the call failed, or why its outcome is unknown.
	Error string
	// Unsent means that the call failed before it could reach its tool, and that a later try may get through.
	Unsent bool
	// ProgramDown means that it was unsent as the tool's program is not connected.
	ProgramDown bool
}

// Lost is the outcome of a call that a ledger has as started, and no more.
var Lost = Outcome{Status: store.CallUnknown, Error: "the worker that made the call stopped before it ended"}

// UnknownPrefix starts what [Unknown] returns.
const UnknownPrefix = "Execution outcome UNKNOWN: "

// Unknown tells a model of a call that nobody saw end.
func Unknown(why string) string {
	return UnknownPrefix + why + "\nThe call may or may not have taken effect. Do not repeat it: look first at what it would have changed."
}

// A Ledger is the durable place of one call, which all attempts at it share. The first mark stands, and so
// does the first outcome. The context that its functions get outlasts the caller's.
type Ledger struct {
	// Mark records that an attempt is about to make the call. It returns the attempt whose mark stands.
	Mark   func(ctx context.Context, attempt string) (standing string, _ error)
	Record func(ctx context.Context, outcome Outcome) error
}

// NoLedger is for a caller that no retry follows, or that makes only repeatable calls.
var NoLedger = Ledger{
	Mark:   func(_ context.Context, attempt string) (string, error) { return attempt, nil },
	Record: func(context.Context, Outcome) error { return nil },
}

// Make marks the call as started, makes it, and records its outcome. An attempt that finds another's mark
// records [Lost] instead, unless the call is repeatable. After an error nothing is recorded, and the next
// attempt goes on from what the ledger has.
func (c *Call) Make(ctx context.Context, ledger Ledger) (Outcome, error) {
	mayRun, err := c.mark(ctx, ledger)
	if err != nil {
		return Outcome{}, err
	}
	outcome := Lost
	if mayRun {
		outcome = c.run(ctx)
	}
	if c.Repeatable && outcome.Status != store.CallCompleted && ctx.Err() != nil {
		return Outcome{}, ctx.Err()
	}
	ctx, cancel := job.Uncancelled(ctx)
	defer cancel()
	return outcome, ledger.Record(ctx, outcome)
}

// mark reports whether this attempt may make the call. A refused call is marked like any other.
// Otherwise its error could become the outcome of an earlier attempt that had made the call.
func (c *Call) mark(ctx context.Context, ledger Ledger) (mayRun bool, _ error) {
	if ctx.Err() != nil || c.ReadOnly {
		return true, ctx.Err()
	}
	ctx, cancel := job.Uncancelled(ctx)
	defer cancel()
	attempt := rand.Text()
	standing, err := ledger.Mark(ctx, attempt)
	return standing == attempt || c.Repeatable, err
}

// unknownError is how a function says that its call may or may not have run, and unsentError that it has not.
type (
	unknownError struct{ error }
	unsentError  struct{ error }
)

func (e unsentError) Unwrap() error { return e.error }

func (c *Call) run(ctx context.Context) Outcome {
	result, err := c.send(ctx)
	if err == nil {
		return Outcome{Status: store.CallCompleted, Value: result.value, Text: result.text, HTTPStatus: result.httpStatus}
	}
	outcome := Outcome{Status: store.CallError, Error: job.Clip(err.Error(), maxErrorBytes), Unsent: errors.As(err, new(unsentError))}
	outcome.ProgramDown = errors.As(err, new(*program.DownError))
	if errors.As(err, new(unknownError)) && !c.Repeatable { // A repeatable call that was lost has merely failed.
		outcome.Status = store.CallUnknown
	}
	return outcome
}

func (c *Call) send(ctx context.Context) (result, error) {
	switch {
	case c.Refusal != nil:
		return result{}, c.Refusal
	case c.Approval:
		return result{}, errors.New("the call was not made: it needs a person's approval")
	case ctx.Err() != nil:
		return result{}, unsentError{fmt.Errorf("the call was not sent: %w", context.Cause(ctx))}
	}
	got, err := c.function.run(tools.WithContext(ctx, c.context), c.owner, c.Arguments)
	switch {
	case err != nil || len(got.value) <= maxValueBytes:
		return got, err
	case c.Repeatable:
		return result{}, fmt.Errorf("the result is over the limit of %d MiB as JSON: ask for less", maxValueBytes>>20)
	default:
		return result{}, fmt.Errorf("the call ran, but its result is over the limit of %d MiB as JSON: do not repeat it", maxValueBytes>>20)
	}
}
