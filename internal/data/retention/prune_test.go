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

// A house is a store and a data folder. What takes Temporal as well is tested in e2e.
type house struct {
	Keeper
	t *testing.T
}

func newHouse(t *testing.T, s store.Store, err error) house {
	t.Helper()
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	return house{Keeper{Store: s, DataDir: t.TempDir()}, t}
}

func onSQLite(t *testing.T) house {
	t.Helper()
	s, err := sqlite.Open(t.Context(), filepath.Join(t.TempDir(), "store.db"))
	return newHouse(t, s, err)
}

func onMongo(t *testing.T) house {
	t.Helper()
	s, err := mongo.Open(t.Context(), testenv.Mongo(t).URL)
	return newHouse(t, s, err)
}

func (h house) ok(_ any, err error) { require.NoError(h.t, err) }

// session makes one with a workspace, and returns that folder.
func (h house) session(name, parent string, status api.Status, followUps ...store.FollowUp) string {
	row, err := h.Store.Claim(h.t.Context(), name, "run", store.Profile{Parent: parent})
	require.NoError(h.t, err)
	h.ok(h.Store.Append(h.t.Context(), store.Commit{Fence: store.Fence{Session: name, Run: "run"}, State: &api.State{Status: status}, FollowUps: followUps}))
	return h.workspace(row.ID)
}

func (h house) workspace(id string) string {
	dir := filepath.Join(h.DataDir, "workspaces", id)
	require.NoError(h.t, os.MkdirAll(dir, 0o700))
	return dir
}

func (h house) run(id string, status api.Status) {
	h.ok(h.Store.UpdateRun(h.t.Context(), store.RunKey{ID: id}, func(run *store.Run) error { run.Chain.Status = status; return nil }))
	h.ok(h.Store.PutBlob(h.t.Context(), store.RunBlobs(id), []byte("input")))
}

// prune keeps an hour's worth, as seen from some time later.
func (h house) prune(later time.Duration, dryRun bool) Report {
	report, err := h.Prune(h.t.Context(), Policy{OlderThan: time.Hour, Now: time.Now().Add(later), DryRun: dryRun})
	require.NoError(h.t, err)
	return report
}

func (h house) sessions() (names []string) {
	rows, err := h.Store.Sessions(h.t.Context())
	require.NoError(h.t, err)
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
	for name, open := range map[string]func(*testing.T) house{"sqlite": onSQLite, "mongo": onMongo} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h, ctx := open(t), t.Context()
			require.NoError(t, h.Meet(ctx))
			ended := h.session("ended", "", api.StatusCompleted, child("ended.child", store.StageDone))
			h.session("ended.child", "ended", api.StatusFailed)
			asleep := h.session("asleep", "", api.StatusYielded)
			h.session("holding", "", api.StatusCompleted, store.FollowUp{ID: "say_1", Kind: store.FollowUpSpeech, Stage: store.StageStarted})
			h.session("unread", "", api.StatusFailed)
			h.session("payer", "", api.StatusCompleted, child("payer.child", store.StageDone))
			h.session("payer.child", "payer", api.StatusRunning)
			h.session("waiting", "", api.StatusYielded, child("waiting.child", store.StageStarted))
			h.session("waiting.child", "waiting", api.StatusCompleted)
			h.ok(h.Store.Claim(ctx, "half forked", store.ForkOwner+"x", store.Profile{}))
			for _, name := range []string{"unread", "nobody"} {
				h.ok(h.Store.Deliver(ctx, name, []store.InboxMessage{{Key: "wake"}}))
			}
			for _, status := range []api.Status{api.StatusCompleted, api.StatusPending, api.StatusRunning} {
				h.run(string(status), status)
				h.ok(h.Store.UpdateTrajectory(ctx, string(status), func(run *store.Trajectory) error {
					if run.Status = api.StatusRunning; status == api.StatusCompleted {
						run.Status = status
					}
					return nil
				}))
			}
			for _, id := range []string{"running", "never started"} {
				h.ok(h.Store.PutBlob(ctx, store.RunBlobs(staging.UploadID(id)), []byte("rows")))
			}
			orphan, none := h.workspace("orphan"), []string{}

			assert.Equal(t, Report{none, none, none, none, none, ""}, h.prune(0, false), "nothing is old yet")

			want := Report{[]string{"ended", "ended.child"}, []string{"completed"}, []string{"completed"}, none, []string{"orphan"}, ""}
			assert.Equal(t, want, h.prune(2*time.Hour, true))
			assert.DirExists(t, orphan)
			assert.Equal(t, want, h.prune(2*time.Hour, false), "the dry run deleted nothing")
			assert.NoDirExists(t, ended)
			assert.NoDirExists(t, orphan)

			late := h.prune(grace+time.Hour, false)
			assert.Equal(t, []string{"half forked"}, late.Sessions)
			assert.ElementsMatch(t, []string{"nobody", store.RunBlobs(staging.UploadID("never started"))}, late.Leftovers)

			assert.ElementsMatch(t, []string{"asleep", "holding", "unread", "payer", "payer.child", "waiting", "waiting.child"}, h.sessions())
			assert.DirExists(t, asleep)
			h.ok(h.Store.Blob(ctx, store.RunBlobs("pending"), store.BlobHash([]byte("input"))))
		})
	}
}

func TestAnotherStoresWorkspacesAreLeftAlone(t *testing.T) {
	t.Parallel()
	first, second := onSQLite(t), onSQLite(t)
	second.DataDir = first.DataDir
	theirs := first.session("alice", "", api.StatusYielded)
	assert.Contains(t, second.prune(2*time.Hour, false).Note, "no worker has used this store")

	require.NoError(t, second.Meet(t.Context()))
	assert.Empty(t, second.prune(2*time.Hour, false).Workspaces, "it was there first")

	require.NoError(t, first.Meet(t.Context()))
	later := first.session("bob", "", api.StatusYielded)
	assert.Contains(t, second.prune(2*time.Hour, false).Note, "several stores")
	assert.DirExists(t, theirs)
	assert.DirExists(t, later)
}

func TestRemovingASessionTakesItsDescendantsAndTellsItsParent(t *testing.T) {
	t.Parallel()
	h, ctx := onSQLite(t), t.Context()
	h.session("top", "", api.StatusYielded, child("middle", store.StageStarted))
	h.session("middle", "top", api.StatusRunning,
		child("bottom", store.StageDone), child("reused", store.StageDone), store.FollowUp{ID: "chain_1", Kind: store.FollowUpChain})
	bottom := h.session("bottom", "middle", api.StatusCompleted)
	h.session("reused", "", api.StatusCompleted)
	h.run("chain_1", api.StatusCompleted)

	require.NoError(t, h.RemoveSession(ctx, "middle"))
	assert.ElementsMatch(t, []string{"top", "reused"}, h.sessions())
	assert.NoDirExists(t, bottom)
	_, err := h.Store.Run(ctx, store.RunKey{ID: "chain_1"})
	assert.ErrorIs(t, err, store.ErrNotFound)
	followUp, err := h.Store.FollowUp(ctx, "middle")
	require.NoError(t, err)
	require.NotNil(t, followUp.Outcome)
	assert.Equal(t, "it was removed", followUp.Outcome.Error)
	assert.ErrorIs(t, h.RemoveSession(ctx, "middle"), store.ErrNotFound)
}
