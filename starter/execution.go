package starter

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"go.temporal.io/api/serviceerror"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/temporal"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/store"
)

const (
	// memoWork is the key, in a workflow's memo, of a digest of all that it was given.
	memoWork = "work"
	// anyWork stands for the digest of a bare resume, which asks for nothing of its own.
	anyWork = ""

	// lookInterval is the shortest pause between two looks at a run that is being followed.
	lookInterval = 100 * time.Millisecond
	// closeTimeout is how long a new run waits for the workflow of an ended one to close.
	closeTimeout = 10 * time.Second
)

// ErrBusy means that a run's id is taken by other work, which is pending or running. It is an
// [ErrInvalid] too.
var ErrBusy = limits.Invalidf("other work has that id and has yet to end")

// ErrWouldDiscard means that a run's id has results that the new run would not keep. The input's
// Fresh allows that. It is an [ErrInvalid] too.
var ErrWouldDiscard = limits.Invalidf("its results would be lost")

// RunError is why a run failed or was cancelled.
type RunError struct {
	// Type is one of the Error constants in package api, or empty.
	Type    string
	Message string
}

func (e *RunError) Error() string { return e.Message }

// execution is a workflow that runs a chain, a batch or a ReAct loop.
type execution struct {
	client *Client
	id     string
	kind   string // the workflow's type
	work   string // the digest of its input
	// run is the Temporal run, and first is the one that it was continued from, or else the same.
	run, first string
	// earlier is who owned the stored run when the handle was made.
	earlier string
	begun   atomic.Bool
}

// ID is the run's id.
func (e *execution) ID() string { return e.id }

// RunID is the Temporal run that the workflow was in when this handle was made.
func (e *execution) RunID() string { return e.run }

// Cancel stops the model calls under way, and ends the run. It does not wait for that: Result does.
func (e *execution) Cancel(ctx context.Context) error {
	if err := ignoreNotFound(e.client.temporal.CancelWorkflow(ctx, e.id, "")); err != nil {
		return fmt.Errorf("cancel run %q: %w", e.id, err)
	}
	return nil
}

// cancelAndWait cancels the workflow, and returns the status that it ends with.
func (e *execution) cancelAndWait(ctx context.Context) (api.Status, error) {
	if err := e.Cancel(ctx); err != nil {
		return "", err
	}
	status, err := e.wait(ctx, new(any))
	if status == "" {
		return "", err
	}
	return status, nil
}

// findOpen returns the open workflow of any type that has this id, or nil.
func (c *Client) findOpen(ctx context.Context, id string) (*execution, error) {
	if c.temporal == nil {
		return nil, errNoTemporal
	}
	latest, err := c.temporal.DescribeWorkflowExecution(ctx, id, "")
	if err != nil && !notFound(err) {
		return nil, fmt.Errorf("look up run %q: %w", id, explainID(err))
	}
	if !isRunning(latest) {
		return nil, nil
	}
	info := latest.GetWorkflowExecutionInfo()
	e := &execution{client: c, id: id, kind: info.GetType().GetName(), run: info.GetExecution().GetRunId(), first: info.GetFirstRunId()}
	// A workflow that somebody else started has no digest, and so matches none.
	e.work = fromPayload[string](info.GetMemo().GetFields()[memoWork])
	return e, nil
}

// awaitClose waits for the workflow of a run that has ended, which records its end a moment before it closes.
// Whoever has seen that end, and starts the id again, must neither join that workflow nor be told that it is busy.
func (c *Client) awaitClose(ctx context.Context, ended store.Run) {
	ctx, stop := context.WithTimeout(ctx, closeTimeout)
	defer stop()
	open, _ := c.findOpen(ctx, ended.ID) // The caller looks again, and reports what it finds.
	if open != nil && (ended.Owner == open.run || ended.Owner == open.first) {
		_, _ = open.wait(ctx, nil)
	}
}

// isRun reports whether there is a workflow, and it runs a chain or a batch.
func (e *execution) isRun() bool {
	return e != nil && (e.kind == api.WorkflowChain || e.kind == api.WorkflowBatch)
}

