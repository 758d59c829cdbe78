package agent

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

// relayInterval is how often streamed tokens are written for followers. A response that is whole
// within it costs no such write at all.
const relayInterval = 20 * time.Millisecond

// relay carries a response's deltas to the store in batches, and never holds the stream up.
type relay struct {
	mu     sync.Mutex
	deltas []llm.Delta

	stopped chan struct{}
	writer  sync.WaitGroup
}

func (s *session) startRelay(ctx context.Context, draftID string) *relay {
	r := &relay{stopped: make(chan struct{})}
	r.writer.Go(func() {
		ticker := time.NewTicker(relayInterval)
		defer ticker.Stop()
		for {
			select {
			case <-r.stopped:
				return
			case <-ticker.C:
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
