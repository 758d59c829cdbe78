package webhook_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/delivery"
	"github.com/dormouse/dormouse/internal/agent/webhook"
	"github.com/dormouse/dormouse/store"
)

const secret = "whsec_MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY="

type received struct {
	header http.Header
	body   []byte
}

// receiver returns a webhook whose URL and header hold "s3cret", and the requests that reach it.
func receiver(t *testing.T, format delivery.Format, answer http.HandlerFunc) (delivery.Webhook, chan received) {
	requests := make(chan received, 8)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		requests <- received{r.Header, body}
		if answer != nil {
			answer(w, r)
		}
	}))
	t.Cleanup(server.Close)
	hook := delivery.Webhook{URL: server.URL + "/s3cret", Format: format, Headers: map[string]string{"Authorization": "s3cret"}}
	if format != delivery.FormatSlack {
		hook.Secret = secret
	}
	return hook, requests
}

func followUp(d store.Delivery) store.FollowUp {
	return store.FollowUp{ID: "msg_1", Session: "alice", CreatedAt: time.Date(2026, 3, 1, 9, 30, 0, 0, time.UTC), Delivery: &d}
}

func TestEveryAttemptIsSignedWithTheSameIDAndBody(t *testing.T) {
	hook, requests := receiver(t, "", nil)
	hook.Headers["Webhook-Id"] = "mine"
	verifier, err := standardwebhooks.NewWebhook(secret)
	require.NoError(t, err)
	var bodies []string
	for attempt := range 2 {
		require.NoError(t, webhook.Post(t.Context(), hook, followUp(store.Delivery{
			Event: delivery.EventSpeech, About: "say_1", Agent: "support", Text: "1 < 2, é", By: "bob", Attempts: attempt,
		})))
		got := <-requests
		require.NoError(t, verifier.Verify(got.body, got.header))
		assert.Equal(t, "msg_1", got.header.Get("Webhook-Id"))
		assert.Equal(t, "s3cret", got.header.Get("Authorization"))
		bodies = append(bodies, string(got.body))
	}
	assert.Equal(t, bodies[0], bodies[1])
	assert.JSONEq(t, `{"type": "speech", "timestamp": "2026-03-01T09:30:00Z",
		"data": {"id": "say_1", "session": "alice", "agent": "support", "text": "1 < 2, é", "by": "bob"}}`, bodies[0])
}

func TestSlackGetsTextAndNothingElse(t *testing.T) {
	hook, requests := receiver(t, delivery.FormatSlack, nil)
	post := func(d store.Delivery) string {
		require.NoError(t, webhook.Post(t.Context(), hook, followUp(d)))
		var message map[string]any
		require.NoError(t, json.Unmarshal((<-requests).body, &message))
		for _, key := range []string{"mrkdwn", "link_names", "unfurl_links", "unfurl_media"} {
			assert.Equal(t, false, message[key], key)
		}
		return fmt.Sprint(message["text"])
	}
	assert.Equal(t, "alice: &lt;!channel&gt; &amp;amp;", post(store.Delivery{Event: delivery.EventSpeech, Text: "<!channel> &amp;"}))
	assert.Equal(t, "alice failed: no key", post(store.Delivery{Event: delivery.EventFailed, Reason: "no key"}))
	for padding := range 7 { // The cut falls on each byte of a letter and an entity.
		text := post(store.Delivery{Event: delivery.EventHeld, About: "say_1", Text: strings.Repeat(".", padding) + strings.Repeat("é&", 10_000)})
		assert.Less(t, len(text), 40_000)
		assert.Contains(t, text, "dormouse approve say_1")
		assert.Regexp(t, `(é|&amp;)\n\[cut short`, text[len(text)-100:])
	}
}

func TestFailureSaysWhetherToRetryAndHoldsNoSecret(t *testing.T) {
	answers := func(status int, body string, header ...string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			if header != nil {
				w.Header().Set(header[0], header[1])
			}
			w.WriteHeader(status)
			fmt.Fprint(w, body)
		}
	}
	for name, tt := range map[string]struct {
		format  delivery.Format
		answer  http.HandlerFunc
		timeout time.Duration
		want    webhook.Error
	}{
		"server error":  {answer: answers(500, "s3cret"), want: webhook.Error{Message: "500"}},
		"not found":     {answer: answers(404, "no_service"), want: webhook.Error{Message: "404"}},
		"gone":          {answer: answers(410, ""), want: webhook.Error{Message: "410", Final: true}},
		"rate limit":    {answer: answers(429, "", "Retry-After", "30"), want: webhook.Error{Message: "429", RetryAfter: 30 * time.Second}},
		"distant date":  {answer: answers(503, "", "Retry-After", "Fri, 01 Jan 2100 00:00:00 GMT"), want: webhook.Error{Message: "503", RetryAfter: time.Hour}},
		"redirect":      {answer: answers(307, "", "Location", "/s3cret/new"), want: webhook.Error{Message: "final URL"}},
		"Slack refuses": {format: delivery.FormatSlack, answer: answers(404, "no_service"), want: webhook.Error{Message: "no_service", Final: true}},
		"Slack's proxy": {format: delivery.FormatSlack, answer: answers(403, "s3cret"), want: webhook.Error{Message: "403"}},
		"hang-up":       {answer: func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, want: webhook.Error{Message: "without an HTTP answer"}},
		"silence": {
			answer: func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }, timeout: 20 * time.Millisecond,
			want: webhook.Error{Message: "within 20ms"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			hook, requests := receiver(t, tt.format, tt.answer)
			hook.Timeout = tt.timeout
			var got *webhook.Error
			require.ErrorAs(t, webhook.Post(t.Context(), hook, followUp(store.Delivery{Event: delivery.EventSpeech})), &got)
			assert.Contains(t, got.Message, tt.want.Message)
			assert.NotRegexp(t, `s3cret|127\.0\.0\.1`, got.Message)
			assert.Equal(t, tt.want.Final, got.Final)
			assert.Equal(t, tt.want.RetryAfter, got.RetryAfter)
			assert.LessOrEqual(t, len(requests), 1)
		})
	}
}

