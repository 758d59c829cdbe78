package storetest

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/store"
)

var snapshotTests = []test{
	{"TheLatestSnapshotComesBackWhole", func(t *testing.T, s fixture) {
		fence := s.fenceOf("alice")
		_, err := s.Snapshot(s.ctx, "alice")
		require.ErrorIs(t, err, store.ErrNotFound)

		require.NoError(t, s.StageBlobs(s.ctx, fence, blobs("variables")))
		require.NoError(t, s.SaveSnapshot(s.ctx, fence, snapshotOf("variables", "file"), blobs("file")))

		got, err := s.Snapshot(s.ctx, "alice")
		require.NoError(t, err)
		assert.Equal(t, snapshotOf("variables", "file"), got)
		assert.Equal(t, []string{"variables", "file"}, s.held("alice", "variables", "file"))
		assert.Empty(t, s.held("bob", "variables", "file"))
	}},

	{"SavingCollectsOnlyWhatNothingNeeds", func(t *testing.T, s fixture) {
		alice, bob := s.fenceOf("alice"), s.fenceOf("bob")
		s.put("alice", []byte("put first"))
		require.NoError(t, s.SaveSnapshot(s.ctx, bob, snapshotOf("old", "kept"), blobs("old", "kept")))
		require.NoError(t, s.SaveSnapshot(s.ctx, alice, snapshotOf("old", "kept"), blobs("old", "kept")))
		require.NoError(t, s.StageBlobs(s.ctx, alice, blobs("abandoned", "put first", "put later")))
		s.put("alice", []byte("put later"))

		require.NoError(t, s.SaveSnapshot(s.ctx, alice, snapshotOf("new", "kept"), blobs("new")))

		assert.Equal(t, []string{"kept", "new", "put first", "put later"},
			s.held("alice", "old", "abandoned", "kept", "new", "put first", "put later"))
		assert.Equal(t, []string{"old"}, s.held("bob", "old"))
	}},

	{"ASnapshotThatLacksABlobChangesNothing", func(t *testing.T, s fixture) {
		fence := s.fenceOf("alice")
		require.NoError(t, s.SaveSnapshot(s.ctx, fence, snapshotOf("a", "b"), blobs("a", "b")))

		require.ErrorIs(t, s.SaveSnapshot(s.ctx, fence, snapshotOf("c", "missing"), blobs("c")), store.ErrDamaged)

		got, err := s.Snapshot(s.ctx, "alice")
		require.NoError(t, err)
		assert.Equal(t, snapshotOf("a", "b"), got)
		assert.Equal(t, []string{"a", "b"}, s.held("alice", "a", "b", "c"))
	}},

	{"SnapshotsAreFenced", func(t *testing.T, s fixture) {
		s.fenceOf("alice")
		for want, fence := range map[error]store.Fence{
			store.ErrNotFound: {Session: "bob", Run: "run"},
			store.ErrNotOwner: {Session: "alice", Run: "another"},
			store.ErrConflict: {Session: "alice", Run: "run", Head: 7},
		} {
			assert.ErrorIs(t, s.StageBlobs(s.ctx, fence, blobs("a")), want)
			assert.ErrorIs(t, s.SaveSnapshot(s.ctx, fence, snapshotOf("a", "a"), blobs("a")), want)
			assert.Empty(t, s.held(fence.Session, "a"))
		}
	}},

	{"DeleteTakesTheSnapshot", func(t *testing.T, s fixture) {
		require.NoError(t, s.SaveSnapshot(s.ctx, s.fenceOf("alice"), snapshotOf("a", "b"), blobs("a", "b")))
		require.NoError(t, s.DeleteSession(s.ctx, "alice"))
		_, err := s.Snapshot(s.ctx, "alice")
		assert.ErrorIs(t, err, store.ErrNotFound)
		assert.Empty(t, s.held("alice", "a", "b"))
	}},

	{"ASessionStaysSandboxed", func(t *testing.T, s fixture) {
		for _, claim := range []struct{ sandboxed, want bool }{{false, false}, {true, true}, {false, true}} {
			row, err := s.Claim(s.ctx, "alice", "run", store.Profile{Sandboxed: claim.sandboxed})
			require.NoError(t, err)
			assert.Equal(t, claim.want, row.Sandboxed)
		}
	}},
}

func (s fixture) fenceOf(session string) store.Fence {
	_, err := s.Claim(s.ctx, session, "run", store.Profile{})
	require.NoError(s.t, err)
	return store.Fence{Session: session, Run: "run"}
}

// held returns those of the texts that the session has as blobs.
func (s fixture) held(session string, texts ...string) (held []string) {
	for _, text := range texts {
		data, err := s.Blob(s.ctx, session, store.BlobHash([]byte(text)))
		if err != nil {
			require.ErrorIs(s.t, err, store.ErrNotFound)
			continue
		}
		held = append(held, string(data))
	}
	return held
}

func blobs(texts ...string) (blobs [][]byte) {
	for _, text := range texts {
		blobs = append(blobs, []byte(text))
	}
	return blobs
}

func snapshotOf(variables, file string) store.Snapshot {
	return store.Snapshot{
		Variables: store.Variables{Execution: "e", Seq: 4, Manifest: json.RawMessage(`{"a":1}`), Blobs: []string{store.BlobHash([]byte(variables))}},
		Workspace: store.Workspace{Seq: 5, LeftOut: []string{"pipe"}, Files: []store.File{
			{Path: "a/b", Mode: 0o640, Size: 4, ModTime: time.Unix(1e9, 1).UTC(), Blobs: []string{store.BlobHash([]byte(file))}, Written: 5},
		}},
	}
}
