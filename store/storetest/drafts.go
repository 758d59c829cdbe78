package storetest

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

var draftTests = []test{
	{"TheSessionShowsItsDraft", func(t *testing.T, s fixture) {
		draft := store.Draft{ID: "d", Unreviewed: true, Request: store.RequestUsage{Purpose: "test", Step: 2, Route: store.Route{URL: "u", Model: "m"}}}
		require.NoError(t, s.StartDraft(s.ctx, s.claim("alice", "run"), draft))
		assert.Equal(t, &draft, s.session("alice").Draft)
		assert.Zero(t, s.session("alice").Usage, "a draft is not a request yet")
	}},

	{"ChunksComeInOrderAfterTheSkipped", func(t *testing.T, s fixture) {
		all := []store.Chunk{{Kind: store.ChunkReasoning, Text: "hm"}, chunk("so"), {Kind: store.ChunkArguments, Call: 1, Text: "{"}}
		s.startDraft(s.claim("alice", "run"), "d", all[:2]...)
		require.NoError(t, s.ExtendDraft(s.ctx, "alice", "d", nil))
		require.NoError(t, s.ExtendDraft(s.ctx, "alice", "d", all[2:]))
		for skip := range len(all) + 2 {
			assert.Equal(t, orNil(all[min(skip, len(all)):]), orNil(s.chunks("alice", "d", skip)), "skip %d", skip)
		}
	}},

	{"ANewDraftStartsOnlyOnceTheOldIsClosed", func(t *testing.T, s fixture) {
		fence := s.claim("alice", "run")
		s.startDraft(fence, "old", chunk("void"))
		require.ErrorIs(t, s.StartDraft(s.ctx, fence, store.Draft{ID: "new"}), store.ErrConflict)
		assert.Equal(t, "old", s.session("alice").Draft.ID)

		s.commit(&fence, store.Commit{Events: []store.Event{usageOf("old")}})
		s.startDraft(fence, "new", chunk("fresh"))
		require.NoError(t, s.ExtendDraft(s.ctx, "alice", "old", []store.Chunk{chunk("from a zombie")}))

		assert.Empty(t, s.chunks("alice", "old", 0))
		assert.Equal(t, []store.Chunk{chunk("fresh")}, s.chunks("alice", "new", 0))
		s.startDraft(fence, "new")
		assert.Empty(t, s.chunks("alice", "new", 0), "one with the same id starts again")
	}},

	{"OnlyItsOwnUsageClosesTheDraft", func(t *testing.T, s fixture) {
		fence := s.claim("alice", "run")
		s.startDraft(fence, "d", chunk("so far"))
		s.commit(&fence, store.Commit{State: &api.State{Status: api.StatusRunning, Step: 1}})
		s.commit(&fence, store.Commit{Events: append(messages("hello"), usageOf("another"))})
		assert.Len(t, s.chunks("alice", "d", 0), 1)

		s.commit(&fence, store.Commit{Events: append(messages("hello"), usageOf("d"))})
		require.NoError(t, s.ExtendDraft(s.ctx, "alice", "d", []store.Chunk{chunk("too late")}))
		assert.Nil(t, s.session("alice").Draft)
		assert.Empty(t, s.chunks("alice", "d", 0))
	}},

	{"ExtendingWithNoSessionKeepsNothing", func(t *testing.T, s fixture) {
		require.NoError(t, s.ExtendDraft(s.ctx, "nobody", "d", []store.Chunk{chunk("lost")}))
		assert.ErrorIs(t, s.DeleteSession(s.ctx, "nobody"), store.ErrNotFound)
	}},
}
