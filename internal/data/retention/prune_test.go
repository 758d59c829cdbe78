package retention

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/chain/staging"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/store/mongo"
	"github.com/dormouse/dormouse/store/sqlite"
)

// A fixture is a store and a data folder. What takes Temporal as well is tested in e2e.
type fixture struct {
	Deleter
	t *testing.T
}

func newFixture(t *testing.T, s store.Store, err error) fixture {
	t.Helper()
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	return fixture{Deleter{Store: s, DataDir: t.TempDir()}, t}
}

func onSQLite(t *testing.T) fixture {
	t.Helper()
	s, err := sqlite.Open(t.Context(), filepath.Join(t.TempDir(), "store.db"))
	return newFixture(t, s, err)
}

func onMongo(t *testing.T) fixture {
	t.Helper()
	s, err := mongo.Open(t.Context(), testenv.Mongo(t).URL)
	return newFixture(t, s, err)
}

func (f fixture) ok(_ any, err error) { require.NoError(f.t, err) }

// session makes one with a workspace, and returns that folder.
func (f fixture) session(name, parent string, status api.Status, followUps ...store.FollowUp) string {
	row, err := f.Store.Claim(f.t.Context(), name, "run", store.Profile{Parent: parent})
	require.NoError(f.t, err)
	f.ok(f.Store.Append(f.t.Context(), store.Commit{Fence: store.Fence{Session: name, Run: "run"}, State: &api.State{Status: status}, FollowUps: followUps}))
	return f.workspace(row.ID)
}

func (f fixture) workspace(id string) string {
	dir := filepath.Join(f.DataDir, "workspaces", id)
	require.NoError(f.t, os.MkdirAll(dir, 0o700))
	return dir
}

func (f fixture) run(id string, status api.Status) {
	f.ok(f.Store.UpdateRun(f.t.Context(), store.RunKey{ID: id}, func(run *store.Run) error { run.Chain.Status = status; return nil }))
	f.ok(f.Store.PutBlob(f.t.Context(), store.RunBlobs(id), []byte("input")))
}

// prune keeps an hour's worth, as seen from some time later.
func (f fixture) prune(later time.Duration, dryRun bool) Report {
	report, err := f.Prune(f.t.Context(), Policy{OlderThan: time.Hour, Now: time.Now().Add(later), DryRun: dryRun})
	require.NoError(f.t, err)
	return report
}

func (f fixture) sessions() (names []string) {
	rows, err := f.Store.Sessions(f.t.Context())
	require.NoError(f.t, err)
	for _, row := range rows {
		names = append(names, row.Name)
	}
	return names
}

func child(name string, stage store.Stage) store.FollowUp {
	return store.FollowUp{ID: name, Kind: store.FollowUpAgent, Stage: stage}
}

func TestPruneTakesOnlyWhatHasEndedAndIsNotWaitedFor(t *testing.T) {
	t.Parallel()
	for name, open := range map[string]func(*testing.T) fixture{"sqlite": onSQLite, "mongo": onMongo} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f, ctx := open(t), t.Context()
			require.NoError(t, f.RegisterStore(ctx))
			ended := f.session("ended", "", api.StatusCompleted, child("ended.child", store.StageDone))
			f.session("ended.child", "ended", api.StatusFailed)
			asleep := f.session("asleep", "", api.StatusYielded)
			f.session("holding", "", api.StatusCompleted, store.FollowUp{ID: "say_1", Kind: store.FollowUpSpeech, Stage: store.StageStarted})
			f.session("unread", "", api.StatusFailed)
			f.session("payer", "", api.StatusCompleted, child("payer.child", store.StageDone))
			f.session("payer.child", "payer", api.StatusRunning)
			f.session("waiting", "", api.StatusYielded, child("waiting.child", store.StageStarted))
			f.session("waiting.child", "waiting", api.StatusCompleted)
			f.ok(f.Store.Claim(ctx, "half forked", store.ForkOwner+"x", store.Profile{}))
			for _, name := range []string{"unread", "nobody"} {
				f.ok(f.Store.Deliver(ctx, name, []store.InboxMessage{{Key: "wake"}}))
			}
			for _, status := range []api.Status{api.StatusCompleted, api.StatusPending, api.StatusRunning} {
				f.run(string(status), status)
				f.ok(f.Store.UpdateTrajectory(ctx, string(status), func(run *store.Trajectory) error {
					if run.Status = api.StatusRunning; status == api.StatusCompleted {
						run.Status = status
					}
					return nil
				}))
			}
			for _, id := range []string{"running", "never started"} {
				f.ok(f.Store.PutBlob(ctx, store.RunBlobs(staging.UploadID(id)), []byte("rows")))
			}
			orphan, none := f.workspace("orphan"), []string{}

			assert.Equal(t, Report{none, none, none, none, none, ""}, f.prune(0, false), "nothing is old yet")

			want := Report{[]string{"ended", "ended.child"}, []string{"completed"}, []string{"completed"}, none, []string{"orphan"}, ""}
			assert.Equal(t, want, f.prune(2*time.Hour, true))
			assert.DirExists(t, orphan)
			assert.Equal(t, want, f.prune(2*time.Hour, false), "the dry run deleted nothing")
			assert.NoDirExists(t, ended)
			assert.NoDirExists(t, orphan)

			late := f.prune(grace+time.Hour, false)
			assert.Equal(t, []string{"half forked"}, late.Sessions)
			assert.ElementsMatch(t, []string{"nobody", store.RunBlobs(staging.UploadID("never started"))}, late.Leftovers)

			assert.ElementsMatch(t, []string{"asleep", "holding", "unread", "payer", "payer.child", "waiting", "waiting.child"}, f.sessions())
			assert.DirExists(t, asleep)
			f.ok(f.Store.Blob(ctx, store.RunBlobs("pending"), store.BlobHash([]byte("input"))))
		})
	}
}

