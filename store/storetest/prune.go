package storetest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

// prune applies a cut to the session that has the name now.
func (s fixture) prune(session string, cut store.Cut) {
	cut.Session, cut.ID = session, s.session(session).ID
	require.NoError(s.t, s.collector().PruneEvents(s.ctx, cut))
}

var pruneTests = []test{
	{"PruningTakesTheFirstEventsAndTheirOperations", func(t *testing.T, s fixture) {
		fence := s.claim("alice", "run")
		for n := range 12 {
			text := strings.Repeat("x", n%3*10_000) // A back end may keep long events apart.
			spent := store.RequestUsage{Usage: &api.Tokens{InputTokens: 1}}
			s.commit(&fence, store.Commit{Op: fmt.Sprint("op", n), Events: append(messages(text), events(spent)...)})
		}
		whole, want := s.transcript("alice"), s.session("alice")
		for _, through := range []int64{2, 7, 3, 22, 24} {
			s.prune("alice", store.Cut{Through: through})
			require.NoError(t, s.collector().Tidy(s.ctx, future()))
			want.Pruned = max(want.Pruned, through)
			assert.Equal(t, want, s.session("alice"))
			assert.Equal(t, asJSON(t, whole[want.Pruned:]), asJSON(t, append([]store.Event{}, s.transcript("alice")...)))
			page, err := s.Events(s.ctx, "alice", 1, 2)
			require.NoError(t, err)
			assert.Len(t, page, min(2, len(whole[want.Pruned:])), "a page starts after the pruned events")
			for n := range int64(12) {
				assert.Equal(t, 2*n >= want.Pruned, len(s.committed("alice", fmt.Sprint("op", n))) == 2, "op%d, pruned through %d", n, want.Pruned)
			}
		}
		assert.Equal(t, s.commit(&fence, store.Commit{Events: messages("next")}), s.transcript("alice"))
	}},

	{"PruningLeavesAllElseAndNoOtherSession", func(t *testing.T, s fixture) {
		fence := fill(s, "alice")
		fill(s, "bob")
		s.commit(&fence, store.Commit{Events: messages("new"), ReadThrough: s.deliver("alice", "read")})
		bob, followUps := survey(s, "bob"), s.followUps(store.FollowUpFilter{Session: "alice"})
		s.prune("alice", store.Cut{Through: fence.Head - 1})
		assert.Equal(t, bob, survey(s, "bob"))
		assert.Equal(t, followUps, s.followUps(store.FollowUpFilter{Session: "alice"}))
		assert.Equal(t, call(1, "ok"), s.record("alice", "x", call(1, "twice")))
		assert.Zero(t, s.deliver("alice", "read"), "a message that was read is not delivered again")

		earlier := store.Cut{Session: "bob", ID: "an earlier one", Through: 1}
		require.ErrorIs(t, s.collector().PruneEvents(s.ctx, earlier), store.ErrNotFound)
		tooFar := store.Cut{Session: "alice", ID: s.session("alice").ID, Through: fence.Head + 1}
		require.ErrorIs(t, s.collector().PruneEvents(s.ctx, tooFar), store.ErrConflict)
	}},

	{"AReleasedBlobGoesUnlessItIsPutAgainOrInASnapshot", func(t *testing.T, s fixture) {
		fence := s.claim("alice", "run")
		s.commit(&fence, store.Commit{Events: messages("1", "2")})
		texts := []string{"only shown", "shown again", "in an earlier snapshot", "in the latest"}
		cut := store.Cut{Through: 1}
		require.NoError(t, s.StageBlobs(s.ctx, fence, blobs("in an earlier snapshot")))
		for _, text := range texts {
			cut.Blobs = append(cut.Blobs, s.put("alice", []byte(text)))
		}
		s.keep(fence, 1, "in an earlier snapshot")
		s.keep(fence, 2, "in the latest")
		cut.PutBefore = now()
		s.put("alice", []byte("shown again"))

		s.prune("alice", cut)
		assert.Equal(t, texts[1:], s.held("alice", texts...))
		s.keep(fence, 3, "later")
		assert.Equal(t, texts[1:], s.held("alice", texts...), "the earlier snapshots are still kept")
		require.NoError(t, s.SaveSnapshot(s.ctx, fence, store.Snapshot{}, nil))
		assert.Equal(t, texts[1:2], s.held("alice", texts...))
	}},

	{"AnEmptyTranscriptGoesOnAfterItsCut", func(t *testing.T, s fixture) {
		fence := s.claim("fork", "run")
		s.commit(&fence, store.Commit{State: &api.State{Status: api.StatusFailed}})
		s.prune("fork", store.Cut{Through: 40})
		fence.Head = 40
		assert.Equal(t, s.commit(&fence, store.Commit{Events: messages("41")}), s.transcript("fork"))
		assert.EqualValues(t, 41, s.session("fork").Head)
	}},

	{"PruningLosesNoEventOfAWriterThatGoesOn", func(t *testing.T, s fixture) {
		fence := s.claim("alice", "run")
		id := s.session("alice").ID
		_, errs := race(func(racer int) (any, error) {
			for range 10 {
				row, err := s.Session(s.ctx, "alice")
				switch {
				case err != nil:
				case racer == 0:
					_, err = s.Append(s.ctx, store.Commit{Fence: fence, Events: messages(strings.Repeat("x", 9000), "y")})
					fence.Head += 2
				case racer%2 == 0:
					err = s.collector().PruneEvents(s.ctx, store.Cut{Session: "alice", ID: id, Through: max(0, row.Head-3)})
				default:
					_, err = s.Events(s.ctx, "alice", 0, 100)
				}
				if err != nil {
					return nil, err
				}
			}
			return nil, nil
		})
		for _, err := range errs {
			require.NoError(t, err)
		}
		row := s.session("alice")
		assert.EqualValues(t, 20, row.Head)
		assert.Len(t, s.transcript("alice"), int(row.Head-row.Pruned))
	}},
}
