package starter_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"iter"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	temporal "go.temporal.io/sdk/client"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/chain/staging"
	"github.com/dormouse/dormouse/internal/job/defaults"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

var hello = api.ChainInput{Chain: &api.Chain{Name: "hello", Tasks: []api.Task{{TemplateName: "hello"}}}}

// unattended returns a client whose store and task queue no worker has, so that work stays as it is left.
func unattended(t *testing.T) (*starter.Client, store.Store) {
	t.Helper()
	s := newStore(t)
	return starter.New(temporalClient, s, starter.Options{TaskQueue: "unattended"}), s
}

func put(t *testing.T, s store.Store, run store.Run) {
	t.Helper()
	_, err := s.UpdateRun(t.Context(), run.RunKey, func(stored *store.Run) error { *stored = run; return nil })
	require.NoError(t, err)
}

func numbered(count int, failure error) iter.Seq2[starter.Row, error] {
	return func(yield func(starter.Row, error) bool) {
		for n := 1; n <= count; n++ {
			if !yield(starter.Row{Vars: api.Vars{"n": fmt.Sprint(n)}}, nil) {
				return
			}
		}
		if failure != nil {
			yield(starter.Row{}, failure)
		}
	}
}

func TestCancelRunEndsWhatNoWorkflowHas(t *testing.T) {
	client, s := unattended(t)
	for _, test := range []struct {
		name, owner, claim string
		status, want       api.Status
	}{
		{"pending", "", "", api.StatusPending, api.StatusCancelled},
		{"claimed", "", "claim", api.StatusRunning, api.StatusCancelled},
		{"terminated", "gone", "claim", api.StatusRunning, api.StatusCancelled},
		{"completed", "gone", "", api.StatusCompleted, api.StatusCompleted},
	} {
		t.Run(test.name, func(t *testing.T) {
			key := store.RunKey{ID: t.Name()}
			put(t, s, store.Run{RunKey: key, Chain: api.Chain{Status: test.status}, Owner: test.owner, Claim: test.claim})
			status, err := client.CancelRun(t.Context(), key.ID)
			require.NoError(t, err)
			assert.Equal(t, test.want, status)
			run, err := s.Run(t.Context(), key)
			require.NoError(t, err)
			assert.Equal(t, test.want, run.Chain.Status)
			assert.Empty(t, run.Claim)
		})
	}
	_, err := client.CancelRun(t.Context(), "absent")
	assert.ErrorIs(t, err, store.ErrNotFound)
}

// lagging is a context whose timer fires well after its deadline, as on a busy machine.
type lagging struct {
	context.Context //nolint:containedctx // It is one.
}

func (l lagging) Deadline() (time.Time, bool) {
	deadline, ok := l.Context.Deadline()
	return deadline.Add(-time.Second), ok
}

func TestAWaitThatRunsOutOfTimeGivesItsContextsError(t *testing.T) {
	client, _ := unattended(t)
	run, err := client.StartChain(t.Context(), t.Name(), hello)
	require.NoError(t, err)
	ctx, stop := context.WithTimeout(t.Context(), time.Second+50*time.Millisecond)
	defer stop()

	_, err = run.Result(lagging{ctx})
	require.ErrorIs(t, err, context.DeadlineExceeded)
	assert.Error(t, ctx.Err())
}

func TestAnIDThatIsTakenIsRefused(t *testing.T) {
	client, _ := unattended(t)
	ctx, id := t.Context(), t.Name()

	require.NoError(t, client.Submit(ctx, id, hello))
	assert.ErrorIs(t, client.Submit(ctx, id, hello), starter.ErrBusy)
	_, err := client.StartChain(ctx, id, hello)
	assert.ErrorIs(t, err, starter.ErrBusy)
	_, err = client.StartBatch(ctx, id, api.BatchInput{ChainInput: hello}, numbered(1, nil))
	assert.ErrorIs(t, err, starter.ErrInvalid)
	_, err = client.StartChain(ctx, "s", hello)
	assert.ErrorContains(t, err, "an agent's session")

	_, err = client.CancelRun(ctx, id)
	require.NoError(t, err)
	assert.NoError(t, client.Submit(ctx, id, hello))
}

func TestABatchAltersNoRowUntilAWorkerAcceptsIt(t *testing.T) {
	client, s := unattended(t)
	ctx, id, in := t.Context(), t.Name(), api.BatchInput{ChainInput: hello}
	const rows = 1201
	put(t, s, store.Run{RunKey: store.RunKey{ID: id, Row: 1}, Vars: api.Vars{"n": "theirs"}, Chain: api.Chain{Status: api.StatusRunning}, Owner: "lane"})
	before := must(s.Rows(ctx, id, 0, rows))

	broken := errors.New("the file ends in the middle")
	_, err := client.StartBatch(ctx, id, in, numbered(rows, broken))
	require.ErrorIs(t, err, broken)
	batch, err := client.StartBatch(ctx, id, in, numbered(rows, nil))
	require.NoError(t, err)
	assert.Equal(t, before, must(s.Rows(ctx, id, 0, rows)))

	assert.Equal(t, batch.RunID(), must(client.StartBatch(ctx, id, in, numbered(rows, nil))).RunID())
	_, err = client.StartBatch(ctx, id, in, numbered(rows+1, nil))
	assert.ErrorIs(t, err, starter.ErrBusy)
	require.NoError(t, client.RemoveRun(ctx, id))
	assert.Zero(t, must(client.Tally(ctx, id)))
	assert.ErrorIs(t, s.DeleteRun(ctx, staging.UploadID(id)), store.ErrNotFound, "its upload is gone too")
}

