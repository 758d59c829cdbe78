// Package limit keeps a model provider within its quotas, by making requests wait their turn.
//
// The limits hold for one value that [New] returned, so for one process. Workers that share a quota
// should each be given their part of it.
package limit

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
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
	p := &limited{provider, newLimiter(limits)}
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
	limiter *limiter
}

// Admit admits every model if the provider is no [llm.Gatekeeper].
func (p *limited) Admit(model string) error { return llm.Admit(p.Provider, model) }

func (p *limited) Generate(ctx context.Context, req llm.Request, onDelta func(llm.Delta)) (llm.Response, error) {
	spent := tokens.Prompt(req) + cmp.Or(req.Options.MaxTokens, assumedReply)
	entry, err := p.limiter.enter(ctx, spent)
	if err != nil {
		return llm.Response{}, err
	}
	var pause time.Duration
	defer func() { p.limiter.leave(entry, spent, pause) }()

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

const window = time.Minute

// A limiter admits requests by a log of the last minute's. A token bucket would not do: it lets a
// burst through on top of its rate, and a provider's window then sees up to twice the limit.
type limiter struct {
	limits Limits
	// front is a lock for the request that is next, so that small ones do not starve a large one.
	front chan struct{}
	// left tells that request that another has ended.
	left chan struct{}

	mu     sync.Mutex
	log    []*entry // The oldest is first.
	paused time.Time
}

// An entry is a request that was admitted. It counts for a minute, and for as long as it runs.
type entry struct {
	expires time.Time
	tokens  int
	running bool
}

func newLimiter(limits Limits) *limiter {
	return &limiter{limits: limits, front: make(chan struct{}, 1), left: make(chan struct{}, 1)}
}

func (l *limiter) enter(ctx context.Context, tokens int) (*entry, error) {
	select {
	case l.front <- struct{}{}:
		defer func() { <-l.front }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	for ctx.Err() == nil {
		e, wait := l.admit(tokens)
		if e != nil {
			return e, nil
		}
		select {
		case <-time.After(wait):
		case <-l.left:
		case <-ctx.Done():
		}
	}
	return nil, ctx.Err()
}

// admit adds a request to the log, or says how soon the passing of time alone could change its answer.
func (l *limiter) admit(tokens int) (*entry, time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	if now.Before(l.paused) {
		return nil, l.paused.Sub(now)
	}
	l.log = slices.DeleteFunc(l.log, func(e *entry) bool { return !e.running && !now.Before(e.expires) })

	var recent, running, spent int
	wait := window
	for _, e := range l.log {
		spent += e.tokens
		if e.running {
			running++
		}
		if now.Before(e.expires) {
			recent++
			wait = min(wait, e.expires.Sub(now))
		}
	}
	if over(recent+1, l.limits.RPM) || over(running+1, l.limits.MaxConcurrent) || spent > 0 && over(spent+tokens, l.limits.TPM) {
		return nil, wait
	}
	e := &entry{expires: now.Add(window), tokens: tokens, running: true}
	l.log = append(l.log, e)
	return e, 0
}

func over(n, limit int) bool { return limit > 0 && n > limit }

// leave records what a request really spent, and admits nothing for the length of pause.
func (l *limiter) leave(e *entry, tokens int, pause time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	e.tokens = tokens
	e.running = false
	if until := time.Now().Add(pause); until.After(l.paused) {
		l.paused = until
	}
	select {
	case l.left <- struct{}{}:
	default:
	}
}
