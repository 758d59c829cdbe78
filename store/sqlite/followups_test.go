package sqlite

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

func TestLookingForOpenFollowUpsPassesOverNoneThatAreDone(t *testing.T) {
	t.Parallel()
	s := mustOpen(t, newStorePath(t))
	open, kinds := []store.Stage{store.StageFiled, store.StageStarted}, []store.FollowUpKind{store.FollowUpSpeech, store.FollowUpCall}
	for _, c := range []struct {
		filter store.FollowUpFilter
		search string
	}{
		{store.FollowUpFilter{Session: "s", Stages: open, Limit: 1}, "(session=? AND stage=?)"},
		{store.FollowUpFilter{Session: "s", Stages: open, Webhook: "w", Limit: 1}, "(session=? AND stage=?)"},
		{store.FollowUpFilter{Session: "s", Stages: open, Kinds: kinds, Limit: 1}, "(session=? AND stage=? AND kind=?)"},
		{store.FollowUpFilter{Queue: "q", Stages: open}, "(queue=? AND stage=?)"},
		{store.FollowUpFilter{Queue: "q", Stages: open, Kinds: kinds}, "(queue=? AND stage=? AND kind=?)"},
		{store.FollowUpFilter{Stages: open, Kinds: kinds}, "(stage=? AND kind=?)"},
	} {
		query, _ := selectFollowUps(c.filter)
		plan, err := read(t.Context(), s, func(c *conn) ([]string, error) { return planOf(t, c, query), nil })
		require.NoError(t, err)
		assert.Contains(t, plan[0], c.search, query)
	}
}

func TestAStoreOfFormatThreeOpensWhole(t *testing.T) {
	t.Parallel()
	path, ctx := newPath(t), t.Context()
	migrations, err := readMigrations()
	require.NoError(t, err)
	old, err := open(ctx, path, migrations[:3])
	require.NoError(t, err)
	require.NoError(t, old.Close())
	require.NoError(t, outsider(t, path, `
		INSERT INTO sessions VALUES ('alice', 'id', 'run', 1, 'kernel', '{"status":"completed"}', '{"requests":2}', 5, 6);
		INSERT INTO profiles VALUES ('alice', 1, 'model', 'system');
		INSERT INTO runs VALUES ('job', 1, 'completed', '', 0, 3, 0, 4, 0, 0, 0, 5, 6, NULL)`).Close())

	s := mustOpen(t, path)
	session, err := s.Session(ctx, "alice")
	require.NoError(t, err)
	assert.Equal(t, store.Session{
		Name: "alice", ID: "id", Owner: "run", Head: 1, Kernel: "kernel", Usage: api.Usage{Requests: 2},
		Profile: store.Profile{Model: "model", System: "system", Sandboxed: true}, State: api.State{Status: api.StatusCompleted},
		CreatedAt: time.Unix(0, 5).UTC(), UpdatedAt: time.Unix(0, 6).UTC(),
	}, session)
	tally, err := s.Tally(ctx, "job")
	require.NoError(t, err)
	assert.Equal(t, api.Tally{Rows: 1, Completed: 1, Usage: api.Usage{Requests: 3, Tokens: api.Tokens{InputTokens: 4}}}, tally)

	_, err = s.Append(ctx, store.Commit{Fence: store.Fence{Session: "alice", Run: "run", Head: 1}, FollowUps: []store.FollowUp{{ID: "a"}}})
	require.NoError(t, err)
	followUps, err := s.FollowUps(ctx, store.FollowUpFilter{})
	require.NoError(t, err)
	assert.Equal(t, []store.FollowUp{{ID: "a", Session: "alice", Seq: 1}}, followUps)
}
