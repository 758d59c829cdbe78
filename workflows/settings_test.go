package workflows_test

import (
	"context"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	. "github.com/dormouse/dormouse/internal/testkit/modeltest" //nolint:revive // Scripts read as a conversation.
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/worker"
)

func TestSleeperFollowsItsProfilesModelUnlessItNamedItsOwn(t *testing.T) {
	for named, want := range map[string]string{"": "new", "openai/old": "old"} {
		t.Run(want, func(t *testing.T) {
			r := newRig(t, Script(Code(`await runtime.wait(reason="one")`), Code(`await runtime.wait(reason="two")`)), profile(worker.Agent{Model: "openai/old"}))
			turn := r.start(api.TurnInput{Prompt: "go", Model: named})
			r.asleep(turn, "one")
			r.options[1] = profile(worker.Agent{Model: "openai/new"})
			r.restartWorker()

			r.wake(api.Wake{})
			r.asleep(turn, "two")
			row, err := r.client.Session(r.ctx, r.name)
			require.NoError(t, err)
			assert.Equal(t, "openai/"+want, row.Model)
			assert.Equal(t, want, r.model.Await(t, 2).Model)
		})
	}
}

func TestPromptWithAKeyDoesNotInheritTheLastTurnsSchema(t *testing.T) {
	r := scripted(t, Code("1"), Text("plain"))
	r.ends(r.start(api.TurnInput{Prompt: "go", ResultSchema: numberSchema, MaxSteps: 1}), api.StatusExhausted)
	_, err := r.client.StartOnce(r.ctx, r.name, "key", api.TurnInput{Prompt: "chat", NoNudge: true})
	require.NoError(t, err)
	r.rests(2)
	assert.Len(t, r.model.Requests(), 2)
	assert.NotContains(t, r.model.Requests()[1].Messages[0].Content, "JSON Schema:")
}

func TestFileWhoseTextIsAKeysMarkDoesNotUseTheKey(t *testing.T) {
	r := scripted(t)
	send := func() starter.Receipt {
		receipt, err := r.client.StartOnce(r.ctx, r.name, "key", api.TurnInput{Prompt: "go", NoNudge: true})
		require.NoError(t, err)
		return receipt
	}
	id := send().WakeID
	r.rests(1)
	require.NoError(t, r.client.Remove(r.ctx, r.name))
	for _, mark := range []string{" is taken", " is sent"} {
		_, err := r.store.PutBlob(r.ctx, r.name, []byte(id+mark))
		require.NoError(t, err)
	}
	assert.False(t, send().Repeat)
	r.rests(2)
	assert.Equal(t, []string{"go"}, r.messages())
}

// slowSaver holds each snapshot until it is let go.
type slowSaver struct {
	store.Store
	reached func()
	proceed chan struct{}
}

func (s slowSaver) SaveSnapshot(ctx context.Context, fence store.Fence, snapshot store.Snapshot, blobs [][]byte) error {
	s.reached()
	<-s.proceed
	return s.Store.SaveSnapshot(ctx, fence, snapshot, blobs)
}

func TestYieldedIsShownOnlyOnceTheSnapshotIsStored(t *testing.T) {
	r := scripted(t, Code(`x = 1; await runtime.wait(reason="one")`, "2"))
	saving, proceed := make(chan struct{}), make(chan struct{})
	r.store = slowSaver{r.store, sync.OnceFunc(func() { close(saving) }), proceed}
	r.restartWorker()
	turn := r.prompt()
	<-saving

	row, err := r.client.Session(r.ctx, r.name)
	assert.NoError(t, err)
	assert.Equal(t, api.StatusRunning, row.Status)
	ctx, stop := context.WithCancel(r.ctx)
	defer stop()
	letGo := sync.OnceFunc(func() { close(proceed) })
	_, err = turn.Follow(ctx, func(update starter.Update) {
		if update.Event == nil {
			return
		}
		switch body := update.Event.Body.(type) {
		case store.RequestUsage: // It is the last event ahead of the cell's result.
			letGo()
		case store.ToolResult:
			_, err := r.store.Snapshot(r.ctx, r.name)
			assert.NoError(t, err, "a follower heard of %s first", body.Status)
			stop()
		}
	})
	require.ErrorIs(t, err, context.Canceled)
	r.reaches(r.name, api.StatusYielded)
}
