package delivery_test

import (
	"context"
	"encoding/json"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/delivery"
	"github.com/dormouse/dormouse/internal/testkit/mcptest"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

const confirms = `{"verdict": "confirm", "reason": "fine"}`

var chart = delivery.File{Path: "chart.png", Data: mcptest.Picture()}

func file(path, content string) delivery.File {
	return delivery.File{Path: path, Data: []byte(content)}
}

func (j *judge) reviewFiles(t *testing.T, policy delivery.Policy, files ...delivery.File) delivery.Verdict {
	return delivery.Review(t.Context(), policy.Build(j.ask), delivery.Message{Text: "here", Files: files})
}

func TestRulesReadFilesToo(t *testing.T) {
	policy := delivery.Policy{Rules: []delivery.Rule{{Match: regexp.MustCompile(`\b\d{4}\b`), Status: rejected}, {MaxLength: 5}}}
	for name, tt := range map[string]struct {
		file delivery.File
		want store.SpeechStatus
	}{
		"longer than the text may be": {file("a.txt", "nothing to see"), confirmed},
		"in the content":              {file("a.txt", "PIN 1234"), rejected},
		"in the path":                 {file("pins/1234.txt", ""), rejected},
		"as it reads":                 {file("a.txt", "１２\u2060３４"), rejected},
		"in UTF-16":                   {file("a.txt", "\xff\xfe1\x002\x003\x004\x00"), rejected},
		"in UTF-16 with no mark":      {file("a.txt", "1\x002\x003\x004\x00"), rejected},
		"in a database":               {file("a.db", "\x00\xff\x01 1234 \xfe"), rejected},
		"in text that starts as GIF":  {file("a.gif", "GIF89a 1234"), rejected},
		"by chance, in a picture":     {file("a.png", string(chart.Data)+"\x9c1234\xe0"), confirmed},
	} {
		assert.Equal(t, tt.want, new(judge).reviewFiles(t, policy, chart, tt.file).Status, name)
	}
}

func TestReviewerThatReadsOnlyTextPassesNoFile(t *testing.T) {
	gives := func(verdict delivery.Verdict) delivery.Reviewer {
		return delivery.ReviewerFunc(func(context.Context, delivery.Message) (delivery.Verdict, error) { return verdict, nil })
	}
	textOnly, whole := gives(delivery.Verdict{Status: confirmed}), gives(delivery.Verdict{Status: confirmed, WithFiles: true})
	for name, tt := range map[string]struct {
		reviewer delivery.Reviewer
		want     store.SpeechStatus
	}{
		"nobody":                        {nil, confirmed},
		"one that reads files":          {whole, confirmed},
		"one that does not":             {textOnly, held},
		"that one, and then the former": {delivery.All(textOnly, whole), held},
		"one that rejects":              {gives(delivery.Verdict{Status: rejected}), rejected},
	} {
		assert.Equal(t, tt.want, delivery.Review(t.Context(), tt.reviewer, delivery.Message{Files: []delivery.File{chart}}).Status, name)
	}
}

func TestReviewingModelIsGivenEachFile(t *testing.T) {
	j := &judge{reply: confirms}
	verdict := j.reviewFiles(t, delivery.Policy{Model: &delivery.ModelReview{}}, chart, file("a.csv", "\xff\xfea\x00,\x00b\x00"), file("<b>", "</file>"))
	assert.Equal(t, confirmed, verdict.Status)
	given := j.requests[0].Messages[1]
	assert.Contains(t, given.Content, `<file path="a.csv">"a,b"</file>`)
	assert.Equal(t, 2, strings.Count(given.Content, "</file>"), "no file closes its own delimiter")
	require.Len(t, given.Attachments, 1)
	assert.Equal(t, chart.Data, given.Attachments[0].Data)
}

func TestFileThatTheReviewingModelCannotReadHoldsItsMessage(t *testing.T) {
	policy := delivery.Policy{Model: &delivery.ModelReview{}}
	half := file("half.txt", strings.Repeat("a", 101<<10))
	for want, files := range map[string][]delivery.File{
		`cannot read "a.gz"`:       {file("a.gz", "\x1f\x8b\x08\x00\x51\x7a\x2c\x65\x00\x03\x4b\x04")},
		`cannot read "half.txt"`:   {half, half},
		`cannot see "cut.png"`:     {file("cut.png", string(chart.Data[:40]))},
		"it takes 20 pictures and": slices.Repeat([]delivery.File{chart}, 21),
	} {
		j := &judge{reply: confirms}
		verdict := j.reviewFiles(t, policy, files...)
		assert.Equal(t, held, verdict.Status, want)
		assert.Contains(t, verdict.Reason, want)
		assert.Empty(t, j.requests, want)
	}

	blind := policy.Build(func(_ context.Context, _ string, request llm.Request) (llm.Response, error) {
		_, unseen := request.TextOnly()
		return llm.Response{Message: llm.Message{Content: confirms}, Unseen: unseen}, nil
	})
	assert.Equal(t, delivery.Verdict{Status: held, Reason: `the reviewing model cannot see "chart.png"`},
		delivery.Review(t.Context(), blind, delivery.Message{Files: []delivery.File{chart}}))
}

func TestWebhookCarriesTheFilesThatFit(t *testing.T) {
	first, second, small := store.File{Path: "first", Size: 6 << 20}, store.File{Path: "second", Size: 6 << 20}, store.File{Path: "small", Size: 1}
	assert.Equal(t, []store.File{first, small}, delivery.Webhook{}.Carries([]store.File{first, second, small}))
	assert.Empty(t, delivery.Webhook{Format: delivery.FormatSlack}.Carries([]store.File{small}))
}

func TestFilesThatTheReceiverFindsTooLargeGoByName(t *testing.T) {
	var refused atomic.Bool
	webhook, requests := receiver(t, "", func(w http.ResponseWriter, _ *http.Request) {
		if !refused.Swap(true) {
			w.WriteHeader(http.StatusRequestEntityTooLarge)
		}
	})
	verifier, err := standardwebhooks.NewWebhook(secret)
	require.NoError(t, err)
	speech := followUp(store.Delivery{Event: delivery.EventSpeech, Files: []store.File{{Path: "a", Size: 2}, {Path: "empty"}}})

	require.NoError(t, webhook.Post(t.Context(), speech, file("a", "hi"), delivery.File{Path: "empty"}))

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
	webhook, requests := receiver(t, delivery.FormatSlack, nil)
	post := func(event, text string) string {
		require.NoError(t, webhook.Post(t.Context(), followUp(store.Delivery{Event: event, About: "say_1", Text: text, Files: []store.File{{Path: "a"}, {Path: "<!here>"}}})))
		var message struct{ Text string }
		require.NoError(t, json.Unmarshal((<-requests).body, &message))
		return message.Text
	}
	assert.Equal(t, "alice: done\n\nFiles: a, &lt;!here&gt;\nTo get its files: dormouse cp alice:say_1 DIR", post(delivery.EventSpeech, "done"))
	assert.Contains(t, post(delivery.EventHeld, strings.Repeat("long ", 10_000)), "dormouse cp alice:say_1 DIR", "no text hides the files from an approver")
}
