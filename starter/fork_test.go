package starter_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/store/sqlite"
)

// original writes the session "s", as a worker would.
type original struct {
	store.Store
	t     *testing.T
	fence store.Fence
}

func newOriginal(t *testing.T) *original {
	t.Helper()
	db, err := sqlite.Open(t.Context(), filepath.Join(t.TempDir(), "store.db"))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, db.Close()) })
	_, err = db.Claim(t.Context(), "s", "run", store.Profile{Model: "a/b", System: "Be brief.", Sandboxed: true, Agent: "clerk", Parent: "boss"})
	require.NoError(t, err)
	return &original{db, t, store.Fence{Session: "s", Run: "run"}}
}

func (o *original) add(bodies ...store.Body) {
	commit := store.Commit{Fence: o.fence}
	for _, body := range bodies {
		commit.Events = append(commit.Events, store.Event{ID: rand.Text(), At: time.Now(), Body: body})
	}
	_, err := o.Append(o.t.Context(), commit)
	require.NoError(o.t, err)
	o.fence.Head += int64(len(bodies))
}

func (o *original) respond(step, calls int) {
	o.add(store.ModelResponse{Step: step, ToolCalls: make([]store.ToolCall, calls)},
		store.RequestUsage{Step: step, ResponseEventID: "r", Usage: &api.Tokens{InputTokens: 10}})
}

func (o *original) runCell() { o.add(store.ToolResult{Kernel: "host-1"}) }

// save keeps a snapshot of the last event, whose one blob is the text.
func (o *original) save(text string) {
	snapshot := store.Snapshot{
		Variables:   store.Variables{Seq: o.fence.Head, Blobs: []string{store.BlobHash([]byte(text))}},
		Workspace:   store.Workspace{Seq: o.fence.Head},
		KeepEarlier: true,
	}
	require.NoError(o.t, o.SaveSnapshot(o.t.Context(), o.fence, snapshot, [][]byte{[]byte(text)}))
}

func (o *original) settle() {
	_, err := o.Append(o.t.Context(), store.Commit{Fence: o.fence, State: &api.State{Status: api.StatusCompleted}})
	require.NoError(o.t, err)
}

// twoTurns leaves the second turn running, in a cell.
func twoTurns(t *testing.T) *original {
	t.Helper()
	o := newOriginal(t)
	o.add(store.UserMessage{Text: "go"}) // 1
	o.respond(1, 1)
	o.runCell() // 4, with no snapshot
	o.respond(2, 2)
	o.runCell()
	o.save("half")
	o.runCell() // 8
	o.save("two")
	o.respond(3, 1)
	o.runCell()                             // 11, with no snapshot
	o.respond(4, 0)                         // 12 and 13
	o.add(store.UserMessage{Text: "again"}) // 14
	o.respond(1, 1)
	o.runCell() // 17
	o.save("again")
	o.respond(2, 1) // 18 and 19
	return o
}

// variablesOf returns the one blob of the session's snapshot, or "" if it has none.
func variablesOf(t *testing.T, db store.Store, session string) string {
	t.Helper()
	snapshot, err := db.Snapshot(t.Context(), session)
	if errors.Is(err, store.ErrNotFound) {
		return ""
	}
	require.NoError(t, err)
	data, err := db.Blob(t.Context(), session, snapshot.Variables.Blobs[0])
	require.NoError(t, err)
	return string(data)
}

