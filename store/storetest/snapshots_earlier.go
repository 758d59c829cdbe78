package storetest

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/store"
)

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
