package chain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/job/attachment"
	"github.com/dormouse/dormouse/internal/job/budget"
	"github.com/dormouse/dormouse/internal/job/defaults"
	"github.com/dormouse/dormouse/internal/schema"
	"github.com/dormouse/dormouse/internal/toolbox"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

// TaskInput is what [Runner.RunTask] takes.
type TaskInput struct {
	Name      string    `json:"name"`
	Task      int       `json:"task"`
	Ownership Ownership `json:"hold"`
	// FirstContact means that no model has answered this workflow yet, so a failure may be a wrong setting.
	FirstContact bool `json:"first_contact,omitempty"`
}

// TaskResult is what [Runner.RunTask] returns. Its text is a preview.
type TaskResult struct {
	Result string    `json:"result"`
	Usage  api.Usage `json:"usage"`
}

// ResultError means that the model has spent a task's attempts, and given no result.
type ResultError struct{ Problem string }

func (e *ResultError) Error() string { return e.Problem }

// RunTask asks the model, and calls its tools, until a reply is the task's result. It goes on from
// what the ledger has, and asks nothing for a task that has its result.
func (r *Runner) RunTask(ctx context.Context, in TaskInput) (TaskResult, error) {
	a := &attempt{Runner: r, in: in, clock: time.Now()}
	if err := a.load(ctx); err != nil {
		return TaskResult{}, err
	}
	var err error
	if a.task().Status != api.StatusCompleted {
		err = a.converse(ctx)
	}
	if err == nil && a.ledger().Unreported {
		err = a.report(ctx)
	}
	return TaskResult{Result: job.Clip(a.task().Result, job.SmallPreviewBytes), Usage: a.task().Usage}, a.end(ctx, err)
}

// attempt is one try at a task.
type attempt struct {
	*Runner
	in TaskInput
	// run is the record as it was last read or written. For a row, batch is the run with the snapshots.
	run, batch store.Run
	// clock is the time up to which the task's latency has been counted.
	clock time.Time

	context  map[string]string
	digest   string
	provider llm.Provider
	request  llm.Request
	tools    *toolbox.Set
}

func (a *attempt) load(ctx context.Context) (err error) {
	a.run, err = a.Store.Run(ctx, a.in.Ownership.RunKey)
	switch {
	case err != nil && !errors.Is(err, store.ErrNotFound):
		return err
	case !a.in.Ownership.covers(a.run):
		return ErrSuperseded
	case a.in.Ownership.Row > 0:
		a.batch, err = a.loadBatch(ctx, a.in.Ownership)
	}
	return err
}

func (a *attempt) chain() api.Chain { return whole(a.run, a.batch).Chain }

func (a *attempt) task() api.Task { return a.chain().Tasks[a.in.Task] }

func (a *attempt) ledger() store.TaskLedger { return a.run.Ledger[a.in.Task] }

// record changes the task in the store. It does so even if ctx has ended, as it tells of what has
// already happened.
func (a *attempt) record(ctx context.Context, change func(*api.Task, *store.TaskLedger) error) error {
	ctx, cancel := job.Uncancelled(ctx)
	defer cancel()
	now := time.Now()
	run, err := a.update(ctx, a.in.Ownership, func(run *store.Run) error {
		task := &run.Chain.Tasks[a.in.Task]
		if task.Status == api.StatusCompleted {
			return fmt.Errorf("another attempt has completed the task: %w", store.ErrConflict)
		}
		task.Status, task.Error = api.StatusRunning, ""
		task.LatencyMS += float64(now.Sub(a.clock).Milliseconds())
		if a.in.Ownership.Row == 0 { // A row's context can be worked out again, and would double its size.
			task.Context = a.context
		}
		run.Ledger[a.in.Task].Digest = cmp.Or(a.digest, run.Ledger[a.in.Task].Digest)
		return change(task, &run.Ledger[a.in.Task])
	})
	if err == nil {
		a.run = run
		a.clock = now
	}
	return err
}

// converse runs the task to its result.
func (a *attempt) converse(ctx context.Context) error {
	if err := a.begin(ctx); err != nil {
		return err
	}
	for a.task().Status != api.StatusCompleted {
		if err := a.checkAllowance(); err != nil {
			return err
		}
		if err := a.callTools(ctx); err != nil {
			return err
		}
		if err := a.ask(ctx); err != nil {
			return err
		}
	}
	return nil
}

