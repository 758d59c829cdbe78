package agent

import (
	"context"
	"fmt"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/dormouse/dormouse/store"
)

const (
	cachedSessions = 256
	eventsPerPage  = 500
)

// transcriptCache keeps the transcripts in use, by session id, so that a step reads only the
// events that are new. Events never change, so an entry can be behind but never wrong.
type transcriptCache struct {
	entries *lru.Cache[string, *cacheEntry]
}

type cacheEntry struct {
	mu sync.Mutex
	transcript
}

// newLRU returns a cache with an entry for each session in use.
func newLRU[V any]() *lru.Cache[string, V] {
	cache, _ := lru.New[string, V](cachedSessions) // It fails only for a size below 1.
	return cache
}

// read returns the session's transcript as of its head.
func (c *transcriptCache) read(ctx context.Context, events store.Transcripts, row store.Session) (transcript, error) {
	entry, ok := c.entries.Get(row.ID)
	if !ok {
		entry = new(cacheEntry)
		c.entries.Add(row.ID, entry)
	}
	entry.mu.Lock()
	defer entry.mu.Unlock()
	if entry.head > row.Head {
		return transcript{}, store.ErrConflict
	}
	if entry.head == 0 && row.Settings.Checkpoint > 0 && row.Settings.Checkpoint <= row.Head {
		// The compaction holds all that the events before its tail add up to.
		err := eachEvent(ctx, events, row.Name, row.Settings.Checkpoint-1, row.Settings.Checkpoint, func(event store.Event) {
			if compaction, ok := event.Body.(store.Compaction); ok {
				entry.head = compaction.Through
			}
		})
		if err != nil {
			return transcript{}, err
		}
	}
	err := eachEvent(ctx, events, row.Name, entry.head, row.Head, entry.apply)
	return entry.transcript, err
}

// extend applies events that were just committed, to save reading them back.
func (c *transcriptCache) extend(sessionID string, events []store.Event) {
	entry, ok := c.entries.Get(sessionID)
	if !ok {
		return
	}
	entry.mu.Lock()
	defer entry.mu.Unlock()
	for _, event := range events {
		if event.Seq == entry.head+1 {
			entry.apply(event)
		}
	}
}

// eachEvent visits the events above after, up to and including through.
func eachEvent(ctx context.Context, events store.Transcripts, session string, after, through int64, visit func(store.Event)) error {
	for after < through {
		page, err := events.Events(ctx, session, after, int(min(through-after, eventsPerPage)))
		if err != nil {
			return err
		}
		if len(page) == 0 {
			return fmt.Errorf("the transcript ends at event %d of %d: %w", after, through, store.ErrConflict)
		}
		for _, event := range page {
			visit(event)
		}
		after = page[len(page)-1].Seq
	}
	return nil
}
