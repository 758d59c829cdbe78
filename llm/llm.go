// Package llm says what a model provider is: a conversation goes in, and one
// streamed reply comes out.
//
// The providers are in the packages below this one. None of them waits to try again or knows of
// Temporal: a failure is an [Error] whose kind tells the caller what to do about it.
//
// A program adds a provider of its own with worker.WithProvider. A new built-in one is a row in
// internal/job/providers, and a package here if it has a protocol of its own.
package llm

import (
	"context"
	"encoding/json"
)

// A Provider asks a model for replies. It is safe for concurrent use.
type Provider interface {
	// Generate asks for one reply, and returns it whole. It calls onDelta, which
	// may be nil, with each piece as it arrives, in order, on the calling
	// goroutine. It sends a second request only if the first was refused, and so
	// cost nothing, for a part that can be left out.
	//
	// A stream that breaks off is an error, whatever came before. A reply that
	// the server cut or refused is no error: see [Response.Ending]. When ctx ends,
	// the request is closed and ctx's error is returned. Any other failure is an
	// [*Error].
	Generate(ctx context.Context, req Request, onDelta func(Delta)) (Response, error)

	// URL says where requests go, for usage records. It never holds a key, user
	// info or a query.
	URL() string
}

// A Checker is a [Provider] that can tell, without spending a token, whether it
// could serve a model. The doctor command uses it.
type Checker interface {
	Check(ctx context.Context, model string) error
}

// A Gatekeeper is a [Provider] that serves only some of the models that could be
// named. Workflow input that names another fails before it starts.
type Gatekeeper interface {
	// Admit returns why a model is not served, or nil. It must be quick.
	Admit(model string) error
}

// Admit returns why a provider does not serve a model, or nil. A provider that wraps another
// calls it from its own Admit method, so that the inner one's rule still applies.
func Admit(provider Provider, model string) error {
	if gatekeeper, ok := provider.(Gatekeeper); ok {
		return gatekeeper.Admit(model)
	}
	return nil
}

// A Request is everything that the model sees. Providers do not modify it.
type Request struct {
	// Model is the provider's own name for the model.
	Model    string    `json:"model"`
	Messages []Message `json:"messages"`
	Tools    []Tool    `json:"tools,omitempty"`
	Options  Options   `json:"options,omitzero"`
	Defaults Defaults  `json:"defaults,omitzero"`
	// CacheKey is the same for requests that begin alike, such as a session's. It helps a server
	// find them in its cache.
	CacheKey string `json:"cache_key,omitempty"`
	// Schema is the JSON Schema that the reply's content should fit. A provider with structured
	// output asks the server for that, unless it would keep the model from calling the Tools. Not
	// every server obeys, so validate the reply.
	Schema json.RawMessage `json:"schema,omitempty"`
}

// Defaults marks the options of a request that no user has asked for. A provider leaves those out
// for a model that does not take them. Any other option that a model refuses is an error.
type Defaults struct {
	Temperature bool `json:"temperature,omitempty"`
	MaxTokens   bool `json:"max_tokens,omitempty"`
}

// A Tool is a function that the model may call.
type Tool struct {
	Name        string `json:"name"`
	Description string `json:"description,omitempty"`
	// Parameters is the JSON Schema of the arguments. Empty means none.
	Parameters json.RawMessage `json:"parameters,omitempty"`
}

// Options tune one request. A field left at its zero value is not sent, so the
// server's default applies.
type Options struct {
	// Temperature and TopP are pointers because a real 0 must reach the server.
	Temperature *float64 `json:"temperature,omitempty"`
	TopP        *float64 `json:"top_p,omitempty"`
	// MaxTokens bounds the reply and its reasoning. One that reaches it is [Cut].
	MaxTokens int      `json:"max_tokens,omitempty"`
	Stop      []string `json:"stop,omitempty"`
	// ReasoningEffort is in the provider's words, such as "none", "low" or "high".
	ReasoningEffort string `json:"reasoning_effort,omitempty"`
	// ToolChoice is "auto", "none", "required" or the name of a tool. Not every
	// server obeys it.
	ToolChoice string `json:"tool_choice,omitempty"`

	Seed             *int     `json:"seed,omitempty"`
	FrequencyPenalty *float64 `json:"frequency_penalty,omitempty"`
	PresencePenalty  *float64 `json:"presence_penalty,omitempty"`
	// Only local servers know the rest, and a hosted one may refuse them.
	TopK          int      `json:"top_k,omitempty"`
	TypicalP      *float64 `json:"typical_p,omitempty"`
	RepeatPenalty *float64 `json:"repeat_penalty,omitempty"`
	NumThread     int      `json:"num_thread,omitempty"`
}

// A Response is a reply that the server has ended.
type Response struct {
	Message Message `json:"message"`
	// FinishReason is in the provider's words. Servers disagree on it when there
	// are tool calls, so look at the message for those.
	FinishReason string `json:"finish_reason"`
	// Usage is nil when the provider reported none. It is also set beside an
	// error, if it was reported before the failure.
	Usage *Usage `json:"usage"`
	// Unseen names the request's attachments that the model could not be shown.
	Unseen []string `json:"unseen,omitempty"`
}

// Usage counts the tokens of one request. InputTokens is all that the model read:
// CachedTokens of them came from a cache, and CacheWriteTokens went into one.
// ReasoningTokens are part of OutputTokens.
type Usage struct {
	InputTokens      int64 `json:"input_tokens"`
	OutputTokens     int64 `json:"output_tokens"`
	CachedTokens     int64 `json:"cached_tokens,omitempty"`
	CacheWriteTokens int64 `json:"cache_write_tokens,omitempty"`
	ReasoningTokens  int64 `json:"reasoning_tokens,omitempty"`
}

// A Delta is a piece of a reply that is still being written.
type Delta struct {
	Kind DeltaKind `json:"kind"`
	// Call is the tool call's position in the reply, for [DeltaArguments].
	Call int    `json:"call,omitempty"`
	Text string `json:"text"`
}

// DeltaKind says which part of the reply a [Delta] adds to.
type DeltaKind string

// The parts of a reply.
const (
	DeltaReasoning DeltaKind = "reasoning"
	DeltaContent   DeltaKind = "content"
	DeltaArguments DeltaKind = "arguments"
)
