package workflows_test

import (
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/history/v1"
	sdkworker "go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/dormouse/dormouse/delivery"
	. "github.com/dormouse/dormouse/internal/testkit/modeltest" //nolint:revive // Scripts read as a conversation.
	"github.com/dormouse/dormouse/internal/testkit/testenv"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/worker"
)

// byPrompt answers each session of a family from the script for its first prompt.
func byPrompt(scripts map[string][]Reply) func(Request) Reply {
	return func(request Request) Reply { return Script(scripts[asked(request)]...)(request) }
}

// profile is what the rig's session runs under.
func profile(p worker.Agent) worker.Option { return worker.WithAgent("default", p) }

func (r *rig) followUps(kinds ...store.FollowUpKind) []store.FollowUp {
	r.Helper()
	followUps, err := r.store.FollowUps(r.ctx, store.FollowUpFilter{Session: r.name, Kinds: kinds})
	require.NoError(r, err)
	return followUps
}

// held waits for the session's nth hold.
func (r *rig) held(n int) store.FollowUp {
	r.Helper()
	r.eventually("a hold is filed", func() bool { return len(r.followUps(store.FollowUpSpeech, store.FollowUpCall)) >= n })
	return r.followUps(store.FollowUpSpeech, store.FollowUpCall)[n-1]
}

// rests waits until the model has had n requests, and no turn is open.
func (r *rig) rests(n int) {
	r.Helper()
	r.model.Await(r.T, n)
	turn, err := r.client.Attach(r.ctx, r.name)
	require.NoError(r, err)
	r.completes(turn)
}

// replays checks, and may record, the history of one of the session's follow-ups once it has ended.
func (r *rig) replays(suffix, id string) {
	r.Helper()
	require.NoError(r, temporal.GetWorkflow(r.ctx, id, "").Get(r.ctx, nil))
	events := &history.History{Events: r.historyOf(id, "")}
	options := sdkworker.ReplayWorkflowHistoryOptions{OriginalExecution: workflow.Execution{ID: id}}
	assert.NoError(r, newReplayer(r.T).ReplayWorkflowHistoryWithOptions(testenv.Silent, events, options))
	r.record(suffix, events)
}

func (r *rig) observation(n int) string {
	r.Helper()
	results := bodies[store.ToolResult](r)
	require.GreaterOrEqual(r, len(results), n)
	return results[n-1].Content
}

func (r *rig) lastHeard() string {
	heard := r.heard()
	return heard[len(heard)-1]
}

// receiver is a webhook's other end. It refuses its first few posts.
type receiver struct {
	mu    sync.Mutex
	posts []post
}

type post struct {
	ID   string
	Type string
	Data struct{ Text, By, Reason string }
}

func newReceiver(t *testing.T, refusals int) (*receiver, worker.Option) {
	t.Helper()
	rec := new(receiver)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		rec.mu.Lock()
		defer rec.mu.Unlock()
		got := post{ID: request.Header.Get("webhook-id")}
		assert.NoError(t, json.NewDecoder(request.Body).Decode(&got))
		if rec.posts = append(rec.posts, got); len(rec.posts) <= refusals {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	t.Cleanup(server.Close)
	secret := "whsec_" + base64.StdEncoding.EncodeToString([]byte(rand.Text()))
	return rec, worker.WithWebhook("hook", delivery.Webhook{URL: server.URL, Secret: secret})
}

// posted waits for n posts, and returns each as "type: text".
func (r *rig) posted(rec *receiver, n int) (lines []string) {
	r.Helper()
	r.eventually("the webhook has its posts", func() bool {
		rec.mu.Lock()
		defer rec.mu.Unlock()
		lines = nil
		for _, got := range rec.posts {
			lines = append(lines, got.Type+": "+got.Data.Text)
		}
		return len(lines) >= n
	})
	return lines
}