// begin builds the task's first request, and connects to its tools.
func (a *attempt) begin(ctx context.Context) error {
	run, task := whole(a.run, a.batch), a.task()
	g, err := newGraph(run.Chain.Tasks)
	if err != nil {
		return err
	}
	run.Vars, err = a.vars(ctx, run)
	if err != nil {
		return err
	}
	a.context, a.request.Messages, err = a.render(g, run, a.in.Task)
	if err != nil {
		return err
	}
	a.digest = requestDigest(task, a.request.Messages, run.Context)
	a.provider, a.request.Model, err = job.Resolve(a.Providers, a.model())
	if err != nil {
		return err
	}
	a.request.Options = options(task.Template)
	a.request.CacheKey = digest([]any{run.ID, task.Name()}) // A batch's rows share a key, as their prompts begin alike.

	if a.in.Ownership.Row == 0 && task.Status != api.StatusRunning { // Nobody follows a row task by task.
		if err := a.record(ctx, func(*api.Task, *store.TaskLedger) error { return nil }); err != nil {
			return err
		}
	}
	return a.openTools(ctx)
}

// report tells the finalizers that the task has completed.
func (a *attempt) report(ctx context.Context) error {
	if err := a.finalize(ctx, func(ctx context.Context, f Finalizer) error { return f.FinalizeTask(ctx, a.chain(), a.task()) }); err != nil {
		return err
	}
	_, err := a.update(ctx, a.in.Ownership, func(run *store.Run) error {
		run.Ledger[a.in.Task].Unreported = false
		return nil
	})
	return err
}

// end lets go of the tools, and records an error that another attempt would only repeat.
func (a *attempt) end(ctx context.Context, err error) error {
	if dependency, ok := errors.AsType[*job.DependencyError](err); ok && ctx.Err() == nil {
		_, failure := a.update(ctx, a.in.Ownership, func(run *store.Run) error {
			dependency.Count = job.CountFailure(&run.Ledger[a.in.Task].Failures, "dependency")
			return nil
		})
		err = cmp.Or(failure, err)
	}
	final := isFinal(err)
	stopped := errors.Is(err, ErrSuperseded) || errors.As(err, new(*budget.SpentError)) || errors.Is(context.Cause(ctx), job.ErrStop)
	a.closeTools(err != nil && !final && !stopped)
	if !final || a.task().Status == api.StatusCompleted {
		return err
	}
	return cmp.Or(a.record(ctx, func(task *api.Task, _ *store.TaskLedger) error {
		task.Status, task.Error = api.StatusFailed, err.Error()
		return nil
	}), err)
}

func isFinal(err error) bool {
	var counted interface{ Final() bool }
	return errors.As(err, &counted) && counted.Final() || errors.As(err, new(*ResultError)) || errors.As(err, new(*job.InputError))
}

// maxToolRounds is how many of a task's replies may call tools.
const maxToolRounds = 25

// checkAllowance fails a task that has had all the replies that it may.
func (a *attempt) checkAllowance() error {
	replies := a.ledger().Replies[a.ledger().Granted:]
	rejected := slices.DeleteFunc(slices.Clone(replies), func(r store.Reply) bool { return r.Rejected == "" })
	switch {
	case len(rejected) > 0 && strings.HasPrefix(rejected[len(rejected)-1].Rejected, refused):
		return &ResultError{rejected[len(rejected)-1].Rejected + ": change the prompt, or try another model"}
	case len(rejected) >= cmp.Or(a.task().MaxAttempts, defaults.MaxAttempts):
		last := rejected[len(rejected)-1]
		advice := "fix the prompt or the schema, try another model, or raise max_attempts"
		if last.Rejected == cutShort {
			advice = "raise max_tokens under options, or ask for less"
		}
		return &ResultError{fmt.Sprintf("no usable reply (attempts: %d): %s: %s", len(rejected), job.Clip(last.Rejected, job.SmallPreviewBytes), advice)}
	case len(replies)-len(rejected) > maxToolRounds:
		return &ResultError{fmt.Sprintf("the model still calls tools after %d rounds: resume the run to allow as many again", maxToolRounds)}
	}
	return nil
}

func (a *attempt) model() string { return modelOf(a.task()) }

func modelOf(task api.Task) string { return task.Template.Strategy + "/" + task.Template.Model }

// ask makes one request, and records what came of it and what it cost.
func (a *attempt) ask(ctx context.Context) error {
	replies := a.ledger().Replies
	request := a.request
	request.Messages = slices.Concat(request.Messages, attachment.Recent(replyMessages(replies, a.model())))
	request, lost, err := attachment.Load(ctx, a.Store, store.RunBlobs(a.in.Ownership.ID), request)
	if err != nil {
		return err
	}

	key := digest([]any{a.provider.URL(), request.Model, a.task().ResultSchema})
	if a.task().ResultSchema != nil && !a.schemaRefusals.Contains(key) {
		request.Schema = schema.Standard(a.task().ResultSchema)
		// Most servers cannot enforce a schema beside tools, and a reply can be corrected without them.
		if awaitsCorrection(replies) {
			request.Tools = nil
		}
	}

	model := a.model()
	estimate, err := a.permit(ctx, request)
	if err != nil {
		return err
	}
	response, err := job.Generate(ctx, a.provider, request, nil)
	var counted store.RequestUsage
	a.Meter.Count(&counted, model, request, response, estimate && err == nil)
	cost := counted.Sum()
	if err := a.charge(ctx, cost); err != nil {
		return err
	}
	switch {
	case err == nil:
		response.Unseen = append(response.Unseen, lost...)
		return a.recordReply(ctx, response, cost, len(replies))
	case ctx.Err() != nil:
		return errors.Join(err, a.recordCost(ctx, cost, ""))
	case request.Schema != nil && refusesSchema(err):
		a.schemaRefusals.Add(key, struct{}{})
		return a.recordCost(ctx, cost, "")
	}
	failure := job.NewModelError(err, a.in.FirstContact)
	kind := string(cmp.Or(failure.Cause.Kind, llm.Transient))
	if err := a.recordCost(ctx, cost, kind); err != nil {
		return err
	}
	failure.Count = a.ledger().Failures[kind]
	return failure
}

