package toolbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/dormouse/dormouse/internal/job"
)

// The limits of a call. Its arguments and its value are both stored.
const (
	maxArgumentBytes = 1 << 20
	maxValueBytes    = 1 << 20
	maxErrorBytes    = 16 << 10
)

// ErrUnknown marks the error of a call that nobody saw end.
var ErrUnknown = errors.New("nobody saw the call end")

// unseenError is how a function says that its call may or may not have run.
type unseenError struct{ error }

// failure is the error of a call: a text for the model, and marks for [errors.Is].
type failure struct {
	text  string
	marks []error
}

func (f *failure) Error() string   { return f.text }
func (f *failure) Unwrap() []error { return f.marks }

// A Call is ready to be made. Preparing its Name and Arguments gives the same call again.
type Call struct {
	Name string
	// Arguments is one object, with the tool's own names for its parameters.
	Arguments            json.RawMessage
	Repeatable, Approval bool

	session  string
	function *function
}

// Prepare finds the tool that a cell has named, as in "crm.lookup", and holds its arguments to its
// schema. Kwargs is an object, or empty. Nothing is sent, and an error is worded for the model.
func (b *Box) Prepare(ctx context.Context, session string, grant Grant, name string, args []json.RawMessage, kwargs json.RawMessage) (*Call, error) {
	r, err := b.read(grant)
	if err != nil {
		return nil, err
	}
	g, f, err := b.resolve(ctx, r, name)
	if err != nil {
		return nil, err
	}
	arguments, err := f.bind(args, kwargs)
	if err != nil {
		return nil, err
	}
	return &Call{
		Name: g.qualify(f.own), Arguments: arguments, Repeatable: f.repeatable, Approval: r.needsApproval(g, f),
		session: session, function: f,
	}, nil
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
	names := pythonNames(plain)
	for _, g := range b.groups {
		if len(r.tools.functions[g]) > 0 {
			names = append(names, g.python)
		}
	}
	return nil, nil, fmt.Errorf("there is no tool tools.%.200s: this agent has %s", name, list(names))
}

func (f *function) bind(args []json.RawMessage, kwargs json.RawMessage) (json.RawMessage, error) {
	var named map[string]json.RawMessage
	if len(kwargs) > 0 && json.Unmarshal(kwargs, &named) != nil {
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

// Run makes the call, whether or not it needs approval, and returns its value as JSON.
//
// The error is [ErrUnknown] if nobody saw the call end. Any other is the tool's own failure, or means
// that nothing was sent. A repeatable call that was lost has merely failed, unless ctx has ended.
func (c *Call) Run(ctx context.Context) (json.RawMessage, error) {
	if ctx.Err() != nil {
		return nil, fmt.Errorf("the call was not sent: %w", context.Cause(ctx))
	}
	value, err := c.function.run(ctx, c.session, c.Arguments)
	switch {
	case err != nil:
		// The tool's own error is not wrapped: nothing in it may pass for one of ours.
		f := &failure{text: job.Clip(err.Error(), maxErrorBytes)}
		if ctx.Err() != nil {
			f.marks = append(f.marks, ctx.Err())
		}
		if errors.As(err, new(unseenError)) && (!c.Repeatable || ctx.Err() != nil) {
			f.marks = append(f.marks, ErrUnknown)
		}
		return nil, f
	case len(value) <= maxValueBytes:
		return value, nil
	case c.Repeatable:
		return nil, fmt.Errorf("the result is over the limit of %d MiB as JSON: ask for less", maxValueBytes>>20)
	default:
		return nil, fmt.Errorf("the call ran, but its result is over the limit of %d MiB as JSON: do not repeat it", maxValueBytes>>20)
	}
}