func TestAForkPartsAtTheEndOfAStep(t *testing.T) {
	t.Parallel()
	o := twoTurns(t)
	c := starter.New(nil, o, starter.Options{})
	for name, test := range map[string]struct {
		options   starter.ForkOptions
		seq       int64
		variables string
		stale     bool
		status    api.Status
	}{
		"before the step under way": {starter.ForkOptions{}, 17, "again", false, api.StatusCancelled},
		"the latest of that number": {starter.ForkOptions{Step: 1}, 17, "again", false, api.StatusCancelled},
		"between a step's cells":    {starter.ForkOptions{At: 7}, 8, "two", false, api.StatusCancelled},
		"an older snapshot":         {starter.ForkOptions{Step: 3, Nearest: true}, 11, "two", true, api.StatusCancelled},
		"no snapshot":               {starter.ForkOptions{At: 2, Nearest: true}, 4, "", true, api.StatusCancelled},
		"a step with no cell":       {starter.ForkOptions{Step: 4, Nearest: true}, 13, "two", true, api.StatusCompleted},
		"before any cell":           {starter.ForkOptions{At: 1}, 1, "", false, api.StatusCancelled},
	} {
		t.Run(name, func(t *testing.T) {
			fork, err := c.Fork(t.Context(), "s", name, test.options)
			require.NoError(t, err)
			assert.Equal(t, test.seq, fork.Seq)
			assert.Equal(t, test.stale, fork.Stale)
			assert.Equal(t, test.variables, variablesOf(t, o, name))

			row, err := c.Session(t.Context(), name)
			require.NoError(t, err)
			assert.Equal(t, test.status, row.Status)
			last, err := o.Events(t.Context(), name, test.seq, 2)
			require.NoError(t, err)
			require.Len(t, last, 1)
			assert.Equal(t, test.stale, len(last[0].Body.(store.Notice).Notes) == 2, "the model is told")
		})
	}
}

func TestAForkThatIsRefusedMakesNothing(t *testing.T) {
	t.Parallel()
	o := twoTurns(t)
	c := starter.New(nil, o, starter.Options{})
	for want, options := range map[string]starter.ForkOptions{
		"no snapshot of step 3, only of these steps: 2 (--at 8), 1 (--at 17):": {Step: 3},
		"step 2 of \"s\" has a cell with no result yet":                        {Step: 2},
		"has no step 9":    {Step: 9},
		"has no event 20":  {At: 20},
		"give one of them": {Step: 1, At: 1},
	} {
		_, err := c.Fork(t.Context(), "s", "new", options)
		assert.ErrorIs(t, err, starter.ErrInvalid)
		assert.ErrorContains(t, err, want)
	}
	_, err := c.Fork(t.Context(), "s", "s", starter.ForkOptions{})
	assert.ErrorContains(t, err, `there is a session "s" already`)
	_, err = c.Fork(t.Context(), "nobody", "new", starter.ForkOptions{})
	assert.ErrorIs(t, err, store.ErrNotFound)

	rows, err := c.Sessions(t.Context())
	require.NoError(t, err)
	assert.Len(t, rows, 1)
}

func TestAForkHasItsSourcesProfileAndBudgetButNotItsSpendOrMail(t *testing.T) {
	t.Parallel()
	o, ctx := twoTurns(t), t.Context()
	daily := api.Budget{Tokens: 100, Per: api.Duration(24 * time.Hour)}
	_, err := o.UpdateSettings(ctx, "s", func(settings *store.Settings) error {
		*settings = store.Settings{Budget: daily, Given: true, Base: api.Usage{USD: 3}, Checkpoint: 19}
		return nil
	})
	require.NoError(t, err)
	_, err = o.Deliver(ctx, "s", []store.InboxMessage{{Key: "k"}})
	require.NoError(t, err)
	require.NoError(t, o.FileFollowUps(ctx, "s", []store.FollowUp{{ID: "e", Kind: store.FollowUpSpeech, Stage: store.StageFiled}}))

	_, err = starter.New(nil, o, starter.Options{}).Fork(ctx, "s", "new", starter.ForkOptions{})
	require.NoError(t, err)

	row, err := o.Session(ctx, "new")
	require.NoError(t, err)
	assert.Equal(t, store.Profile{Model: "a/b", System: "Be brief.", Sandboxed: true, Agent: "clerk"}, row.Profile)
	assert.Equal(t, store.Settings{Budget: daily, Given: true, Since: row.Settings.Since}, row.Settings)
	assert.Zero(t, row.Usage)
	assert.Empty(t, must(o.Inbox(ctx, "new")))
	assert.Empty(t, must(o.FollowUps(ctx, store.FollowUpFilter{Session: "new"})))
}

// meddled is a store in which something happens before each commit and each read of a blob.
type meddled struct {
	store.Store
	append, blob func()
}

func (m meddled) Append(ctx context.Context, commit store.Commit) ([]store.Event, error) {
	if m.append != nil {
		m.append()
	}
	return m.Store.Append(ctx, commit)
}

