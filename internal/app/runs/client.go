package runs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"
	"sync"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/app"
	"github.com/dormouse/dormouse/internal/app/config"
	"github.com/dormouse/dormouse/internal/chain"
	"github.com/dormouse/dormouse/internal/data/chains"
	"github.com/dormouse/dormouse/internal/data/sessions"
	"github.com/dormouse/dormouse/internal/job/attachment"
	"github.com/dormouse/dormouse/internal/job/providers"
	"github.com/dormouse/dormouse/internal/text/phrase"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

// workerWait is how long a run may stand still before the user is told why.
const workerWait = 5 * time.Second

// Client starts work through a connection that has an engine.
type Client struct {
	App *app.App
	*app.Conn
}

// Connect is [app.App.Connect] for chains. Their commands use --python themselves, to read Pydantic
// classes, so a running engine may have another. An engine that has yet to start gets that setting too.
func Connect(ctx context.Context, a *app.App) (Client, error) {
	found, err := a.Look(ctx)
	if err != nil {
		return Client{}, err
	}
	defer found.Close()
	if found.Temporal != nil {
		a = a.Without("python")
	}
	conn, err := a.Connect(ctx)
	return Client{a, conn}, err
}

// storeAttachments leaves pictures and PDFs where the worker of the run with this id finds them.
func (c Client) storeAttachments(ctx context.Context, id string, attachments []llm.Attachment) error {
	_, err := attachment.Put(ctx, c.Store, store.RunBlobs(id), attachments...)
	return err
}

// Submit leaves a single run pending, for the scheduler.
func (c Client) Submit(ctx context.Context, work Work) error {
	if err := c.checkStrategies(ctx, work.Input); err != nil {
		return err
	}
	if err := c.storeAttachments(ctx, work.ID, work.Attachments); err != nil {
		return err
	}
	return c.Starter().Submit(ctx, work.ID, work.Input)
}

// checkStrategies refuses a strategy that the embedded worker does not have. Nobody waits for a
// submitted run, so its failure would go unseen.
func (c Client) checkStrategies(ctx context.Context, in api.ChainInput) error {
	if !c.Embedded() || in.Model != "" {
		return nil
	}
	for _, task := range in.Chain.Tasks {
		if task.Status == api.StatusCompleted {
			continue
		}
		template, err := templateOf(ctx, c.Store, task)
		if err != nil {
			return err
		}
		if strategy := template.Provider(); strategy != "" && !c.mayHave(strategy) {
			return app.Invalidf("task %s: strategy %.60q is not a provider of the running engine: correct it, "+
				"or name it under providers in its config file", task.Name(), strategy)
		}
	}
	return nil
}

// mayHave reports whether a strategy was in the embedded engine's config file, or is built in. Whether the
// engine really has a built-in one can depend on its environment.
func (c Client) mayHave(strategy string) bool {
	for key := range c.Engine.Settings {
		if strings.EqualFold(key, "providers."+strategy) {
			return true
		}
	}
	strategy = chain.Unalias(strings.ToLower(strategy))
	return providers.Find(strategy).Name != "" || strategy == "scripted" || strategy == config.Local
}

// Cancel ends a run or a batch, and returns the status that it is left with. It starts an engine only for
// one that is running.
func Cancel(ctx context.Context, a *app.App, id string) (api.Status, error) {
	conn, err := a.ReachRun(ctx, id)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	return chains.Client{Starter: conn.Starter(), Store: conn.Store}.Cancel(ctx, id)
}

// Answers reports whether Temporal answers a health check in time.
func (c Client) Answers(ctx context.Context, within time.Duration) bool {
	ctx, stop := context.WithTimeout(ctx, within)
	defer stop()
	_, err := c.Temporal.CheckHealth(ctx, nil)
	return err == nil
}

// AwaitOutage returns true once Temporal has missed so many health checks in a row, each given the timeout,
// and false if ctx ends first. On the way it tells the user, once, if no outside worker has begun the work.
func (c Client) AwaitOutage(ctx context.Context, checks int, timeout time.Duration, begun func(context.Context) (bool, error)) bool {
	for first, missed := true, 0; missed < checks; first = false {
		select {
		case <-ctx.Done():
			return false
		case <-time.After(workerWait):
		}
		if first {
			c.noteIfUntaken(ctx, begun)
		}
		missed++
		if c.Answers(ctx, timeout) {
			missed = 0
		}
	}
	return ctx.Err() == nil
}

func (c Client) noteIfUntaken(ctx context.Context, begun func(context.Context) (bool, error)) {
	if c.Embedded() {
		return
	}
	if taken, err := begun(ctx); !taken && err == nil {
		c.App.Notef("no worker with this store has taken the run from task queue %s yet: it waits for `dormouse worker --address %s`", c.TaskQueue, c.Address)
	}
}

// handle is what package starter gives for a chain's run, a batch and a ReAct run alike.
type handle interface {
	ID() string
	RunID() string
	Begun(context.Context) (bool, error)
	Cancel(context.Context) error
}