// launch joins the id's open workflow if that does the same work. If none is open, it starts one
// with the input that prepare returns.
func (c *Client) launch(ctx context.Context, id, kind, work string, prepare func() (any, error)) (*execution, error) {
	for {
		switch open, err := c.findOpen(ctx, id); {
		case err != nil:
			return nil, err
		case open == nil:
		case open.kind == kind && (work == anyWork || work == open.work):
			return open, nil
		default:
			return nil, fmt.Errorf("run %q: %w", id, ErrBusy)
		}
		input, err := prepare()
		if err != nil {
			return nil, err
		}
		options := c.startOptions(id)
		options.Memo = map[string]any{memoWork: work}
		run, err := c.temporal.ExecuteWorkflow(ctx, options, kind, input)
		if err == nil {
			return &execution{client: c, id: id, kind: kind, work: work, run: run.GetRunID(), first: run.GetRunID()}, nil
		}
		if !errors.As(err, new(*serviceerror.WorkflowExecutionAlreadyStarted)) {
			return nil, fmt.Errorf("start run %q: %w", id, err)
		}
	}
}

// digest returns a hash of the JSON of some values.
func digest(values ...any) (string, error) {
	hash := sha256.New()
	if err := json.NewEncoder(hash).Encode(values); err != nil {
		return "", invalid(err)
	}
	return fmt.Sprintf("%x", hash.Sum(nil)), nil
}

// storeInputIfLong returns in, or if that is long, an input that names its copy in the store.
func (c *Client) storeInputIfLong(ctx context.Context, id string, in api.ChainInput) (api.ChainInput, error) {
	data, err := json.Marshal(in)
	if err != nil || len(data) <= inlineBytes {
		return in, err
	}
	blob, err := c.store.PutBlob(ctx, store.RunBlobs(id), data)
	return api.ChainInput{InputBlob: blob}, err
}

// wait reads the workflow's result, or its error's details, into result. The status is empty if the
// end was not seen, and otherwise the error is nil or a [*RunError].
func (e *execution) wait(ctx context.Context, result any) (api.Status, error) {
	return awaitEnd(ctx, e.client.temporal.GetWorkflow(ctx, e.id, e.run), "run", "run", result)
}

// awaitEnd is [execution.wait] for any workflow. Its errors use idNoun for what the workflow's id names, and
// runNoun for what has ended.
func awaitEnd(ctx context.Context, run client.WorkflowRun, idNoun, runNoun string, result any) (api.Status, error) {
	err := run.Get(ctx, result)
	if deadline, has := ctx.Deadline(); has && !time.Now().Before(deadline) {
		<-ctx.Done() // gRPC can give up a moment before the context's own timer fires.
	}
	ended, ok := errors.AsType[*temporal.WorkflowExecutionError](err)
	switch {
	case err == nil:
		return api.StatusCompleted, nil
	case ctx.Err() != nil:
		return "", ctx.Err()
	case !ok:
		return "", fmt.Errorf("wait for %s %q: %w", idNoun, run.GetID(), err)
	}

	// Details are missing if the workflow did not get to record its start or its end.
	switch cause := ended.Unwrap().(type) { //nolint:errorlint // The workflow's own error, not one inside it.
	case *temporal.CanceledError:
		_ = cause.Details(result)
		return api.StatusCancelled, &RunError{Message: "the " + runNoun + " was cancelled"}
	case *temporal.TerminatedError:
		return api.StatusCancelled, &RunError{Message: "the " + runNoun + " was terminated"}
	case *temporal.ApplicationError:
		_ = cause.Details(result)
		return api.StatusFailed, &RunError{Type: cause.Type(), Message: cause.Message()}
	default:
		return api.StatusFailed, &RunError{Message: cause.Error()}
	}
}

// Begun reports whether a worker has accepted the input. Until then, the store has what an earlier
// run of the id left there, such as rows that failed.
func (e *execution) Begun(ctx context.Context) (bool, error) {
	if !e.begun.Load() {
		run, err := orZero(e.client.store.Run(ctx, store.RunKey{ID: e.id}))
		if err != nil || !e.owns(run) {
			return false, err
		}
		e.begun.Store(true)
	}
	return true, nil
}

// owns reports whether a stored run was written by this workflow.
func (e *execution) owns(run store.Run) bool {
	return run.Owner != "" && (run.Owner == e.run || run.Owner == e.first || run.Owner != e.earlier)
}

// pollUntil calls look now and then until result returns. A look that is slow, as at a large run, is
// made less often.
func pollUntil[T any](ctx context.Context, result func(context.Context) (T, error), look func() error) (T, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var (
		value T
		err   error
		ended = make(chan struct{})
	)
	go func() {
		defer close(ended)
		value, err = result(ctx)
	}()
	for pause := lookInterval; ; {
		select {
		case <-ended:
			return value, err
		case <-time.After(pause):
		}
		began := time.Now()
		if failure := look(); failure != nil {
			stop()
			<-ended
			return value, failure
		}
		pause = max(lookInterval, 10*time.Since(began))
	}
}