func (m meddled) Blob(ctx context.Context, session, hash string) ([]byte, error) {
	if m.blob != nil {
		m.blob()
	}
	return m.Store.Blob(ctx, session, hash)
}

func TestAForkThatWasKilledIsMarkedAndCanBeMadeAgain(t *testing.T) {
	t.Parallel()
	o, ctx := newOriginal(t), t.Context()
	for range 4 { // Two pages.
		o.add(store.UserMessage{}, store.Notice{}, store.Notice{}, store.Notice{}, store.Notice{}, store.Notice{})
		for step := range 4 {
			o.respond(step+1, 1)
			o.runCell()
		}
	}
	o.save("last")
	o.settle()
	c := starter.New(nil, o, starter.Options{})

	for commits := range 4 {
		name, left := fmt.Sprint("after ", commits), commits
		dying := starter.New(nil, meddled{Store: o, append: func() {
			if left--; left < 0 {
				panic("killed")
			}
		}}, starter.Options{})
		require.PanicsWithValue(t, "killed", func() { _, _ = dying.Fork(ctx, "s", name, starter.ForkOptions{}) })
		assert.True(t, must(o.Session(ctx, name)).HalfForked(), name)
		_, err := c.Fork(ctx, name, "further", starter.ForkOptions{})
		require.ErrorContains(t, err, "not whole")

		_, err = c.Fork(ctx, "s", name, starter.ForkOptions{})
		require.NoError(t, err)
		row := must(o.Session(ctx, name))
		assert.False(t, row.HalfForked())
		assert.Equal(t, o.fence.Head+1, row.Head)
		assert.Equal(t, "last", variablesOf(t, o, name))
	}
}

func TestOfForksToOneNameAtOnceOneWins(t *testing.T) {
	t.Parallel()
	o := twoTurns(t)
	c := starter.New(nil, o, starter.Options{})
	for round := range 20 {
		name, failures := fmt.Sprint("fork ", round), make([]error, 4)
		var forks sync.WaitGroup
		for i := range failures {
			forks.Go(func() { _, failures[i] = c.Fork(t.Context(), "s", name, starter.ForkOptions{}) })
		}
		forks.Wait()
		refused := slices.DeleteFunc(failures, func(err error) bool { return err == nil })
		require.Len(t, refused, 3)
		for _, err := range refused {
			require.ErrorIs(t, err, starter.ErrInvalid)
		}
		assert.False(t, must(o.Session(t.Context(), name)).HalfForked())
		assert.Equal(t, "again", variablesOf(t, o, name))
	}
}

func TestAForkOutlastsItsSourceReplacingTheSnapshot(t *testing.T) {
	t.Parallel()
	o := newOriginal(t)
	o.respond(1, 1)
	o.runCell()
	o.save("before the check")

	checks := meddled{Store: o, blob: func() { o.save("after the check") }}
	_, err := starter.New(nil, checks, starter.Options{}).Fork(t.Context(), "s", "new", starter.ForkOptions{})
	require.NoError(t, err)
	assert.Equal(t, "after the check", variablesOf(t, o, "new"))
}

func TestAForkOfASourceThatIsRemovedMeanwhileLeavesNothing(t *testing.T) {
	t.Parallel()
	o := twoTurns(t)
	removes := meddled{Store: o, blob: func() { require.NoError(t, o.DeleteSession(t.Context(), "s")) }}
	_, err := starter.New(nil, removes, starter.Options{}).Fork(t.Context(), "s", "new", starter.ForkOptions{})
	require.ErrorIs(t, err, store.ErrNotFound)
	assert.Empty(t, must(o.Sessions(t.Context())))
}

func TestAForkOfABusySourceTakesItsLatestSavedStep(t *testing.T) {
	t.Parallel()
	o := twoTurns(t)
	o.runCell() // Its snapshot is skipped.
	fork, err := starter.New(nil, o, starter.Options{}).Fork(t.Context(), "s", "new", starter.ForkOptions{})
	require.NoError(t, err)
	assert.Equal(t, starter.Fork{Session: "new", Source: "s", Step: 1, Seq: 17, LeftOut: 3}, fork)
}
