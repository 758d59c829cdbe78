package storetest

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/job/limits"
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

var earlierSnapshotTests = []test{
	{"EachComesBackWithItsBlobs", func(t *testing.T, s fixture) {
		fence := s.fenceOf("alice")
		assert.Empty(t, s.keptSeqs("alice"))
		s.keep(fence, 3, "first", "shared")
		s.keep(fence, 6, "second", "shared")
		s.keep(fence, 9, "third")

		assert.Equal(t, []int64{3, 6, 9}, s.keptSeqs("alice"))
		for seq, want := range map[int64]store.Snapshot{3: snapshotAfter(3, "first", "shared"), 9: snapshotAfter(9, "third")} {
			got, err := s.SnapshotAt(s.ctx, "alice", seq)
			require.NoError(t, err)
			assert.Equal(t, want, got)
		}
		_, err := s.SnapshotAt(s.ctx, "alice", 4)
		assert.ErrorIs(t, err, store.ErrNotFound)
		assert.Len(t, s.held("alice", "first", "second", "third", "shared"), 4)
	}},

	{"AnotherOfTheSameCellReplacesTheLatest", func(t *testing.T, s fixture) {
		fence := s.fenceOf("alice")
		s.keep(fence, 3, "shared")
		s.keep(fence, 6, "shared", "check 1")
		s.keep(fence, 6, "check 2")
		s.keep(fence, 6, "check 3")

		assert.Equal(t, []int64{3, 6}, s.keptSeqs("alice"))
		assert.Equal(t, []string{"shared", "check 3"}, s.held("alice", "shared", "check 1", "check 2", "check 3"))
	}},

	{"NewerFilesAloneMakeAnother", func(t *testing.T, s fixture) {
		fence := s.fenceOf("alice")
		s.keep(fence, 3, "variables")
		next := snapshotAfter(3, "variables")
		next.Workspace.Seq, next.KeepEarlier = 6, true
		require.NoError(t, s.SaveSnapshot(s.ctx, fence, next, nil))

		kept, err := s.KeptSnapshots(s.ctx, "alice")
		require.NoError(t, err)
		assert.Equal(t, []store.Age{{Variables: 3, Workspace: 3}, {Variables: 3, Workspace: 6}}, kept)
	}},

	{"ASaveThatDoesNotAskKeepsNone", func(t *testing.T, s fixture) {
		fence := s.fenceOf("alice")
		s.keep(fence, 3, "first")
		s.keep(fence, 6, "second")
		require.NoError(t, s.SaveSnapshot(s.ctx, fence, snapshotAfter(9, "third"), blobs("third")))

		assert.Equal(t, []int64{9}, s.keptSeqs("alice"))
		assert.Equal(t, []string{"third"}, s.held("alice", "first", "second", "third"))
	}},

	{"DeleteTakesThemAll", func(t *testing.T, s fixture) {
		fence := s.fenceOf("alice")
		s.keep(fence, 3, "first")
		s.keep(fence, 6, "second")
		require.NoError(t, s.DeleteSession(s.ctx, "alice"))

		s.keep(s.fenceOf("alice"), 9, "third")
		assert.Equal(t, []int64{9}, s.keptSeqs("alice"))
		assert.Empty(t, s.held("alice", "first", "second"))
	}},

	{"TheOldestGoWithTheBlobsThatOnlyTheyNeed", func(t *testing.T, s fixture) {
		fence, dice := s.fenceOf("alice"), rand.New(rand.NewPCG(1, 2))
		s.put("alice", []byte("put"))
		var (
			all   []string
			seqs  []int64
			needs = map[int64][]string{}
		)
		for seq := int64(1); seq <= limits.MaxEarlierSnapshots+15; seq++ {
			for range 1 + dice.IntN(2) { // Blobs come back into use, and some snapshots are replaced.
				all = append(all, fmt.Sprint("blob ", len(all)))
				needs[seq] = []string{"put", all[len(all)-1], all[dice.IntN(len(all))], all[max(0, len(all)-2)]}
				s.keep(fence, seq, needs[seq]...)
			}
			seqs = append(seqs, seq)
		}

		seqs = seqs[len(seqs)-limits.MaxEarlierSnapshots-1:]
		assert.Equal(t, seqs, s.keptSeqs("alice"))
		var needed []string
		for _, seq := range seqs {
			needed = append(needed, needs[seq]...)
		}
		all = append(all, "put")
		want := slices.DeleteFunc(slices.Clone(all), func(text string) bool { return !slices.Contains(needed, text) })
		assert.Equal(t, want, s.held("alice", all...))
	}},
}

// keep saves a snapshot of the cell at seq, which needs the texts, and asks to keep earlier ones.
func (s fixture) keep(fence store.Fence, seq int64, texts ...string) {
	snapshot := snapshotAfter(seq, texts...)
	snapshot.KeepEarlier = true
	require.NoError(s.t, s.SaveSnapshot(s.ctx, fence, snapshot, blobs(texts...)))
}

func (s fixture) keptSeqs(session string) (seqs []int64) {
	kept, err := s.KeptSnapshots(s.ctx, session)
	require.NoError(s.t, err)
	for _, age := range kept {
		seqs = append(seqs, age.Seq())
	}
	return seqs
}

func snapshotAfter(seq int64, texts ...string) store.Snapshot {
	snapshot := store.Snapshot{Variables: store.Variables{Seq: seq}, Workspace: store.Workspace{Seq: seq}}
	for _, text := range texts {
		snapshot.Variables.Blobs = append(snapshot.Variables.Blobs, store.BlobHash([]byte(text)))
	}
	return snapshot
}