func TestAnotherStoresWorkspacesAreLeftAlone(t *testing.T) {
	t.Parallel()
	first, second := onSQLite(t), onSQLite(t)
	second.DataDir = first.DataDir
	theirs := first.session("alice", "", api.StatusYielded)
	assert.Contains(t, second.prune(2*time.Hour, false).Note, "no worker has used this store")

	require.NoError(t, second.RegisterStore(t.Context()))
	assert.Empty(t, second.prune(2*time.Hour, false).Workspaces, "it was there first")

	require.NoError(t, first.RegisterStore(t.Context()))
	later := first.session("bob", "", api.StatusYielded)
	assert.Contains(t, second.prune(2*time.Hour, false).Note, "several stores")
	assert.DirExists(t, theirs)
	assert.DirExists(t, later)
}

func TestRemovingASessionTakesItsDescendantsAndTellsItsParent(t *testing.T) {
	t.Parallel()
	f, ctx := onSQLite(t), t.Context()
	f.session("top", "", api.StatusYielded, child("middle", store.StageStarted))
	f.session("middle", "top", api.StatusRunning,
		child("bottom", store.StageDone), child("reused", store.StageDone), store.FollowUp{ID: "chain_1", Kind: store.FollowUpChain})
	bottom := f.session("bottom", "middle", api.StatusCompleted)
	f.session("reused", "", api.StatusCompleted)
	f.run("chain_1", api.StatusCompleted)

	require.NoError(t, f.RemoveSession(ctx, "middle"))
	assert.ElementsMatch(t, []string{"top", "reused"}, f.sessions())
	assert.NoDirExists(t, bottom)
	_, err := f.Store.Run(ctx, store.RunKey{ID: "chain_1"})
	assert.ErrorIs(t, err, store.ErrNotFound)
	followUp, err := f.Store.FollowUp(ctx, "middle")
	require.NoError(t, err)
	require.NotNil(t, followUp.Outcome)
	assert.Equal(t, "it was removed", followUp.Outcome.Error)
	assert.ErrorIs(t, f.RemoveSession(ctx, "middle"), store.ErrNotFound)
}

func TestRemovingAChildChainTellsItsParent(t *testing.T) {
	t.Parallel()
	f, ctx := onSQLite(t), t.Context()
	f.session("top", "", api.StatusYielded, store.FollowUp{ID: "chain_1", Kind: store.FollowUpChain, Stage: store.StageStarted})
	f.run("chain_1", api.StatusRunning)

	require.NoError(t, f.RemoveRun(ctx, "chain_1"))
	followUp, err := f.Store.FollowUp(ctx, "chain_1")
	require.NoError(t, err)
	require.NotNil(t, followUp.Outcome)
	assert.Equal(t, "it was removed", followUp.Outcome.Error)
}