// Run is work that a client has started or joined. The Follow method of each kind of run cancels it when
// ctx ends, and then waits to see it end.
type Run struct {
	handle
	// Cancelling, if set, is called just before that cancellation.
	Cancelling func()

	client Client
	// wait returns a [*starter.RunError] if the run ends badly before ctx does.
	wait func(context.Context) error
}

func newRun[T any](c Client, h handle, result func(context.Context) (T, error)) *Run {
	return &Run{handle: h, client: c, wait: func(ctx context.Context) error {
		_, err := result(ctx)
		return err
	}}
}

// URL is the run's page in the embedded engine's Web UI, or "" on an outside Temporal.
func (r *Run) URL() string {
	c := r.client
	if !c.Embedded() {
		return ""
	}
	return c.TimelineURL(r.ID(), r.RunID())
}

// AwaitOutage returns an error for the user when Temporal stops answering, and nil if ctx ends first.
// The run and its following both outlast an outage.
func (r *Run) AwaitOutage(ctx context.Context) error {
	if !r.client.AwaitOutage(ctx, 1, 2*workerWait, r.Begun) {
		return nil
	}
	return fmt.Errorf("Temporal at %s does not answer, so the run stands still: it goes on when that is back, as by `dormouse serve`", r.client.Address) //nolint:staticcheck // Temporal is a name.
}

// Detach returns once a worker has accepted or refused the run's input, or has had some seconds to.
func (r *Run) Detach(ctx context.Context) error {
	answered, err := chains.Accepted(ctx, r.client.Store, r.handle, r.wait)
	if !answered {
		r.client.noteIfUntaken(ctx, r.Begun)
	}
	return err
}

// forgetRefused is [chains.ForgetRefused], and returns why the run ended before it began.
func (r *Run) forgetRefused(ctx context.Context, why error) error {
	chains.ForgetRefused(ctx, r.client.Store, r.ID())
	return why
}

// followOrCancel calls follow. If ctx ends first, it cancels the run, and calls follow again to see it end.
func followOrCancel[T any](ctx context.Context, r *Run, follow func(context.Context) (T, error)) (T, error) {
	result, err := follow(ctx)
	if ctx.Err() == nil {
		return result, err
	}
	if r.Cancelling != nil {
		r.Cancelling()
	}
	ctx, stop := context.WithTimeout(context.WithoutCancel(ctx), sessions.CancelTimeout)
	defer stop()
	if err := r.Cancel(ctx); err != nil {
		return result, err
	}
	result, err = follow(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		return result, sessions.ErrCancelUnseen
	}
	return result, err
}

// unseenEnd adds advice to the error that kept a run's end from being seen.
func (r *Run) unseenEnd(err error) error {
	return fmt.Errorf("%w\n  nothing is lost; to go on: dormouse chain resume %s", err, phrase.Quote(r.ID()))
}

// withResume adds advice to the error that a run ended with, if it has one.
func (r *Run) withResume(ending error) error {
	if ending == nil {
		return nil
	}
	return fmt.Errorf("%w\n  %s", ending, ResumeHint(r.ID(), false))
}

// ResumeHint says how to go on with a run or a batch that has stopped short.
func ResumeHint(id string, budgetSpent bool) string {
	if budgetSpent {
		return "to go on, give a higher --budget-usd or --budget-tokens to: dormouse chain resume " + phrase.Quote(id)
	}
	return "to go on: dormouse chain resume " + phrase.Quote(id)
}

// Chain is a single run of a chain.
type Chain struct {
	*Run
	chain *starter.ChainRun
}

// StartChain starts a single run, or joins the one that is under way with the same work.
func (c Client) StartChain(ctx context.Context, work Work) (Chain, error) {
	if err := c.storeAttachments(ctx, work.ID, work.Attachments); err != nil {
		return Chain{}, err
	}
	run, err := c.Starter().StartChain(ctx, work.ID, work.Input)
	if err != nil {
		return Chain{}, err
	}
	return Chain{newRun(c, run, run.Result), run}, nil
}

// Follow shows each task as it ends, and returns the chain with the error that it ended with. The chain has
// no status if its end was not seen, and no tasks if the worker refused it.
func (c Chain) Follow(ctx context.Context, show func(starter.TaskEnd)) (api.Chain, error) {
	result, ending := followOrCancel(ctx, c.Run, func(ctx context.Context) (api.Chain, error) { return c.chain.Follow(ctx, show) })
	switch {
	case result.Status == "":
		return result, c.unseenEnd(ending)
	case len(result.Tasks) == 0:
		return result, c.forgetRefused(ctx, ending)
	}
	return result, c.withResume(ending)
}

// Batch is a chain that runs once for each row.
type Batch struct {
	*Run
	batch *starter.Batch
	// These are the owner and the completed rows of the stored batch that this one started from.
	earlierOwner string
	completed    int
}

