package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/store"
)

func TestNothingIsServedWithoutTheToken(t *testing.T) {
	c := newCaller(t)
	for _, path := range []string{c.path, c.path + "/turns", c.path + "/wake", c.path + "/events", "/v1/held", "/v1/held/x/approve", "/", "/v1//held"} {
		for _, header := range []string{"", "Bearer", token, "Basic " + token, "Bearer " + token[1:], "Bearer " + token + "x"} {
			r := c.call("POST", path+"?token="+token, `"go"`, "Authorization", header)
			assert.Equal(t, http.StatusUnauthorized, r.status, "%s with %q", path, header)
			assert.NotContains(t, r.body, token)
		}
	}
	assert.Equal(t, http.StatusNotFound, c.call("GET", c.path, "", "Authorization", "bearer "+token).status, "nothing has started")

	for _, weak := range []string{"", "fifteen-letters", "it has spaces in it", "sixteen-létters-or-more"} {
		_, err := New(Config{Token: weak})
		assert.Error(t, err, weak)
	}
}

func TestBadRequestsAreRefusedWithAdvice(t *testing.T) {
	c := newCaller(t)
	for _, tt := range []struct {
		method, path, body string
		headers            []string
		status             int
		want               string
	}{
		{"POST", c.path + "/turns", `{"promt": "go"}`, nil, 400, "the keys are"},
		{"POST", c.path + "/turns", `go`, nil, 400, "send one object"},
		{"POST", c.path + "/turns", "\"caf\xe9\"", nil, 400, "charset="},
		{"POST", c.path + "/turns", `{"max_steps": 0}`, nil, 400, "max_steps"},
		{"POST", c.path + "/turns", `{"result_schema": {"type": "integr"}}`, nil, 400, "result_schema"},
		{"POST", c.path + "/turns", `{"prompt_blob": "x"}`, nil, 400, "send the text as prompt"},
		{"POST", c.path + "/turns", `{"files_blob": "x"}`, nil, 400, "not taken over HTTP"},
		{"POST", c.path + "/turns", `{"agent": "nobody"}`, nil, 400, "no such profile"},
		{"POST", c.path + "/turns", `{"agent": "unreadable"}`, nil, 503, "try again"},
		{"POST", c.path + "/turns?agent=support", `"go"`, nil, 400, "takes none"},
		{"POST", c.path + "/turns", `"go"`, []string{"Idempotency-Key", strings.Repeat("k", 256)}, 400, "1 to 255"},
		{"POST", c.path + "/wake?agent=nobody", ``, nil, 400, "no such profile"},
		{"POST", c.path + "/wake?model=bare", ``, nil, 400, "provider/name"},
		{"POST", c.path + "/wake?interrupt=perhaps", ``, nil, 400, "true or false"},
		{"POST", c.path + "/wake", `x`, []string{"Content-Encoding", "gzip"}, 415, "uncompressed"},
		{"POST", "/v1/sessions/a%00b/wake", ``, nil, 400, "plain text"},
		{"GET", c.path + "/wake", ``, nil, 405, "use POST"},
		{"GET", c.path, ``, nil, 404, "starts it"},
		{"GET", c.path + "/events", ``, nil, 404, "starts it"},
		{"GET", c.path + "/events?type=speech", ``, nil, 400, "the parameters are"},
		{"GET", c.path + "/events?types=", ``, nil, 400, "want some of speech"},
		{"GET", c.path + "/events", ``, []string{"Last-Event-ID", "msg_1"}, 400, "seq"},
		{"POST", "/v1/held/say_x/approve", ``, nil, 404, "/v1/held lists"},
		{"POST", "/v1/held/say_x/approve", `{"txet": "edited"}`, nil, 400, "unknown key"},
		{"POST", "/v1/held/say_x/approve", `"edited"`, nil, 400, "another hold"},
		{"GET", "/v2/held", ``, nil, 404, "no such route"},
	} {
		r := c.call(tt.method, tt.path, tt.body, tt.headers...)
		assert.Equal(t, tt.status, r.status, "%s %s %s: %s", tt.method, tt.path, tt.body, r.body)
		assert.Contains(t, r.body, tt.want)
	}
}