func TestResultsAreDiscardedOnlyIfFreshSaysSo(t *testing.T) {
	client, s := unattended(t)
	done, ledger := api.Task{TemplateName: "hello", Status: api.StatusCompleted, Result: "hi"}, []store.TaskLedger{{}}
	called := []store.TaskLedger{{Replies: []store.Reply{{Calls: []store.ToolUse{{}}}}}}
	for _, test := range []struct {
		name, chain string
		task        api.Task
		ledger      []store.TaskLedger
		run, submit error
	}{
		{"the same chain", "hello", done, ledger, nil, starter.ErrWouldDiscard},
		{"another chain", "other", done, ledger, starter.ErrWouldDiscard, starter.ErrWouldDiscard},
		{"another program", "hello", done, nil, starter.ErrWouldDiscard, starter.ErrWouldDiscard},
		{"only tool calls", "hello", api.Task{}, called, nil, starter.ErrWouldDiscard},
		{"no result", "other", api.Task{}, ledger, nil, nil},
	} {
		t.Run(test.name, func(t *testing.T) {
			ended := func(id string) string {
				chain := api.Chain{Name: test.chain, Status: api.StatusFailed, Tasks: []api.Task{test.task}}
				put(t, s, store.Run{RunKey: store.RunKey{ID: t.Name() + id}, Chain: chain, Ledger: test.ledger})
				return t.Name() + id
			}
			ctx, fresh := t.Context(), api.ChainInput{Chain: hello.Chain, Fresh: true}
			_, err := client.StartChain(ctx, ended("run"), hello)
			assert.ErrorIs(t, err, test.run)
			assert.ErrorIs(t, client.Submit(ctx, ended("submit"), hello), test.submit)
			_, err = client.StartChain(ctx, ended("fresh run"), fresh)
			assert.NoError(t, err)
			assert.NoError(t, client.Submit(ctx, ended("fresh submit"), fresh))
		})
	}
}

func TestARunThatHasEndedIsStartedAgainThoughItsWorkflowHasYetToClose(t *testing.T) {
	client, s := unattended(t)
	for name, in := range map[string]api.ChainInput{"other work": hello, "a resume": {Resume: true}} {
		ctx, id := t.Context(), rand.Text()
		options := temporal.StartWorkflowOptions{ID: id, TaskQueue: "unattended", WorkflowRunTimeout: time.Second}
		closing := must(temporalClient.ExecuteWorkflow(ctx, options, api.WorkflowChain, hello))
		put(t, s, store.Run{RunKey: store.RunKey{ID: id}, Owner: closing.GetRunID(), Chain: api.Chain{Name: "hello", Status: api.StatusFailed}})

		run, err := client.StartChain(ctx, id, in)
		require.NoError(t, err, name)
		assert.NotEqual(t, closing.GetRunID(), run.RunID(), name)
	}
}

func TestAnIDBeyondASCIIIsRefusedWithWhatToDoByAPlainClient(t *testing.T) {
	plain := must(temporal.Dial(temporal.Options{HostPort: engine.Address, Logger: testenv.Silent}))
	defer plain.Close()
	_, err := starter.New(plain, newStore(t), starter.Options{}).StartChain(t.Context(), "résumé", hello)
	assert.ErrorIs(t, err, starter.ErrInvalid)
	assert.ErrorContains(t, err, "starter.DialOption")
}

func TestReActOnceGivesAStoredResultOnlyForItsOwnInput(t *testing.T) {
	client, s := unattended(t)
	_, err := s.UpdateTrajectory(t.Context(), "once", func(run *store.Trajectory) error {
		run.Status, run.Result.FinalAnswer = api.StatusCompleted, "4"
		run.Input = store.Question{Query: "2+2?", Model: "a/b", KB: defaults.KB, MaxSteps: defaults.ReActSteps, MaxNewTokens: defaults.MaxNewTokens}
		return nil
	})
	require.NoError(t, err)
	result, err := client.ReActOnce(t.Context(), "once", api.ReActInput{Query: "2+2?"})
	require.NoError(t, err)
	assert.Equal(t, "4", result.FinalAnswer)

	put(t, s, store.Run{RunKey: store.RunKey{ID: "once"}}) // Now a start is refused, and so shows.
	for _, in := range []api.ReActInput{{Query: "3+3?"}, {Query: "2+2?", Model: "a/c"}, {Query: "2+2?", SystemPrompt: "Lie."}} {
		_, err := client.ReActOnce(t.Context(), "once", in)
		assert.ErrorIs(t, err, starter.ErrInvalid, in)
	}
}
