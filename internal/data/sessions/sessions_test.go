package sessions

import (
	"encoding/json"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/store/sqlite"
)

// newClient has a store and no Temporal. What needs an engine is tested in e2e.
func newClient(t *testing.T) Client {
	t.Helper()
	s, err := sqlite.Open(t.Context(), filepath.Join(t.TempDir(), "store.db"))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	add := func(name, agent string, status api.Status, followUps ...store.FollowUp) {
		_, err := s.Claim(t.Context(), name, "run", store.Profile{Agent: agent})
		require.NoError(t, err)
		_, err = s.Append(t.Context(), store.Commit{Fence: store.Fence{Session: name, Run: "run"}, State: &api.State{Status: status}, FollowUps: followUps})
		require.NoError(t, err)
	}
	add("alice", "support", api.StatusFailed,
		store.FollowUp{ID: "say_k3", Session: "alice", Kind: store.FollowUpSpeech},
		store.FollowUp{ID: "say_k31", Session: "alice", Kind: store.FollowUpSpeech},
		store.FollowUp{ID: "call_p7", Session: "alice", Kind: store.FollowUpCall},
		store.FollowUp{ID: "child", Session: "alice", Kind: store.FollowUpAgent})
	add("bob", "support", api.StatusCompleted)
	add("carol", "", api.StatusFailed)
	return New(nil, s, "")
}

func TestListPicksByStatusAndAgentAndCountsAll(t *testing.T) {
	picked, total, err := newClient(t).List(t.Context(), Filter{Statuses: []api.Status{api.StatusFailed, api.StatusCut}, Agent: "support"})
	require.NoError(t, err)
	require.Len(t, picked, 1)
	assert.Equal(t, "alice", picked[0].Name)
	assert.Equal(t, 3, total)
}

func TestATranscriptSortsItsFollowUpsAndHasNoNullLists(t *testing.T) {
	transcript, err := newClient(t).Transcript(t.Context(), "alice")
	require.NoError(t, err)
	assert.Len(t, transcript.Holds, 3)
	assert.Len(t, transcript.Children, 1)
	document, err := json.Marshal(transcript)
	require.NoError(t, err)
	assert.Contains(t, string(document), `"events":[]`)
	assert.Contains(t, string(document), `"deliveries":[]`)
}

func TestAHoldIsFoundByItsIDOrByAStartThatOnlyItHas(t *testing.T) {
	c := newClient(t)
	for prefix, want := range map[string]string{"say_k3": "say_k3", "call": "call_p7", "say": "", "child": "", "": ""} {
		hold, err := c.FindHold(t.Context(), prefix)
		assert.Equal(t, want, hold.ID, prefix)
		if want == "" {
			assert.ErrorIs(t, err, starter.ErrInvalid, prefix)
		}
	}
}

func TestCancelTellsASessionWithNoTurnFromNoSession(t *testing.T) {
	c := newClient(t)
	done, err := c.Cancel(t.Context(), "bob")
	require.NoError(t, err)
	assert.Equal(t, Cancellation{"bob", api.StatusCompleted, []string{}, []string{}}, done)
	_, err = c.Cancel(t.Context(), "nobody")
	assert.ErrorIs(t, err, store.ErrNotFound)
}

func TestATurnStartsAtTheMessagesThatItsFirstStepRead(t *testing.T) {
	message, reply := store.UserMessage{}, store.ModelResponse{}
	var events []store.Event
	for i, body := range []store.Body{
		message, store.RequestUsage{Step: 1}, reply, // an earlier turn
		message, message, store.RequestUsage{Step: 1}, reply,
		message, store.RequestUsage{Step: 2}, reply, // a wake
	} {
		events = append(events, store.Event{Seq: int64(i + 1), Body: body})
	}
	assert.EqualValues(t, 3, beforeTurn(events, 2))
	assert.Zero(t, beforeTurn(events[5:], 2))
}