func TestBodyIsTakenUpToTheLimit(t *testing.T) {
	c := newCaller(t)
	full := strings.Repeat("x", maxBodyBytes)
	for _, body := range []io.Reader{strings.NewReader(strings.Repeat(full, 8)), io.MultiReader(strings.NewReader(full + "x"))} { // The second has no length.
		response := c.do("POST", c.path+"/wake", body)
		assert.Equal(t, http.StatusRequestEntityTooLarge, response.StatusCode)
		response.Body.Close()
	}
	c.post("/wake?model="+c.model, full)
	c.waitForStatus(api.StatusCompleted)
	require.Len(t, c.heard(), 1)
	assert.Equal(t, store.BlobHash([]byte(full)), store.BlobHash([]byte(c.heard()[0])))
}

func TestAnyBodyIsTheWakesTextAndNeverItsSettings(t *testing.T) {
	c := newCaller(t)
	var want []string
	for _, tt := range []struct{ body, text string }{
		{`{"text": "plain", "interrupt": false}`, "plain"},
		{`"a string"`, "a string"},
		{"caf\xe9", `caf\xe9`},
		{"\"caf\xe9\"", `"caf\xe9"`},
		{body: "disk is full\non db-1"},
		{body: `42`},
		{body: `{"text": 5}`},
		{body: `{"text": "a", "severity": "page"}`},
		{body: `{"turn_input": {"model": "other/model"}}`},
		{body: `{"errand_id": "say_1"}`},
		{body: `{"text_blob": "abc"}`},
		{body: `{"text": "a", "schedule_id": "s", "wake_id": "w"}`},
		{body: `{"text": "a", "schedule_id": "s", "wake_id": "w"}`},
	} {
		c.post("/wake?model="+c.model, tt.body)
		if tt.text == "" {
			tt.text = tt.body
		}
		want = append(want, tt.text)
	}
	c.waitForStatus(api.StatusCompleted)
	assert.Equal(t, want, c.heard())

	assert.True(t, readWake([]byte(`{"text": "stop", "interrupt": true}`)).Interrupt)
	assert.False(t, readWake([]byte(`{"alert": "x", "interrupt": true}`)).Interrupt)
}

func TestABodyIsReadInItsCharset(t *testing.T) {
	c := newCaller(t)
	c.post("/turns", fmt.Sprintf("{\"prompt\": \"Dvo\xf8\xe1k\", \"nudge\": false, \"model\": %q}", c.model), "Content-Type", "application/json; charset=windows-1250")
	for _, tt := range [][2]string{{"Dvo\xf8\xe1k", "ISO-8859-2"}, {"Dvořák", "ISO-8859-1"}, {"o\x00k\x00", "utf-16le"}, {"\xff\xfeo\x00k\x00", "utf-8"}, {"caf\xe9", "unheard-of"}} {
		c.post("/wake", tt[0], "Content-Type", "text/plain; charset="+tt[1])
	}
	c.waitForStatus(api.StatusCompleted)
	assert.Equal(t, []string{"Dvořák", "Dvořák", "Dvořák", "ok", "ok", `caf\xe9`}, c.heard())
}

