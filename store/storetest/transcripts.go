package storetest

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

var transcriptTests = []test{
	{"AppendNumbersEventsFromOne", func(t *testing.T, s fixture) {
		fence := s.claim("alice", "run")
		sent := messages("one", "two", "three")
		sent[2].Seq = 99
		want := numbered(0, sent)

		assert.Equal(t, want[:2], s.commit(&fence, store.Commit{Events: sent[:2]}))
		assert.Equal(t, want[2:], s.commit(&fence, store.Commit{Events: sent[2:]}))
		assert.Equal(t, want, s.transcript("alice"))
		assert.EqualValues(t, 3, s.session("alice").Head)
		assert.Zero(t, sent[0].Seq, "the caller's events are left as they were")
	}},

	{"EventsComeInPages", func(t *testing.T, s fixture) {
		fence := s.claim("alice", "run")
		all := s.commit(&fence, store.Commit{Events: messages("1", "2", "3", "4", "5")})
		for _, page := range []struct {
			after int64
			limit int
			want  []store.Event
		}{
			{0, 2, all[:2]}, {2, 2, all[2:4]}, {4, 2, all[4:]}, {5, 2, nil}, {9, 2, nil}, {0, 0, nil}, {1, math.MaxInt, all[1:]},
		} {
			got, err := s.Events(s.ctx, "alice", page.after, page.limit)
			require.NoError(t, err)
			assert.Equal(t, page.want, orNil(got), "%d after %d", page.limit, page.after)
		}
		assert.Empty(t, s.transcript("nobody"))
	}},

	{"AnOperationCommitsOnceWhateverTheFenceSays", func(t *testing.T, s fixture) {
		stale := fill(s, "alice")
		first := s.committed("alice", "op")
		require.Len(t, first, 1)
		current := s.claim("alice", "run-2")
		s.commit(&current, store.Commit{Events: messages("later")})
		before := survey(s, "alice")

		for _, fence := range []store.Fence{stale, current} {
			again, err := s.Append(s.ctx, everything(fence, "op"))
			require.NoError(t, err)
			assert.Equal(t, first, again)
		}
		assert.Equal(t, before, survey(s, "alice"))
	}},

	{"AnOperationWithNoEventsCommitsOnceToo", func(t *testing.T, s fixture) {
		fence := s.claim("alice", "run")
		s.commit(&fence, store.Commit{Op: "op", State: &api.State{Status: api.StatusYielded}})
		assert.Empty(t, s.commit(&fence, everything(fence, "op")))
		assert.Equal(t, api.StatusYielded, s.session("alice").Status)
		assert.Empty(t, s.transcript("alice"))
	}},

	{"CommittedKnowsEachSessionsNamedOperations", func(t *testing.T, s fixture) {
		fence := s.claim("alice", "run")
		s.commit(&fence, store.Commit{Events: messages("before")})
		named := s.commit(&fence, store.Commit{Op: "op", Events: messages("one", "two")})
		s.commit(&fence, store.Commit{Events: messages("after")})

		assert.Equal(t, named, s.committed("alice", "op"))
		assert.Empty(t, s.committed("alice", "other"))
		assert.Empty(t, s.committed("alice", ""))
		assert.Empty(t, s.committed("bob", "op"))
	}},

	{"StateIsReplacedOnlyWhenSet", func(t *testing.T, s fixture) {
		fence := s.claim("alice", "run")
		asleep := api.State{Status: api.StatusYielded, Step: 2, Reason: "the build", WakeAt: instant}
		s.commit(&fence, store.Commit{State: &asleep})
		s.commit(&fence, store.Commit{Events: messages("hello")})
		assert.Equal(t, asleep, s.session("alice").State)

		s.commit(&fence, store.Commit{State: &api.State{Status: api.StatusCompleted}})
		assert.Equal(t, api.State{Status: api.StatusCompleted}, s.session("alice").State)
	}},

	{"UsageSumsTheRequests", func(t *testing.T, s fixture) {
		fence := s.claim("alice", "run")
		reported := store.RequestUsage{Usage: &api.Tokens{InputTokens: 10, OutputTokens: 4, CachedTokens: 3, CacheWriteTokens: 2, ReasoningTokens: 1}}
		s.commit(&fence, store.Commit{Events: events(reported, store.ModelResponse{}, store.RequestUsage{Error: "cut"})})
		s.commit(&fence, store.Commit{Events: events(reported, store.RequestUsage{EstimatedTokens: 7, USD: 0.5})})
		s.commit(&fence, store.Commit{Events: events(store.RequestUsage{Usage: reported.Usage, EstimatedTokens: 1, USD: 1, Inherited: true})})
		assert.Equal(t, api.Usage{
			Tokens:   api.Tokens{InputTokens: 20, OutputTokens: 8, CachedTokens: 6, CacheWriteTokens: 4, ReasoningTokens: 2},
			Requests: 4, Unreported: 2, EstimatedTokens: 7, USD: 0.5,
		}, s.session("alice").Usage)
	}},

	{"ACommitWithABadEventAppliesNothing", func(t *testing.T, s fixture) {
		commit := everything(fill(s, "alice"), "bad")
		commit.Events = append(commit.Events, events(store.ModelResponse{Extra: []byte("not JSON")})...)
		before := survey(s, "alice")

		_, err := s.Append(s.ctx, commit)
		assert.Error(t, err)
		assert.Equal(t, before, survey(s, "alice"))
		assert.Empty(t, s.committed("alice", "bad"))
	}},
}

// everything returns a commit that would change all that a commit can, of what [fill] keeps.
func everything(fence store.Fence, op string) store.Commit {
	return store.Commit{
		Fence:          fence,
		Op:             op,
		Events:         events(store.RequestUsage{}),
		State:          &api.State{Status: api.StatusFailed},
		ReadThrough:    math.MaxInt64,
		CloseExecution: "x",
		FollowUps:      holds("errand of " + op),
	}
}
