package mongo

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/store/storetest"
)

func TestCollector(t *testing.T) {
	t.Parallel()
	storetest.RunCollector(t, func(t *testing.T) store.Store { return unqueued(newStore(t)) })
}

// killedAt returns a context that ends once a command of that name has been answered.
func killedAt(ctx context.Context, command string) context.Context {
	ctx, kill := context.WithCancel(ctx)
	return context.WithValue(ctx, hookKey{}, func(answered string) {
		if answered == command {
			kill()
		}
	})
}

func TestTidyDeletesWhatKilledWritersLeftOnceItIsOld(t *testing.T) {
	t.Parallel()
	s, ctx, start := hooked(t, emptyStore(t)), t.Context(), time.Now()
	fill(t, s)
	require.NoError(t, errOf(s.Claim(ctx, "s", "run", store.Profile{})), "this files the tail")
	parts, blobs, before := count(t, s.parts), count(t, s.blobs), survey(t, s)

	require.Error(t, writers["Claim"](killedAt(ctx, "insert"), s))
	require.Error(t, writers["UpdateRun"](killedAt(ctx, "insert"), s))
	require.Error(t, errOf(s.Claim(killedAt(ctx, "insert"), "never", "run", store.Profile{System: long("new")})))
	require.NoError(t, errOf(s.PutBlob(ctx, "half deleted", []byte("data"))))
	require.Error(t, s.DeleteSession(killedAt(ctx, "update"), "half deleted"))

	require.NoError(t, s.Tidy(ctx, start))
	assert.Equal(t, parts+3, count(t, s.parts), "their writers may be at work")
	assert.Equal(t, blobs, count(t, s.blobs))
	assert.Equal(t, 1, count(t, s.sessions))

	require.NoError(t, s.Tidy(ctx, time.Now().Add(time.Hour)))
	assert.Equal(t, parts, count(t, s.parts))
	assert.Equal(t, before, survey(t, s))
}

func TestAWriteAfterAnyCommandOfAnExpiryIsKept(t *testing.T) {
	t.Parallel()
	s, ctx := hooked(t, emptyStore(t)), t.Context()
	require.NoError(t, errOf(s.Claim(ctx, "s", "run", store.Profile{})))
	require.NoError(t, errOf(s.UpdateRun(ctx, job, func(run *store.Run) error { run.Chain.Status = api.StatusFailed; return nil })))
	rewind, looked := rewinder(t, s), time.Now()
	for _, race := range []struct {
		expire               func(context.Context, string, time.Time) (bool, error)
		name, writer, reader string
	}{{s.ExpireSession, "s", "Deliver", "Inbox"}, {s.ExpireRun, "job", "UpdateRun", "Run"}} {
		for n, written := 1, "?"; written != ""; n++ {
			rewind()
			written = ""
			gone, err := race.expire(after(ctx, n, func() {
				require.NoError(t, writers[race.writer](ctx, s))
				written = digest(ctx, t, s, race.reader)
			}), race.name, looked)
			require.NoError(t, err)
			if written == "" {
				assert.True(t, gone)
			} else {
				assert.Equal(t, written, digest(ctx, t, s, race.reader), "%s after %d", race.writer, n)
			}
		}
	}
}

func TestARunThatAnotherProgramWroteOrRequeuedIsNotOursToExpire(t *testing.T) {
	t.Parallel()
	s, ctx := newStore(t), t.Context()
	require.NoError(t, errOf(s.runs.InsertMany(ctx, []bson.M{{"name": "theirs", "status": "completed"}, {"name": "adopted"}})))
	for _, id := range []string{"adopted", "requeued"} {
		require.NoError(t, errOf(s.UpdateRun(ctx, store.RunKey{ID: id}, func(run *store.Run) error { run.Chain.Status = api.StatusFailed; return nil })))
	}
	require.NoError(t, errOf(s.runs.UpdateOne(ctx, bson.M{"name": "requeued"}, bson.M{"$set": bson.M{"status": "pending"}})))

	for _, id := range []string{"theirs", "adopted"} {
		owned, err := s.OwnsRun(ctx, id)
		require.NoError(t, err)
		assert.False(t, owned, id)
	}
	gone, err := s.ExpireRun(ctx, "requeued", time.Now().Add(time.Hour))
	require.NoError(t, err)
	assert.False(t, gone)
}
