package delivery_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/delivery"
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
	webhook := delivery.Webhook{URL: server.URL + "/s3cret", Format: format, Headers: map[string]string{"Authorization": "s3cret"}}
	if format != delivery.FormatSlack {
		webhook.Secret = secret
	}
	return webhook, requests
}

func followUp(d store.Delivery) store.FollowUp {
	return store.FollowUp{ID: "msg_1", Session: "alice", CreatedAt: time.Date(2026, 3, 1, 9, 30, 0, 0, time.UTC), Delivery: &d}
}

func TestEveryAttemptIsSignedWithTheSameIDAndBody(t *testing.T) {
	webhook, requests := receiver(t, "", nil)
	webhook.Headers["Webhook-Id"] = "mine"
	verifier, err := standardwebhooks.NewWebhook(secret)
	require.NoError(t, err)
	var bodies []string
	for attempt := range 2 {
		require.NoError(t, webhook.Post(t.Context(), followUp(store.Delivery{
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
	webhook, requests := receiver(t, delivery.FormatSlack, nil)
	post := func(d store.Delivery) string {
		require.NoError(t, webhook.Post(t.Context(), followUp(d)))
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
		want    delivery.PostError
	}{
		"server error":  {answer: answers(500, "s3cret"), want: delivery.PostError{Message: "500"}},
		"not found":     {answer: answers(404, "no_service"), want: delivery.PostError{Message: "404"}},
		"gone":          {answer: answers(410, ""), want: delivery.PostError{Message: "410", Final: true}},
		"rate limit":    {answer: answers(429, "", "Retry-After", "30"), want: delivery.PostError{Message: "429", RetryAfter: 30 * time.Second}},
		"distant date":  {answer: answers(503, "", "Retry-After", "Fri, 01 Jan 2100 00:00:00 GMT"), want: delivery.PostError{Message: "503", RetryAfter: time.Hour}},
		"redirect":      {answer: answers(307, "", "Location", "/s3cret/new"), want: delivery.PostError{Message: "final URL"}},
		"Slack refuses": {format: delivery.FormatSlack, answer: answers(404, "no_service"), want: delivery.PostError{Message: "no_service", Final: true}},
		"Slack's proxy": {format: delivery.FormatSlack, answer: answers(403, "s3cret"), want: delivery.PostError{Message: "403"}},
		"hang-up":       {answer: func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, want: delivery.PostError{Message: "without an HTTP answer"}},
		"silence": {
			answer: func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }, timeout: 20 * time.Millisecond,
			want: delivery.PostError{Message: "within 20ms"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			webhook, requests := receiver(t, tt.format, tt.answer)
			webhook.Timeout = tt.timeout
			var got *delivery.PostError
			require.ErrorAs(t, webhook.Post(t.Context(), followUp(store.Delivery{Event: delivery.EventSpeech})), &got)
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
		webhook, requests := receiver(t, "", nil)
		webhook.Secret, webhook.Unready = "", unready
		assert.Equal(t, unready != "", webhook.Validate() == nil)
		var got *delivery.PostError
		require.ErrorAs(t, webhook.Post(t.Context(), followUp(store.Delivery{})), &got)
		assert.Contains(t, got.Message, "nothing was sent: "+unready)
		assert.False(t, got.Final)
		assert.Empty(t, requests)
	}
}

func TestBadWebhookIsRefusedByKey(t *testing.T) {
	const url = "https://example.com/s3cret"
	for want, webhook := range map[string]delivery.Webhook{
		"^url":                       {URL: "example.com/s3cret", Secret: secret},
		"^secret: .*signed.*openssl": {URL: url},
		"^secret: .*base64.*openssl": {URL: url, Secret: "s3cret!"},
		"^secret: Slack":             {URL: url, Secret: secret, Format: delivery.FormatSlack},
		"^format":                    {URL: url, Format: "teams"},
		"^events":                    {URL: url, Secret: secret, Events: []string{"said"}},
		"^headers":                   {URL: url, Secret: secret, Headers: map[string]string{"Key": "s3cret\n"}},
	} {
		err := webhook.Validate()
		require.Error(t, err, want)
		assert.Regexp(t, want, err.Error())
		assert.NotContains(t, err.Error(), "s3cret")
	}
}

func TestWebhookWantsItsEventsFromItsAgents(t *testing.T) {
	assert.True(t, delivery.Webhook{}.Wants(delivery.EventFailed, "any"))
	picky := delivery.Webhook{Events: []string{delivery.EventHeld}, Agents: []string{"support", "default"}}
	assert.True(t, picky.Wants(delivery.EventHeld, "support"))
	assert.True(t, picky.Wants(delivery.EventHeld, ""))
	assert.False(t, picky.Wants(delivery.EventHeld, "watcher"))
	assert.False(t, picky.Wants(delivery.EventSpeech, "support"))
}
