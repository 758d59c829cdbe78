package job

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/llm"
)

// How often a model call may fail in one way. With the workflows' back-off, the first comes to about
// six minutes and the second to an hour and a half, unless the provider asks for other delays.
const (
	transientAttempts   = 12
	rateLimitedAttempts = 100
	// A server that cannot be reached by a job's first request is most likely a wrong address.
	firstContactAttempts = 3
	// Each malformed reply is paid for.
	malformedAttempts = 4
)

// Resolve splits "provider/name" into a provider and that provider's name for the model.
func Resolve(providers map[string]llm.Provider, model string) (llm.Provider, string, error) {
	if model == "" {
		return nil, "", &InputError{"model", `none is set: give "model" in the input, or --model, such as openai/gpt-6.2-sol`}
	}
	prefix, name, _ := strings.Cut(model, "/")
	provider, ok := providers[prefix]
	if !ok || name == "" {
		return nil, "", &InputError{"model", fmt.Sprintf("got %.80q, want provider/name, where provider is one of %s",
			model, strings.Join(slices.Sorted(maps.Keys(providers)), ", "))}
	}
	if err := llm.Admit(provider, name); err != nil {
		return nil, "", &InputError{"model", err.Error()}
	}
	return provider, name, nil
}

// Options returns a user's options as a provider takes them.
func Options(o api.ModelOptions) llm.Options {
	return llm.Options{
		Temperature: o.Temperature, TopP: o.TopP, TopK: o.TopK, TypicalP: o.TypicalP, Seed: o.Seed,
		FrequencyPenalty: o.FrequencyPenalty, PresencePenalty: o.PresencePenalty, RepeatPenalty: o.RepeatPenalty,
		MaxTokens: o.MaxTokens, Stop: o.Stop, ReasoningEffort: o.ReasoningEffort, NumThread: o.NumThread,
	}
}

// Generate asks a provider for a response. A user's own provider may panic, or give what no store can hold, and
// either becomes a permanent error.
func Generate(ctx context.Context, provider llm.Provider, request llm.Request, onDelta func(llm.Delta)) (response llm.Response, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = &llm.Error{Kind: llm.Permanent, Message: fmt.Sprint("the provider panicked: ", cause)}
		}
	}()
	if onDelta == nil {
		onDelta = func(llm.Delta) {}
	}
	response, err = provider.Generate(ctx, request, onDelta)
	if err != nil {
		return response, err
	}
	invalid := func(extra json.RawMessage) bool { return len(extra) > 0 && !json.Valid(extra) }
	if invalid(response.Message.Extra) || slices.ContainsFunc(response.Message.ToolCalls, func(c llm.ToolCall) bool { return invalid(c.Extra) }) {
		return response, &llm.Error{Kind: llm.Permanent, Message: "the provider gave an Extra that is not JSON"}
	}
	return response, nil
}

// ModelError is a request that the provider failed.
type ModelError struct {
	Cause *llm.Error
	// Count is how many requests for this response have failed in the same way, this one included.
	Count int
	// FirstContact means that the job has yet to hear from any model.
	FirstContact bool
}

// NewModelError wraps any error of a provider, with a Count of 1.
func NewModelError(err error, firstContact bool) *ModelError {
	cause, ok := errors.AsType[*llm.Error](err)
	if !ok {
		cause = &llm.Error{Kind: llm.Transient, Message: err.Error()}
	}
	return &ModelError{Cause: cause, Count: 1, FirstContact: firstContact}
}

func (e *ModelError) Error() string {
	message := Clip(e.Cause.Error(), PreviewBytes)
	if e.Final() && e.Cause.Retryable() {
		return fmt.Sprintf("gave up after %d attempts: %s", e.Count, message)
	}
	return message
}

// Final reports whether it is time to give up.
func (e *ModelError) Final() bool {
	switch {
	case !e.Cause.Retryable():
		return true
	case e.Cause.Kind == llm.RateLimited:
		return e.Count >= rateLimitedAttempts
	case e.Cause.Kind == llm.Malformed:
		return e.Count >= malformedAttempts
	case e.Cause.Kind == llm.Unreachable && e.FirstContact:
		return e.Count >= firstContactAttempts
	}
	return e.Count >= transientAttempts
}

// Unavailable reports whether a final failure seems to lie with the server, the key or the model's
// name, and not with what this request asked.
func (e *ModelError) Unavailable() bool {
	if e.Cause.Kind == llm.Malformed {
		return false
	}
	return e.Cause.Retryable() || e.Cause.Fault == llm.FaultQuota || slices.Contains([]int{
		http.StatusUnauthorized, http.StatusPaymentRequired, http.StatusForbidden, http.StatusNotFound, http.StatusTooManyRequests,
	}, e.Cause.Status)
}
