package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/store"
)

// stageBytes is how much of a snapshot a worker holds in memory, and writes in one transaction.
const stageBytes = 4 << 20

// stage carries the blobs of one snapshot to the store, or back. A small snapshot never fills it,
// and so takes a single commit.
type stage struct {
	*session
	known   map[string]bool
	pending [][]byte
	size    int
	// failure is the store's own error. Unlike a kernel's or a workspace's, a retry can mend it.
	failure error
}

// newStage takes the known blobs to be in the store already. A stage that only reads needs none.
func (s *session) newStage(known map[string]bool) *stage { return &stage{session: s, known: known} }

// storedBlobs returns those of a snapshot, and of the files that were handed in.
func (s *session) storedBlobs(snapshot store.Snapshot) map[string]bool {
	snapshot.Workspace.Files = slices.Concat(snapshot.Workspace.Files, s.givenAfter(0))
	return snapshot.Blobs()
}

// Has reports whether the store is known to hold a sound copy of the blob.
func (st *stage) Has(hash string) bool {
	_, damaged := st.damaged.Load(hash)
	return st.known[hash] && !damaged
}

// Put queues a blob for the store.
func (st *stage) Put(ctx context.Context, data []byte) (string, error) {
	hash := store.BlobHash(data)
	if st.Has(hash) {
		return hash, nil
	}
	st.known[hash], st.pending, st.size = true, append(st.pending, data), st.size+len(data)
	st.damaged.Delete(hash)
	if st.size >= stageBytes && st.failure == nil {
		st.failure = fenced(st.Store.StageBlobs(ctx, st.fence(), st.pending))
		st.pending, st.size = nil, 0
	}
	return hash, st.failure
}

// Get counts a blob that is damaged as missing, and sees to it that it is stored again if it is
// ever needed again.
func (st *stage) Get(ctx context.Context, hash string) ([]byte, error) {
	data, err := st.Store.Blob(ctx, st.run.Session, hash)
	switch {
	case err == nil && store.BlobHash(data) == hash:
		return data, nil
	case err == nil, errors.Is(err, store.ErrNotFound):
		st.damaged.Store(hash, true)
		return nil, fmt.Errorf("%w: %w", kernel.ErrNoBlob, store.ErrNotFound)
	}
	st.failure = err
	return nil, err
}
