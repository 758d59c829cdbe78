package limit

import (
	"context"
	"slices"
	"sync"
	"time"
)

const window = time.Minute

// A gate admits requests by a log of the last minute's. A token bucket would not do: it lets a
// burst through on top of its rate, and a provider's window then sees up to twice the limit.
type gate struct {
	limits Limits
	front  chan struct{} // held by the request that is next, so that small ones do not starve a large one
	left   chan struct{} // tells that request that another has ended

	mu     sync.Mutex
	log    []*pass // oldest first
	paused time.Time
}

// A pass is a request that was admitted. It counts for a minute, and for as long as it runs.
type pass struct {
	expires time.Time
	tokens  int
	running bool
}

func newGate(limits Limits) *gate {
	return &gate{limits: limits, front: make(chan struct{}, 1), left: make(chan struct{}, 1)}
}

func (g *gate) enter(ctx context.Context, tokens int) (*pass, error) {
	select {
	case g.front <- struct{}{}:
		defer func() { <-g.front }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	for ctx.Err() == nil {
		p, wait := g.admit(tokens)
		if p != nil {
			return p, nil
		}
		select {
		case <-time.After(wait):
		case <-g.left:
		case <-ctx.Done():
		}
	}
	return nil, ctx.Err()
}

// admit gives a pass, or says how soon the passing of time alone could change its answer.
func (g *gate) admit(tokens int) (*pass, time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	now := time.Now()
	if now.Before(g.paused) {
		return nil, g.paused.Sub(now)
	}
	g.log = slices.DeleteFunc(g.log, func(p *pass) bool { return !p.running && !now.Before(p.expires) })

	var recent, running, spent int
	wait := window
	for _, p := range g.log {
		spent += p.tokens
		if p.running {
			running++
		}
		if now.Before(p.expires) {
			recent++
			wait = min(wait, p.expires.Sub(now))
		}
	}
	if over(recent+1, g.limits.RPM) || over(running+1, g.limits.MaxConcurrent) || spent > 0 && over(spent+tokens, g.limits.TPM) {
		return nil, wait
	}
	p := &pass{expires: now.Add(window), tokens: tokens, running: true}
	g.log = append(g.log, p)
	return p, 0
}

func over(n, limit int) bool { return limit > 0 && n > limit }

// leave settles a pass on what it really spent, and admits nothing for the length of pause.
func (g *gate) leave(p *pass, tokens int, pause time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	p.tokens, p.running = tokens, false
	if until := time.Now().Add(pause); until.After(g.paused) {
		g.paused = until
	}
	select {
	case g.left <- struct{}{}:
	default:
	}
}
