package local

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/dormouse/dormouse/llm"
)

// A pool keeps up to maxLoaded models loaded, and lends each to one request at a time.
type pool struct {
	idle time.Duration
	load func(context.Context, located) (loaded, error)

	ctx     context.Context // It ends at close.
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu      sync.Mutex
	slots   []*slot       // The least recently used is first.
	changed chan struct{} // It closes when a slot has been freed.
}

// A slot is one model, from when it starts to load until its memory is free again.
type slot struct {
	model  located
	unload context.CancelFunc
	// free has a token whenever no request is using the model, once loading has ended.
	free   chan struct{}
	loaded loaded
	err    error

	// The pool's lock guards the rest.
	users   int
	evicted bool // It takes no more requests, and unloads after its last.
	timer   *time.Timer
}

var errClosed = &llm.Error{Kind: llm.Transient, Message: "the worker is stopping"}

func newPool(idle time.Duration, load func(context.Context, located) (loaded, error)) *pool {
	ctx, cancel := context.WithCancel(context.Background())
	return &pool{idle: idle, load: load, ctx: ctx, cancel: cancel, changed: make(chan struct{})}
}

// acquire waits for a model to be loaded and free. Loading goes on when ctx ends, for the next request.
func (p *pool) acquire(ctx context.Context, model located) (_ loaded, release func(), _ error) {
	for {
		s, changed, err := p.join(model)
		if err != nil {
			return loaded{}, nil, err
		}
		if s == nil {
			select {
			case <-changed:
				continue
			case <-ctx.Done():
				return loaded{}, nil, ctx.Err()
			}
		}
		select {
		case <-s.free:
		case <-ctx.Done():
			p.leave(s, false)
			return loaded{}, nil, ctx.Err()
		}
		release := func() {
			p.leave(s, s.err != nil || !s.loaded.alive())
			s.free <- struct{}{}
		}
		if s.err == nil && s.loaded.alive() {
			return s.loaded, release, nil
		}
		release()
		if s.err != nil {
			return loaded{}, nil, s.err
		}
		// It died before this request got it, so another is loaded.
	}
}

// join returns the model's slot. If there is no room for one, it makes some, and returns what to wait for.
func (p *pool) join(model located) (*slot, <-chan struct{}, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ctx.Err() != nil {
		return nil, nil, errClosed
	}
	for i, s := range p.slots {
		if s.model == model && !s.evicted {
			p.slots = append(slices.Delete(p.slots, i, i+1), s)
			s.users++
			s.timer.Stop()
			return s, nil, nil
		}
	}
	for _, s := range p.slots {
		if s.model.asked == model.asked { // Its files have changed.
			p.evict(s)
		}
	}
	if len(p.slots) < maxLoaded {
		return p.open(model), nil, nil
	}
	if !slices.ContainsFunc(p.slots, func(s *slot) bool { return s.evicted }) {
		idle := slices.IndexFunc(p.slots, func(s *slot) bool { return s.users == 0 })
		p.evict(p.slots[max(idle, 0)])
	}
	return nil, p.changed, nil
}

func (p *pool) open(model located) *slot {
	ctx, unload := context.WithCancel(p.ctx)
	s := &slot{model: model, unload: unload, free: make(chan struct{}, 1), users: 1}
	s.timer = time.AfterFunc(p.idle, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if s.users == 0 {
			p.evict(s)
		}
	})
	p.slots = append(p.slots, s)
	p.running.Go(func() { p.run(ctx, s) })
	return s
}

// run loads a slot's model, and keeps its place until its memory is free again.
func (p *pool) run(ctx context.Context, s *slot) {
	s.loaded, s.err = p.load(ctx, s.model)
	switch {
	case s.err != nil && ctx.Err() != nil:
		s.err = errClosed
	case s.err == nil && !s.loaded.alive():
		s.err = &llm.Error{Kind: llm.Unreachable, Message: "the model's process ended as soon as it had loaded"}
	}
	s.free <- struct{}{}
	if s.err == nil {
		<-ctx.Done()
		s.loaded.kill()
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	s.unload()
	s.timer.Stop()
	p.slots = slices.DeleteFunc(p.slots, func(other *slot) bool { return other == s })
	close(p.changed)
	p.changed = make(chan struct{})
}

func (p *pool) leave(s *slot, broken bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	s.users--
	if broken || s.evicted {
		p.evict(s)
	} else if s.users == 0 {
		s.timer.Reset(p.idle)
	}
}

func (*pool) evict(s *slot) {
	s.evicted = true
	if s.users == 0 {
		s.unload()
	}
}

func (p *pool) close() {
	p.mu.Lock()
	p.cancel()
	p.mu.Unlock()
	p.running.Wait()
}
