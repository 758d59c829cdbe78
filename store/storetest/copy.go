package storetest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/store"
)

// RunCopy tests a way to copy one store to another. It fills from, which must be empty, and calls
// transfer for the copy. That must hold the same, and must go on as the original would.
func RunCopy(t *testing.T, from store.Store, transfer func() store.Store) {
	t.Helper()
	a := fixture{Store: from, t: t, ctx: t.Context()}
	fence, long := fill(a, "alice"), strings.Repeat(oddText, 2000)
	a.deliver("no session", "early")
	a.put(store.RunBlobs("batch"), nil)
	second := a.deliver("alice", "second") // Other inboxes may have left gaps in her numbers.
	idle := a.claim("idle", "run")
	read := a.deliver("idle", "read")
	a.commit(&idle, store.Commit{Op: "no events", ReadThrough: read})
	a.commit(&idle, store.Commit{Events: messages(strings.Split(strings.Repeat("nameless ", 70), " ")...)})
	a.commit(&idle, store.Commit{Op: "long", Events: messages(long, "short")})
	a.deliver("alice", "third")
	watcher := a.claim("watcher", "run")
	a.commit(&watcher, store.Commit{Op: "old", Events: messages("1", "2")})
	a.commit(&watcher, store.Commit{Op: "new", Events: messages("3")})
	a.prune("watcher", store.Cut{Through: 1})
	save := func(s fixture, seq int64) {
		data := fmt.Append(nil, "variables ", seq)
		snapshot := store.Snapshot{Variables: store.Variables{Seq: seq, Blobs: []string{store.BlobHash(data)}}, KeepEarlier: true}
		require.NoError(t, s.SaveSnapshot(s.ctx, fence, snapshot, [][]byte{data}))
	}
	for seq := range int64(3) {
		save(a, seq+1)
	}
	require.NoError(t, a.PutTemplate(a.ctx, fullTemplate()))
	require.NoError(t, a.PutChain(a.ctx, fullChain()))
	require.NoError(t, a.PutAgent(a.ctx, store.Agent{Name: "shop", Definition: `{"max_steps":3}`}))
	for row := range 3 {
		key := store.RunKey{ID: "batch", Row: row}
		_, err := a.UpdateRun(a.ctx, key, func(run *store.Run) error { *run = fullRun(key); return nil })
		require.NoError(t, err)
	}
	_, err := a.UpdateTrajectory(a.ctx, "react", func(run *store.Trajectory) error { run.Owner = long; return nil })
	require.NoError(t, err)

	b := fixture{Store: transfer(), t: t, ctx: t.Context()}
	for _, name := range []string{"alice", "idle", "watcher", "no session"} {
		assert.Equal(t, survey(a, name), survey(b, name), name)
	}
	assert.Equal(t, records(a), records(b))
	assert.Empty(t, b.blob(store.RunBlobs("batch"), store.BlobHash(nil)))

	assert.Zero(t, b.deliver("idle", "read"), "a letter that was read is not delivered again")
	assert.Greater(t, b.deliver("idle", "new"), read, "a number that a history holds is not handed out again")
	b.commit(&fence, store.Commit{ReadThrough: second, FollowUps: holds("later")})
	b.deliver("alice", "fourth")
	assert.Equal(t, []string{"third", "fourth"}, b.unread("alice"))
	assert.EqualValues(t, 2, b.followUps(store.FollowUpFilter{Session: "alice"})[1].Seq)
	again, err := b.Append(b.ctx, store.Commit{Fence: idle, Op: "no events", Events: messages("twice")})
	require.NoError(t, err)
	assert.Empty(t, again, "an operation commits once")
	assert.Equal(t, call(1, "ok"), b.record("alice", "x", call(1, "twice")))
	save(b, 4)
	assert.Equal(t, "variables 1", string(b.blob("alice", store.BlobHash([]byte("variables 1")))), "an earlier snapshot keeps its blobs")
	assert.Equal(t, "data", string(b.blob("alice", store.BlobHash([]byte("data")))), "a blob that was put stays")
	require.NoError(t, b.SaveSnapshot(b.ctx, fence, store.Snapshot{}, nil))
	_, err = b.Blob(b.ctx, "alice", store.BlobHash([]byte("variables 1")))
	assert.ErrorIs(t, err, store.ErrNotFound, "a staged blob goes with its snapshot")
}

// records is all that [RunCopy] keeps outside sessions.
func records(s fixture) (all []any) {
	add := func(found any, err error) {
		require.NoError(s.t, err)
		all = append(all, found)
	}
	add(s.Templates(s.ctx))
	add(s.Chains(s.ctx))
	add(s.Agents(s.ctx))
	add(s.Runs(s.ctx, "", 0))
	add(s.Run(s.ctx, store.RunKey{ID: "batch"}))
	add(s.Rows(s.ctx, "batch", 0, 10))
	add(s.Tally(s.ctx, "batch"))
	add(s.Trajectories(s.ctx, "", 10))
	return all
}
