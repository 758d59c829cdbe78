package storetest

import (
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

var sessionTests = []test{
	{"ClaimCreatesARunningSession", func(t *testing.T, s fixture) {
		before := time.Now().Truncate(time.Millisecond)
		profile := store.Profile{Model: "openai/gpt", ModelSource: store.ModelNamed, System: "Be brief.", Agent: "support", Parent: "bob"}
		claimed, err := s.Claim(s.ctx, "alice", "run-1", profile)
		require.NoError(t, err)

		assert.Regexp(t, `^[a-z0-9]+$`, claimed.ID)
		assert.WithinRange(t, claimed.CreatedAt, before, time.Now())
		assert.Equal(t, store.Session{
			Name: "alice", ID: claimed.ID, Owner: "run-1", Profile: profile, State: api.State{Status: api.StatusRunning},
			CreatedAt: claimed.CreatedAt.UTC(), UpdatedAt: claimed.CreatedAt.UTC(),
		}, claimed)
		assert.Equal(t, claimed, s.session("alice"))
	}},

	{"CreateReplacesOnlyAForkThatIsNotWhole", func(t *testing.T, s fixture) {
		half, err := s.Create(s.ctx, "alice", store.ForkOwner+"1", store.Profile{System: "First."})
		require.NoError(t, err)
		whole, err := s.Create(s.ctx, "alice", "run", store.Profile{})
		require.NoError(t, err)
		assert.NotEqual(t, half.ID, whole.ID)
		assert.Empty(t, whole.System)

		_, err = s.Create(s.ctx, "alice", store.ForkOwner+"2", store.Profile{})
		require.ErrorIs(t, err, store.ErrExists)
		assert.Equal(t, whole, s.session("alice"))
	}},

	{"ClaimChangesOnlyTheOwner", func(t *testing.T, s fixture) {
		fill(s, "alice")
		want := s.session("alice")
		outlast(want.UpdatedAt)

		claimed, err := s.Claim(s.ctx, "alice", "run-2", store.Profile{})
		require.NoError(t, err)
		assert.True(t, claimed.UpdatedAt.After(want.UpdatedAt))
		want.Owner, want.UpdatedAt = "run-2", claimed.UpdatedAt
		assert.Equal(t, want, claimed)
	}},

	{"ClaimReplacesTheProfileFieldsThatAreSet", func(t *testing.T, s fixture) {
		for _, step := range []struct{ given, want store.Profile }{
			{store.Profile{Model: "a", System: "b"}, store.Profile{Model: "a", System: "b"}},
			{store.Profile{}, store.Profile{Model: "a", System: "b"}},
			{store.Profile{Model: "c"}, store.Profile{Model: "c", System: "b"}},
			{store.Profile{System: "d"}, store.Profile{Model: "c", System: "d"}},
			{store.Profile{Agent: "e"}, store.Profile{Model: "c", System: "d", Agent: "e"}},
			{store.Profile{Parent: "f"}, store.Profile{Model: "c", System: "d", Agent: "e", Parent: "f"}},
			{store.Profile{Agent: "g"}, store.Profile{Model: "c", System: "d", Agent: "g", Parent: "f"}},
		} {
			claimed, err := s.Claim(s.ctx, "alice", "run", step.given)
			require.NoError(t, err)
			assert.Equal(t, step.want, claimed.Profile)
		}
	}},

	{"AClaimOrACommitThatHasAContextReplacesTheSessions", func(t *testing.T, s fixture) {
		ana, bob := api.NewContext(map[string]string{"customer": "ana"}), api.NewContext(map[string]string{"$a.b": "bob"})
		for _, step := range []struct{ claimed, committed, want api.Context }{{ana, "", ana}, {"", "", ana}, {"", bob, bob}, {api.NoContext, "", api.NoContext}} {
			_, err := s.Claim(s.ctx, "alice", "run", store.Profile{Model: "a", Context: step.claimed})
			require.NoError(t, err)
			_, err = s.Append(s.ctx, store.Commit{Fence: store.Fence{Session: "alice", Run: "run"}, Context: step.committed})
			require.NoError(t, err)
			assert.Equal(t, store.Profile{Model: "a", Context: step.want}, s.session("alice").Profile)
		}
	}},

	{"AMissingSessionIsNotFound", func(t *testing.T, s fixture) {
		s.deliver("alice", "an inbox is not a session")
		_, err := s.Session(s.ctx, "alice")
		assert.ErrorIs(t, err, store.ErrNotFound)
		assert.ErrorIs(t, s.DeleteSession(s.ctx, "bob"), store.ErrNotFound)
		all, err := s.Sessions(s.ctx)
		require.NoError(t, err)
		assert.Empty(t, all)
	}},

	{"TheMostRecentlyUpdatedIsListedFirst", func(t *testing.T, s fixture) {
		fences := map[string]store.Fence{}
		for _, name := range []string{"b", "c", "a"} {
			fences[name] = s.claim(name, "run")
			outlast(s.session(name).UpdatedAt)
		}
		c := fences["c"]
		s.commit(&c, store.Commit{Events: messages("a commit is an update")})
		s.startDraft(fences["b"], "a draft is not")
		s.begin(fences["b"], store.Execution{ID: "nor is this", Kernel: "k"})

		all, err := s.Sessions(s.ctx)
		require.NoError(t, err)
		assert.Equal(t, []store.Session{s.session("c"), s.session("a"), s.session("b")}, all)
	}},

	{"DeleteLeavesNothingUnderTheNameAndTouchesNoOther", func(t *testing.T, s fixture) {
		fill(s, "alice")
		fill(s, "bob")
		old, bob := s.session("alice"), survey(s, "bob")
		require.NoError(t, s.DeleteSession(s.ctx, "alice"))

		assert.Equal(t, contents{}, survey(s, "alice"))
		assert.Equal(t, bob, survey(s, "bob"))
		assert.ErrorIs(t, s.DeleteSession(s.ctx, "alice"), store.ErrNotFound)

		fence := s.claim("alice", "run")
		reborn := s.session("alice")
		assert.NotEqual(t, old.ID, reborn.ID)
		assert.Zero(t, reborn.Profile)
		assert.Zero(t, reborn.Settings)
		assert.Empty(t, s.charged("alice"))
		assert.Nil(t, reborn.Draft)
		assert.Empty(t, s.begin(fence, store.Execution{ID: "x"}).Calls)
		assert.Len(t, s.commit(&fence, store.Commit{Op: "op", Events: messages("one", "two")}), 2, "its operations are forgotten")
		assert.Positive(t, s.deliver("alice", "read"), "its letters' keys are forgotten")
	}},

	{"DeleteFindsAnInboxOrABlobWithNoSession", func(t *testing.T, s fixture) {
		s.deliver("inbox", "key")
		s.put("blob", []byte("data"))
		for _, name := range []string{"inbox", "blob"} {
			require.NoError(t, s.DeleteSession(s.ctx, name))
			assert.Equal(t, contents{}, survey(s, name))
		}
	}},
}

// outlast returns once a back end that keeps only milliseconds can tell now from t.
func outlast(t time.Time) {
	for time.Since(t) <= time.Millisecond {
		runtime.Gosched()
	}
}