func TestOneKeyIsOneMessage(t *testing.T) {
	for _, route := range []string{"turns", "wake"} {
		t.Run(route, func(t *testing.T) {
			c := newCaller(t)
			path, body, other := "/turns", fmt.Sprintf(`{"prompt": "once", "model": %q, "nudge": false}`, c.model), `"other"`
			if route == "wake" {
				path, body = "/wake?model="+c.model, "once"
			}
			replies := make([]reply, 10)
			var racers sync.WaitGroup
			for i := range replies {
				racers.Go(func() { replies[i] = c.call("POST", c.path+path, body, "Idempotency-Key", "k") })
			}
			racers.Wait()
			run := c.waitForStatus(api.StatusCompleted)
			c.serve(db)
			firsts := 0
			for _, r := range slices.Concat(replies, []reply{c.post(path, body, "Idempotency-Key", "k")}) {
				assert.Equal(t, http.StatusAccepted, r.status)
				assert.Equal(t, replies[0].body, r.body)
				if r.header.Get("Idempotent-Replayed") == "" {
					firsts++
				}
			}
			assert.Equal(t, 1, firsts)
			assert.Equal(t, http.StatusUnprocessableEntity, c.call("POST", c.path+path, other, "Idempotency-Key", "k").status)
			assert.Equal(t, run, c.waitForStatus(api.StatusCompleted), "no turn has started since")
			assert.Equal(t, []string{"once"}, c.heard())

			c.post(path, body, "Idempotency-Key", "another")
			c.waitForStatus(api.StatusCompleted)
			assert.Equal(t, []string{"once", "once"}, c.heard())
		})
	}
}

// dyingStore keeps so many blobs, and no more: to the next server, the last one died there.
type dyingStore struct {
	store.Store
	left int
}

func (s *dyingStore) CloseKey(ctx context.Context, session, key string) error {
	if s.left--; s.left < 0 {
		return errors.New("/a/private/path is gone")
	}
	return s.Store.CloseKey(ctx, session, key)
}

func TestRepeatAfterACrashAtAnyPointNeitherLosesNorResumes(t *testing.T) {
	for writes := range 3 {
		t.Run(fmt.Sprint(writes), func(t *testing.T) {
			c := newCaller(t, modeltest.Code("1"), modeltest.Text("I was resumed."))
			body := fmt.Sprintf(`{"prompt": "go", "max_steps": 1, "model": %q}`, c.model)
			c.serve(&dyingStore{db, writes})
			r := c.call("POST", c.path+"/turns", body, "Idempotency-Key", "k")
			require.Equal(t, http.StatusServiceUnavailable, r.status)
			assert.NotContains(t, r.body, "private")
			if writes == 2 { // The message has gone, and only the last mark is missing.
				c.waitForStatus(api.StatusExhausted)
			}

			c.serve(db)
			for range 2 {
				c.post("/turns", body, "Idempotency-Key", "k")
				c.waitForStatus(api.StatusExhausted)
			}
			assert.Equal(t, []string{"go"}, c.heard())
		})
	}
}

func TestHoldIsDecidedOnce(t *testing.T) {
	c := newCaller(t, modeltest.Code("await local.send('one')\nawait local.send('two')\nawait runtime.wait()"),
		modeltest.Code("await runtime.wait()"), modeltest.Code("await runtime.wait()"))
	c.post("/turns", fmt.Sprintf(`{"prompt": "go", "agent": "support", "model": %q}`, c.model))
	shown := c.follow("?types=speech")
	c.waitForStatus(api.StatusYielded)
	var holds []store.FollowUp
	require.NoError(t, json.Unmarshal([]byte(c.call("GET", "/v1/held?session="+c.session, "").body), &holds))
	require.Len(t, holds, 2)
	first, second := "/v1/held/"+holds[0].ID, "/v1/held/"+holds[1].ID

	assert.Contains(t, c.call("POST", first+"/reject", `{"reason": "rude", "by": "ann"}`).body, `"by":"ann"`)
	assert.Equal(t, http.StatusConflict, c.call("POST", first+"/approve", "").status)
	approved := c.call("POST", second+"/approve", `{"text": "edited"}`)
	assert.Equal(t, http.StatusOK, approved.status)
	assert.Contains(t, approved.body, `"by":"http"`)

	assert.Len(t, shown.until("edited"), 1, "what was held or rejected is not shown")
	assert.Len(t, c.follow("?types=unconfirmed_speech").until(`"rejected"`), 3)
	assert.JSONEq(t, "[]", c.call("GET", "/v1/held?session="+c.session, "").body)
}
