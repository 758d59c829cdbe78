package starter_test

import (
	"crypto/rand"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/client"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/store/sqlite"
)

// family is a session with one of each follow-up. Its child has ended, and left a child of its own open. No
// worker polls their queue, so the workflows stay as the client leaves them.
type family struct {
	*starter.Client
	session, hold, call, chain, grandchild, outbox string
}

func newFamily(t *testing.T) family {
	t.Helper()
	t.Parallel()
	db, err := sqlite.Open(t.Context(), filepath.Join(t.TempDir(), "store.db"))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, db.Close()) })
	s := rand.Text()
	f := family{starter.New(temporalClient, db, starter.Options{}), s, "say_" + s, "call_" + s, s + "/chain", s + "/1/1", "outbox/slack/" + s}
	for session, followUps := range map[string][]store.FollowUp{
		s: {
			{ID: f.hold, Kind: store.FollowUpSpeech, Stage: store.StageStarted},
			{ID: f.call, Kind: store.FollowUpCall, Stage: store.StageStarted, Call: &store.HeldCall{Name: "a.b", Arguments: []byte("{}")}},
			{ID: "say_old", Kind: store.FollowUpSpeech, Stage: store.StageDone, Verdict: &store.Verdict{Expired: true}},
			{ID: f.chain, Kind: store.FollowUpChain, Stage: store.StageStarted},
			{ID: s + "/1", Kind: store.FollowUpAgent, Stage: store.StageDone, Outcome: &store.Outcome{Status: "exhausted"}},
			{ID: "msg", Kind: store.FollowUpDelivery, Stage: store.StageStarted, Delivery: &store.Delivery{Webhook: "slack"}},
		},
		s + "/1": {{ID: f.grandchild, Kind: store.FollowUpAgent, Stage: store.StageStarted}},
	} {
		_, err := db.Claim(t.Context(), session, "run", store.Profile{})
		require.NoError(t, err)
		require.NoError(t, db.FileFollowUps(t.Context(), session, followUps))
	}
	for _, id := range []string{f.hold, f.chain, f.grandchild, f.outbox} {
		_, err := temporalClient.ExecuteWorkflow(t.Context(), client.StartWorkflowOptions{ID: id, TaskQueue: s}, "Any")
		require.NoError(t, err)
	}
	return f
}

func TestCancelAndRemoveReachEveryDescendant(t *testing.T) {
	f := newFamily(t)
	cancelled, err := f.CancelChildren(t.Context(), f.session)
	require.NoError(t, err)
	assert.Equal(t, []string{f.chain, f.grandchild}, cancelled)
	schedule, err := f.AddSchedule(t.Context(), starter.Schedule{Session: f.session, Cron: "0 0 1 1 *"})
	require.NoError(t, err)

	require.NoError(t, f.Remove(t.Context(), f.session))
	for id, wasCancelled := range map[string]bool{f.hold: false, f.outbox: false, f.chain: true, f.grandchild: true} {
		description, err := temporalClient.DescribeWorkflowExecution(t.Context(), id, "")
		require.NoError(t, err)
		assert.Equal(t, enums.WORKFLOW_EXECUTION_STATUS_TERMINATED, description.GetWorkflowExecutionInfo().GetStatus(), id)
		assert.Equal(t, wasCancelled, description.GetWorkflowExtendedInfo().GetCancelRequested(), id)
	}
	require.ErrorIs(t, f.RemoveSchedule(t.Context(), schedule.ID), starter.ErrNoSchedule)
}

func TestAVerdictThatCannotStandIsRefusedWithNoWorker(t *testing.T) {
	f := newFamily(t)
	for verdict, want := range map[api.Verdict]error{
		{ID: "nothing"}:            store.ErrNotFound,
		{ID: f.chain}:              store.ErrNotFound,
		{ID: "say_old"}:            starter.ErrDecided,
		{ID: f.hold, Text: " "}:    starter.ErrInvalid,
		{ID: f.call, Text: "[1]"}:  starter.ErrInvalid,
		{ID: f.call, Text: "null"}: starter.ErrInvalid,
	} {
		_, err := f.Approve(t.Context(), verdict)
		require.ErrorIs(t, err, want, verdict)
	}
	_, err := f.Reject(t.Context(), api.Verdict{ID: f.hold, Text: "an edit"})
	require.ErrorIs(t, err, starter.ErrInvalid)
}