// awaitsCorrection reports whether the last reply was a whole answer, and was rejected. One that was cut may
// have been on its way to a tool.
func awaitsCorrection(replies []store.Reply) bool {
	if len(replies) == 0 {
		return false
	}
	why := replies[len(replies)-1].Rejected
	return why != "" && why != cutShort
}

var aboutSchemas = regexp.MustCompile(`(?i)response.?format|schema|grammar|structured|guided|invalid format`)

// refusesSchema reports whether a server has no structured output, or none for this schema.
func refusesSchema(err error) bool {
	refusal, ok := errors.AsType[*llm.Error](err)
	return ok && refusal.Status != 0 && refusal.Kind != llm.Overflow && refusal.Kind != llm.RateLimited && refusal.Kind != llm.Malformed &&
		aboutSchemas.MatchString(refusal.Message)
}

// recordCost counts a request that gave no reply, and its kind of failure if it has one.
func (a *attempt) recordCost(ctx context.Context, cost api.Usage, kind string) error {
	return a.record(ctx, func(task *api.Task, ledger *store.TaskLedger) error {
		task.Usage.Merge(cost)
		ledger.Asking = api.Usage{}
		if kind != "" {
			job.CountFailure(&ledger.Failures, kind)
		}
		return nil
	})
}

// recordReply takes a response as the result, or adds it to the seen replies that it follows. If
// another attempt has added one meanwhile, that one stands.
func (a *attempt) recordReply(ctx context.Context, response llm.Response, cost api.Usage, seen int) error {
	result, reply := a.judge(response)
	if reply == nil {
		var err error
		result, reply, err = a.validate(ctx, response.Message, result)
		if err != nil {
			return cmp.Or(a.recordCost(ctx, cost, ""), err)
		}
	}
	err := a.record(ctx, func(task *api.Task, ledger *store.TaskLedger) error {
		task.Usage.Merge(cost)
		ledger.Asking = api.Usage{}
		ledger.Failures = nil
		switch {
		case len(ledger.Replies) != seen:
		case reply != nil:
			ledger.Replies = append(ledger.Replies, *reply)
		default:
			task.Status, task.Result, task.Unseen = api.StatusCompleted, result, response.Unseen
			ledger.Unreported = len(a.Finalizers) > 0
		}
		return nil
	})
	a.in.FirstContact = false
	return err
}

// These say why a reply that is not complete was rejected. A refused reply is not asked for again.
const (
	cutShort = "it was cut off at the token limit, so it must be shorter"
	refused  = "the model or its provider's content filter refused to reply"
)

// judge returns a response's result or, if it is none, what the ledger is to keep of it.
func (a *attempt) judge(response llm.Response) (string, *store.Reply) {
	message := response.Message
	reply := &store.Reply{Model: a.model(), Content: message.Content, Reasoning: message.Reasoning, Extra: message.Extra}
	result := strings.TrimSpace(message.Content)
	switch {
	case response.Ending() == llm.Cut:
		return "", &store.Reply{Content: job.Clip(result, job.SmallPreviewBytes), Rejected: cutShort}
	case response.Ending() == llm.Refused:
		return "", &store.Reply{Rejected: strings.TrimSuffix(fmt.Sprintf("%s: %.300s", refused, result), ": ")}
	case len(message.ToolCalls) > 0 && a.tools != nil:
		reply.Calls = uses(a.ledger().Replies, message.ToolCalls)
	case len(message.ToolCalls) > 0:
		reply.Rejected = "it calls a tool, and there are none"
	case result == "":
		reply.Rejected = "it is empty"
	case a.task().ResultSchema == nil:
		return result, nil
	default:
		s, err := schema.Compile(a.task().ResultSchema)
		if err == nil {
			result, err = s.Read(result)
		}
		if err == nil {
			return result, nil
		}
		reply.Rejected = err.Error()
	}
	return "", reply
}
