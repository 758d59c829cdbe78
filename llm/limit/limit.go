// Package limit keeps a model provider within its quotas, by making requests wait their turn.
//
// The limits hold for one value that [New] returned, so for one process. Workers that share a quota
// should each be given their part of it.
package limit

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/dormouse/dormouse/internal/job/tokens"
	"github.com/dormouse/dormouse/llm"
)

// assumedReply is how many tokens are reserved for a reply that has no limit of its own.
const assumedReply = 512

// Limits are a provider's quotas. Zero means no limit.
type Limits struct {
	// RPM is the most requests that start in any 60 seconds.
	RPM int
	// TPM is the most tokens, in and out, of the requests that start in any 60 seconds. A request
	// counts as an estimate until the provider reports its usage. One that is larger than TPM
	// still goes, alone.
	TPM int
	// MaxConcurrent is the most requests under way at once.
	MaxConcurrent int
}

// New returns provider, with limits. Requests wait in the order that they came, each until its
// context ends. When one is told to retry after some time, all wait that long. The result admits the
// models that provider does. It is an [llm.Checker] if provider is, and a check does not wait.
func New(provider llm.Provider, limits Limits) llm.Provider {
	p := &limited{provider, newGate(limits)}
	if checker, ok := provider.(llm.Checker); ok {
		return struct {
			*limited
			llm.Checker
		}{p, checker}
	}
	return p
}

type limited struct {
	llm.Provider
	gate *gate
}

// Admit admits every model if the provider is no [llm.Gatekeeper].
func (p *limited) Admit(model string) error { return llm.Admit(p.Provider, model) }

func (p *limited) Generate(ctx context.Context, req llm.Request, onDelta func(llm.Delta)) (llm.Response, error) {
	spent := tokens.Prompt(req) + cmp.Or(req.Options.MaxTokens, assumedReply)
	pass, err := p.gate.enter(ctx, spent)
	if err != nil {
		return llm.Response{}, err
	}
	var pause time.Duration
	defer func() { p.gate.leave(pass, spent, pause) }()

	response, err := p.Provider.Generate(ctx, req, onDelta)
	if failure, ok := errors.AsType[*llm.Error](err); ok {
		if failure.Status != 0 || failure.Kind == llm.Unreachable {
			spent = 0 // No model read it.
		}
		if failure.Kind == llm.RateLimited {
			pause = failure.RetryAfter
		}
	}
	if usage := response.Usage; usage != nil {
		spent = int(usage.InputTokens + usage.OutputTokens)
	}
	return response, err
}