// StartBatch starts a batch, or joins the one that is under way with the same work.
func (c Client) StartBatch(ctx context.Context, work Work) (Batch, error) {
	before, err := c.Starter().Tally(ctx, work.ID)
	if err != nil {
		return Batch{}, err
	}
	if work.Input.Fresh {
		before = api.Tally{}
	}
	earlier, err := c.Store.Run(ctx, store.RunKey{ID: work.ID})
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return Batch{}, err
	}
	if err := c.storeAttachments(ctx, work.ID, work.Attachments); err != nil {
		return Batch{}, err
	}
	in := api.BatchInput{ChainInput: work.Input, Concurrency: work.Concurrency, Budget: work.Budget, Limit: work.Limit}
	batch, err := c.Starter().StartBatch(ctx, work.ID, in, c.storedRows(ctx, work))
	if err != nil {
		return Batch{}, err
	}
	return Batch{Run: newRun(c, batch, batch.Result), batch: batch, earlierOwner: earlier.Owner, completed: before.Completed}, nil
}

// storedRows yields each of the work's rows once its pictures and PDFs are stored. It is nil for no rows.
func (c Client) storedRows(ctx context.Context, work Work) iter.Seq2[starter.Row, error] {
	if work.Rows == nil {
		return nil
	}
	return func(yield func(starter.Row, error) bool) {
		for row, err := range work.Rows {
			if err != nil {
				yield(starter.Row{}, app.Invalidf("--each: %w", err))
				return
			}
			err := c.storeAttachments(ctx, work.ID, row.Attachments)
			if !yield(starter.Row(row.RowInput), cmp.Or(ctx.Err(), err)) {
				return
			}
		}
	}
}

// BatchView is shown a batch as it goes.
type BatchView interface {
	// Begun says how many of the rows that had completed before are kept, and how many run again.
	Begun(kept, again int)
	// Update is given the tally some times a second. An error ends the following, and not the batch.
	Update(context.Context, api.Tally) error
}

// Follow shows the batch until it ends, and returns its result with the error that it ended with. The result
// has no status if the end was not seen, or the worker refused the batch.
func (b Batch) Follow(ctx context.Context, view BatchView) (api.BatchResult, error) {
	lasting := context.WithoutCancel(ctx)
	showKept := sync.OnceValue(func() error { return b.showKept(lasting, view) })
	result, ending := followOrCancel(ctx, b.Run, func(ctx context.Context) (api.BatchResult, error) {
		return b.batch.Follow(ctx, func(tally api.Tally) error { return cmp.Or(showKept(), view.Update(ctx, tally)) })
	})
	if result.Status == "" {
		return result, b.unseenEnd(ending)
	}
	switch begun, err := b.Begun(lasting); {
	case err != nil:
		return api.BatchResult{}, b.unseenEnd(err)
	case !begun && ending != nil:
		return api.BatchResult{}, b.forgetRefused(ctx, ending)
	case result.BudgetSpent:
		return result, errors.Join(showKept(), fmt.Errorf("%w\n  %s", ending, ResumeHint(b.ID(), true)))
	}
	return result, errors.Join(showKept(), b.withResume(ending))
}

// showKept must wait until the batch has begun, as only its worker can tell which rows to keep.
func (b Batch) showKept(ctx context.Context, view BatchView) error {
	if b.completed == 0 {
		return nil
	}
	stored, err := b.client.Store.Run(ctx, store.RunKey{ID: b.ID()})
	if err != nil {
		return err
	}
	kept := stored.Kept
	if stored.Owner == b.earlierOwner { // The batch was under way, and has only been joined.
		kept = b.completed
	}
	view.Begun(kept, b.completed-kept)
	return nil
}

// ReAct is a run of a ReAct loop.
type ReAct struct {
	*Run
	loop *starter.ReActRun
}

// StartReAct starts a ReAct run, or joins the one that is under way with the same input.
func (c Client) StartReAct(ctx context.Context, id string, in api.ReActInput) (ReAct, error) {
	run, err := c.Starter().StartReAct(ctx, id, in)
	if errors.Is(err, starter.ErrBusy) {
		return ReAct{}, app.Invalidf("%s is under way with another query or other settings: give those, or another --id", phrase.Quote(id))
	} else if err != nil {
		return ReAct{}, err
	}
	return ReAct{newRun(c, run, run.Result), run}, nil
}

// Follow shows each step as it ends. It returns the result, with an error unless that has a final answer.
// The result is nil if the end was not seen, or the worker refused the input.
func (r ReAct) Follow(ctx context.Context, show func(api.ReActStep)) (*api.ReActResult, error) {
	result, ending := followOrCancel(ctx, r.Run, func(ctx context.Context) (api.ReActResult, error) { return r.loop.Follow(ctx, show) })
	switch {
	case Refused(ending):
		return nil, app.Invalid(ending)
	case ending != nil && !errors.As(ending, new(*starter.RunError)):
		return nil, fmt.Errorf("%w\n  to join the run while it is under way, give the same command with --id %s", ending, phrase.Quote(r.ID()))
	case ending == nil && !result.Completed:
		return &result, errors.New(result.Error)
	}
	return &result, ending
}

// Refused reports whether a run failed because the worker refused its input.
func Refused(err error) bool {
	failure, ok := errors.AsType[*starter.RunError](err)
	return ok && failure.Type == api.ErrorInvalidInput
}
