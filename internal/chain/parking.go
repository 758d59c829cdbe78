package chain

import (
	"sync"
	"time"
)

// parkedFor outlasts the longest pause between two attempts at a task, unless a provider asks for more.
const parkedFor = 3 * time.Minute

// spot names a task of a run.
type spot struct {
	hold Hold
	task int
}

// parking keeps a task's connection to its tools from one attempt to the next.
type parking struct {
	mu    sync.Mutex
	spots map[spot]parked
}

type parked struct {
	tools *toolset
	// expiry closes the tools, unless it is stopped first.
	expiry *time.Timer
}

func (p *parking) put(s spot, tools *toolset) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.spots == nil {
		p.spots = map[spot]parked{}
	}
	p.spots[s] = parked{tools, time.AfterFunc(parkedFor, func() {
		p.mu.Lock()
		if p.spots[s].tools == tools {
			delete(p.spots, s)
		}
		p.mu.Unlock()
		_ = tools.Close() // Nobody is left to tell.
	})}
}

// take returns nil if there is nothing in the spot.
func (p *parking) take(s spot) *toolset {
	p.mu.Lock()
	defer p.mu.Unlock()
	found, ok := p.spots[s]
	delete(p.spots, s)
	if !ok || !found.expiry.Stop() {
		return nil
	}
	return found.tools
}

func (p *parking) clear() {
	p.mu.Lock()
	spots := p.spots
	p.spots = nil
	p.mu.Unlock()

	var closing sync.WaitGroup
	for _, found := range spots {
		if found.expiry.Stop() {
			closing.Go(func() { _ = found.tools.Close() })
		}
	}
	closing.Wait()
}
