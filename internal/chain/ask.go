package chain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/job/attachment"
	"github.com/dormouse/dormouse/internal/schema"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

// maxToolRounds is how many of a task's replies may call tools.
const maxToolRounds = 25

// checkAllowance fails a task that has had all the replies that it may.
func (a *attempt) checkAllowance() error {
	replies := a.ledger().Replies[a.ledger().Granted:]
	rejected := slices.DeleteFunc(slices.Clone(replies), func(r store.Reply) bool { return r.Rejected == "" })
	switch {
	case len(rejected) > 0 && strings.HasPrefix(rejected[len(rejected)-1].Rejected, refused):
		return &ResultError{rejected[len(rejected)-1].Rejected + ": change the prompt, or try another model"}
	case len(rejected) >= cmp.Or(a.task().MaxAttempts, api.DefaultMaxAttempts):
		last := rejected[len(rejected)-1]
		mend := "mend the prompt or the schema, try another model, or raise max_attempts"
		if last.Rejected == cutShort {
			mend = "raise max_tokens under options, or ask for less"
		}
		return &ResultError{fmt.Sprintf("no usable reply (attempts: %d): %s: %s", len(rejected), job.Clip(last.Rejected, job.SmallPreviewBytes), mend)}
	case len(replies)-len(rejected) > maxToolRounds:
		return &ResultError{fmt.Sprintf("the model still calls tools after %d rounds: resume the run to allow as many again", maxToolRounds)}
	}
	return nil
}

func (a *attempt) model() string { return a.task().Template.Strategy + "/" + a.task().Template.Model }

// ask makes one request, and records what came of it and what it cost.
func (a *attempt) ask(ctx context.Context) error {
	replies := a.ledger().Replies
	request, key := a.request, digest([]any{a.provider.URL(), a.request.Model, a.task().ResultSchema})
	request.Messages = slices.Concat(request.Messages, attachment.Recent(followUps(replies, a.model())))
	request, lost, err := attachment.Load(ctx, a.Store, store.RunBlobs(a.in.Ownership.ID), request)
	if err != nil {
		return err
	}

	if a.task().ResultSchema != nil && !a.unstructured.Contains(key) {
		request.Schema = schema.Standard(a.task().ResultSchema)
		// Most servers cannot enforce a schema beside tools, and a reply is mended without them.
		if awaitsMending(replies) {
			request.Tools = nil
		}
	}

	model := a.model()
	bounded, err := a.Sponsor.PermitChain(ctx, a.in.Ownership.ID, model)
	if err != nil {
		return err
	}
	response, err := job.Generate(ctx, a.provider, request, nil)
	var counted store.RequestUsage
	a.Meter.Count(&counted, model, request, response, bounded && err == nil)
	cost := counted.Sum()
	switch {
	case err == nil:
		response.Unseen = append(response.Unseen, lost...)
		return a.recordReply(ctx, response, cost, len(replies))
	case ctx.Err() != nil:
		return errors.Join(err, a.recordCost(ctx, cost, ""))
	case request.Schema != nil && refusesSchema(err):
		a.unstructured.Add(key, struct{}{})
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

// awaitsMending reports whether the last reply was a whole answer, and was rejected. One that was cut may
// have been on its way to a tool.
func awaitsMending(replies []store.Reply) bool {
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
		if result, reply, err = a.validate(ctx, response.Message, result); err != nil {
			return cmp.Or(a.recordCost(ctx, cost, ""), err)
		}
	}
	err := a.record(ctx, func(task *api.Task, ledger *store.TaskLedger) error {
		task.Usage.Merge(cost)
		ledger.Failures = nil
		switch {
		case len(ledger.Replies) != seen:
		case reply != nil:
			ledger.Replies = append(ledger.Replies, *reply)
		default:
			task.Status, task.Result, ledger.Unreported = api.StatusCompleted, result, len(a.Finalizers) > 0
			task.Unseen = response.Unseen
		}
		return nil
	})
	a.in.FirstContact = false
	return err
}

// Why a reply that is not complete is rejected. One that is refused is not asked for again.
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
