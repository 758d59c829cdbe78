package storetest

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

var collectorTests = []test{
	{"AnExpiredSessionLeavesNothingAndTouchesNoOther", func(t *testing.T, s fixture) {
		for _, name := range []string{"alice", "fork"} {
			fence := fill(s, name)
			s.keep(fence, 3, "the same variables")
			s.commit(&fence, store.Commit{ReadThrough: s.deliver(name)})
		}
		fork := survey(s, "fork")
		assert.True(t, s.expires(store.Collector.ExpireSession, "alice", future()))
		assert.False(t, s.expires(store.Collector.ExpireSession, "alice", future()), "it is gone already")
		require.NoError(t, s.collector().Tidy(s.ctx, future()))

		assert.Equal(t, contents{}, survey(s, "alice"))
		assert.Empty(t, s.held("alice", "the same variables"))
		assert.Equal(t, fork, survey(s, "fork"))
		assert.Len(t, s.held("fork", "the same variables"), 1)
	}},

	{"ASessionThatWasWrittenToSinceStays", func(t *testing.T, s fixture) {
		for name, write := range map[string]func(store.Fence){
			"claim":  func(f store.Fence) { s.claim(f.Session, "next") },
			"commit": func(f store.Fence) { s.commit(&f, store.Commit{Events: messages("more")}) },
			"letter": func(f store.Fence) { s.deliver(f.Session, "wake") },
			"upload": func(f store.Fence) { s.put(f.Session, []byte("file")) },
		} {
			fence, looked := s.claim(name, "run"), now()
			write(fence)
			assert.False(t, s.expires(store.Collector.ExpireSession, name, looked), name)
			s.session(name)
		}
		assert.False(t, s.expires(store.Collector.ExpireSession, "letter", future()), "an unread letter keeps it for good")
	}},

	{"ALetterThatRacesExpiryIsNeverLost", func(t *testing.T, s fixture) {
		for round := range 5 {
			name := fmt.Sprint("racing ", round)
			s.claim(name, "run")
			looked := now()
			_, errs := race(func(racer int) (any, error) {
				if racer%2 == 0 {
					return s.collector().ExpireSession(s.ctx, name, looked)
				}
				return s.Deliver(s.ctx, name, []store.InboxMessage{message(fmt.Sprint(racer))})
			})
			for _, err := range errs {
				require.NoError(t, err)
			}
			assert.Len(t, s.inbox(name), racers/2)
		}
	}},

	{"OnlyAnOldNameWithNoSessionIsUnclaimed", func(t *testing.T, s fixture) {
		start, orphans := now(), []string{"inbox", "upload", store.RunBlobs("job")}
		s.deliver("inbox", "key")
		s.put("upload", []byte("file"))
		s.put(store.RunBlobs("job"), []byte("input"))
		s.put("alice", []byte("file"))
		s.claim("alice", "run")

		assert.Empty(t, s.unclaimed(start))
		assert.ElementsMatch(t, orphans, s.unclaimed(future()))
		for _, name := range orphans {
			assert.False(t, s.expires(store.Collector.ExpireSession, name, start), name)
			assert.True(t, s.expires(store.Collector.ExpireSession, name, future()), name)
		}
		assert.Empty(t, s.unclaimed(future()))
	}},

	{"AnExpiredRunTakesItsRowsAndBlobs", func(t *testing.T, s fixture) {
		for _, id := range []string{"job", "job2"} {
			s.putRun(fullRun(store.RunKey{ID: id}))
			s.putRun(fullRun(store.RunKey{ID: id, Row: 1}))
			s.put(store.RunBlobs(id), []byte("input"))
		}
		owned, err := s.collector().OwnsRun(s.ctx, "job")
		require.NoError(t, err)
		assert.True(t, owned)
		assert.True(t, s.expires(store.Collector.ExpireRun, "job", future()))
		assert.False(t, s.expires(store.Collector.ExpireRun, "job", future()), "it is gone already")

		s.assertAbsent(store.RunKey{ID: "job"})
		s.assertAbsent(store.RunKey{ID: "job", Row: 1})
		s.run(store.RunKey{ID: "job2", Row: 1})
		assert.Equal(t, []string{store.RunBlobs("job2")}, s.unclaimed(future()))
	}},

	{"ARunThatWasWrittenToSinceStays", func(t *testing.T, s fixture) {
		for id, write := range map[string]func(id string){
			"resumed": func(id string) {
				s.update(store.RunKey{ID: id}, func(r *store.Run) { r.Chain.Status = api.StatusRunning })
			},
			"starting": func(id string) { s.put(store.RunBlobs(id), []byte("input")) },
		} {
			s.putRun(fullRun(store.RunKey{ID: id}))
			s.putRun(fullRun(store.RunKey{ID: id, Row: 1}))
			looked := now()
			write(id)
			assert.False(t, s.expires(store.Collector.ExpireRun, id, looked), id)
			s.run(store.RunKey{ID: id})
			s.run(store.RunKey{ID: id, Row: 1})
		}
	}},

	{"ATrajectoryExpiresUnlessItWasWrittenToSince", func(t *testing.T, s fixture) {
		start := now()
		s.revise("react", func(*store.Trajectory) {})
		assert.False(t, s.expires(store.Collector.ExpireTrajectory, "react", start))
		assert.True(t, s.expires(store.Collector.ExpireTrajectory, "react", future()))
		assert.False(t, s.expires(store.Collector.ExpireTrajectory, "react", future()), "it is gone already")
		assert.Empty(t, s.page("", 1))
	}},

	{"TidyingSparesAllThatIsReferredTo", func(t *testing.T, s fixture) {
		// So long that a back end keeps it apart, under a name that it must take care to quote.
		long, name := strings.Repeat(oddText, 10_000), `a "name" 7\`
		fence := fill(s, name)
		_, err := s.Claim(s.ctx, name, fence.Run, store.Profile{System: long})
		require.NoError(t, err)
		s.commit(&fence, store.Commit{Events: messages(long), State: &api.State{Reason: long}})
		for range 3 { // which moves the long one out of any tail
			s.commit(&fence, store.Commit{Events: messages(long[:300*len(oddText)])})
		}
		s.commit(&fence, store.Commit{Events: messages(long)})
		s.setSettings(name, store.Settings{Turn: long})
		_, err = s.Deliver(s.ctx, name, []store.InboxMessage{{Key: "long", UserMessage: store.UserMessage{Text: long}}})
		require.NoError(t, err)
		s.startDraft(fence, "draft", chunk(long))
		s.record(name, "x", call(2, long))
		s.keep(fence, 3, "earlier")
		s.keep(fence, 6, "latest")
		require.NoError(t, s.StageBlobs(s.ctx, fence, blobs("staged")))
		require.NoError(t, s.PutTemplate(s.ctx, api.Template{Name: name, Description: long}))
		require.NoError(t, s.PutChain(s.ctx, api.Chain{Name: name, Description: long}))
		s.revise(name, func(run *store.Trajectory) { run.Owner = long })
		for _, key := range []store.RunKey{{ID: "batch"}, {ID: "batch", Row: 1}, {ID: name, Row: 12}} {
			s.update(key, func(run *store.Run) { run.Vars = api.Vars{"text": long} })
		}
		everything := func() string {
			earlier, err := s.SnapshotAt(s.ctx, name, 3)
			require.NoError(t, err)
			return asJSON(t, survey(s, name), records(s), earlier, s.run(store.RunKey{ID: name, Row: 12}))
		}

		before := everything()
		require.NoError(t, s.collector().Tidy(s.ctx, future()))
		assert.Zero(t, strings.Compare(before, everything()))
		assert.Len(t, s.held(name, "earlier", "latest", "staged"), 3)
	}},
}

func (s fixture) collector() store.Collector { return s.Store.(store.Collector) }

func (s fixture) expires(expire func(store.Collector, context.Context, string, time.Time) (bool, error), name string, before time.Time) bool {
	gone, err := expire(s.collector(), s.ctx, name, before)
	require.NoError(s.t, err)
	return gone
}

func (s fixture) unclaimed(before time.Time) []string {
	names, err := s.collector().Unclaimed(s.ctx, before)
	require.NoError(s.t, err)
	return names
}

// now is later than every write so far, and earlier than the next.
func now() time.Time {
	outlast(time.Now())
	defer outlast(time.Now())
	return time.Now()
}

// future is a time by which all that a test writes is old.
func future() time.Time { return time.Now().Add(time.Hour) }

func asJSON(t *testing.T, values ...any) string {
	t.Helper()
	data, err := json.Marshal(values)
	require.NoError(t, err)
	return string(data)
}
