package agent

import (
	"context"
	"math"
	"strings"
	"sync"
	"time"

	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

// Streamed tokens are written for followers relayDelay after the first, and then every relayInterval. A
// response that comes all at once costs no such write.
const (
	relayDelay    = 2 * time.Millisecond
	relayInterval = 20 * time.Millisecond
)

// relay carries a response's deltas to the store in batches, and never holds the stream up.
type relay struct {
	mu     sync.Mutex
	deltas []llm.Delta

	due     *time.Timer
	begun   sync.Once
	stopped chan struct{}
	writer  sync.WaitGroup
}

func (s *session) startRelay(ctx context.Context, draftID string) *relay {
	r := &relay{due: time.NewTimer(math.MaxInt64), stopped: make(chan struct{})}
	r.writer.Go(func() {
		for {
			select {
			case <-r.stopped:
				return
			case <-r.due.C:
				r.due.Reset(relayInterval)
			}
			// After a failed write, followers get the rest with the response, and so see no gap.
			if chunks := r.take(); len(chunks) > 0 && s.Store.ExtendDraft(ctx, s.run.Session, draftID, chunks) != nil {
				return
			}
		}
	})
	return r
}

func (r *relay) add(delta llm.Delta) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.deltas = append(r.deltas, delta)
	r.begun.Do(func() { r.due.Reset(relayDelay) })
}

// take returns the deltas so far, with each run of one kind joined into one chunk.
func (r *relay) take() (chunks []store.Chunk) {
	r.mu.Lock()
	deltas := r.deltas
	r.deltas = nil
	r.mu.Unlock()

	var text strings.Builder
	for i, delta := range deltas {
		text.WriteString(delta.Text)
		if i+1 == len(deltas) || deltas[i+1].Kind != delta.Kind || deltas[i+1].Call != delta.Call {
			chunks = append(chunks, store.Chunk{Kind: store.ChunkKind(delta.Kind), Call: delta.Call, Text: text.String()})
			text.Reset()
		}
	}
	return chunks
}

func (r *relay) stop() {
	close(r.stopped)
	r.writer.Wait()
}