func TestWebhookThatCannotSignSendsNothingAndMayBeRetried(t *testing.T) {
	for _, unready := range []string{"", "set HOOK_SECRET"} {
		hook, requests := receiver(t, "", nil)
		hook.Secret, hook.Unready = "", unready
		assert.Equal(t, unready != "", hook.Validate() == nil)
		var got *webhook.Error
		require.ErrorAs(t, webhook.Post(t.Context(), hook, followUp(store.Delivery{})), &got)
		assert.Contains(t, got.Message, "nothing was sent: "+unready)
		assert.False(t, got.Final)
		assert.Empty(t, requests)
	}
}

func TestBadWebhookIsRefusedByKey(t *testing.T) {
	const url = "https://example.com/s3cret"
	for want, hook := range map[string]delivery.Webhook{
		"^url":                       {URL: "example.com/s3cret", Secret: secret},
		"^secret: .*signed.*openssl": {URL: url},
		"^secret: .*base64.*openssl": {URL: url, Secret: "s3cret!"},
		"^secret: Slack":             {URL: url, Secret: secret, Format: delivery.FormatSlack},
		"^format":                    {URL: url, Format: "teams"},
		"^events":                    {URL: url, Secret: secret, Events: []string{"said"}},
		"^headers":                   {URL: url, Secret: secret, Headers: map[string]string{"Key": "s3cret\n"}},
	} {
		err := hook.Validate()
		require.Error(t, err, want)
		assert.Regexp(t, want, err.Error())
		assert.NotContains(t, err.Error(), "s3cret")
	}
}

func TestWebhookWantsItsEventsFromItsAgents(t *testing.T) {
	assert.True(t, webhook.Wants(delivery.Webhook{}, delivery.EventFailed, "any"))
	picky := delivery.Webhook{Events: []string{delivery.EventHeld}, Agents: []string{"support", "default"}}
	assert.True(t, webhook.Wants(picky, delivery.EventHeld, "support"))
	assert.True(t, webhook.Wants(picky, delivery.EventHeld, ""))
	assert.False(t, webhook.Wants(picky, delivery.EventHeld, "watcher"))
	assert.False(t, webhook.Wants(picky, delivery.EventSpeech, "support"))
}

func TestWebhookCarriesTheFilesThatFit(t *testing.T) {
	first, second, small := store.File{Path: "first", Size: 6 << 20}, store.File{Path: "second", Size: 6 << 20}, store.File{Path: "small", Size: 1}
	assert.Equal(t, []store.File{first, small}, webhook.Carries(delivery.Webhook{}, []store.File{first, second, small}))
	assert.Empty(t, webhook.Carries(delivery.Webhook{Format: delivery.FormatSlack}, []store.File{small}))
}

func TestFilesThatTheReceiverFindsTooLargeGoByName(t *testing.T) {
	var refused atomic.Bool
	hook, requests := receiver(t, "", func(w http.ResponseWriter, _ *http.Request) {
		if !refused.Swap(true) {
			w.WriteHeader(http.StatusRequestEntityTooLarge)
		}
	})
	verifier, err := standardwebhooks.NewWebhook(secret)
	require.NoError(t, err)
	speech := followUp(store.Delivery{Event: delivery.EventSpeech, Files: []store.File{{Path: "a", Size: 2}, {Path: "empty"}}})

	require.NoError(t, webhook.Post(t.Context(), hook, speech, delivery.File{Path: "a", Data: []byte("hi")}, delivery.File{Path: "empty"}))

	for _, want := range []string{
		`"files":[{"path":"a","size":2,"content":"aGk="},{"path":"empty","size":0,"content":""}]`,
		`"files":[{"path":"a","size":2,"content":null},{"path":"empty","size":0,"content":null}]`,
	} {
		got := <-requests
		assert.NoError(t, verifier.Verify(got.body, got.header))
		assert.Contains(t, string(got.body), want)
	}
}

func TestSlackNamesFilesAndHowToGetThem(t *testing.T) {
	hook, requests := receiver(t, delivery.FormatSlack, nil)
	post := func(event, text string) string {
		require.NoError(t, webhook.Post(t.Context(), hook, followUp(store.Delivery{Event: event, About: "say_1", Text: text, Files: []store.File{{Path: "a"}, {Path: "<!here>"}}})))
		var message struct{ Text string }
		require.NoError(t, json.Unmarshal((<-requests).body, &message))
		return message.Text
	}
	assert.Equal(t, "alice: done\n\nFiles: a, &lt;!here&gt;\nTo get its files: dormouse cp alice:say_1 DIR", post(delivery.EventSpeech, "done"))
	assert.Contains(t, post(delivery.EventHeld, strings.Repeat("long ", 10_000)), "dormouse cp alice:say_1 DIR", "no text hides the files from an approver")
}
