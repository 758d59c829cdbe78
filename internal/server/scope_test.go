package server

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"mime/multipart"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/server/scoped"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/store"
)

// newBackEnd is [newCaller] for the port of the engine's --listen.
func newBackEnd(t *testing.T, replies ...modeltest.Reply) *caller {
	t.Helper()
	c := newCaller(t, replies...)
	c.url = listenURL
	return c
}

func fromJSON[T any](c *caller, text string) (value T) {
	c.Helper()
	require.NoError(c, json.Unmarshal([]byte(text), &value), text)
	return value
}

// A holder calls with a scoped token.
type holder struct {
	*caller
	madeToken
}

func (c *caller) mint(format string, args ...any) holder {
	c.Helper()
	r := c.call("POST", "/v1/tokens", fmt.Sprintf(format, args...))
	require.Equal(c, http.StatusCreated, r.status, r.body)
	return holder{c, fromJSON[madeToken](c, r.body)}
}

func (h holder) call(method, path, body string, headers ...string) reply {
	h.Helper()
	return h.caller.call(method, path, body, append(headers, "Authorization", "Bearer "+h.Token)...)
}

// follow has the token in the query, as EventSource must.
func (h holder) follow(query string) feed {
	h.Helper()
	return h.caller.follow("?token="+h.Token+query, "Authorization", "")
}

func (h holder) upload(input, name string, content io.Reader) reply {
	h.Helper()
	var head bytes.Buffer
	form := multipart.NewWriter(&head)
	require.NoError(h, form.WriteField("input", input))
	_, err := form.CreateFormFile("files", name)
	require.NoError(h, err)
	body := io.MultiReader(&head, content, strings.NewReader("\r\n--"+form.Boundary()+"--\r\n"))
	response := h.do("POST", h.path+"/turns", body, "Content-Type", form.FormDataContentType(), "Authorization", "Bearer "+h.Token)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(h, err)
	return reply{response.StatusCode, response.Header, string(text)}
}

// secretive is a turn in which all that a customer may not see has the word SECRET.
var secretive = []modeltest.Reply{
	{Reasoning: "SECRET", Content: "SECRET", Calls: modeltest.Code(`
open("bill.txt", "w").write("7 euros")
open("draft.txt", "w").write("SECRET")
await local.send("Your bill.", files=["bill.txt"])
await local.send("hold SECRET", files=["draft.txt"])
await local.send("reject SECRET", files=["draft.txt"])
await runtime.wait(reason="SECRET")`).Calls},
	modeltest.Text("SECRET"),
}

// beSecretive runs that turn until it sleeps, and returns the ids of its speech by status.
func (c *caller) beSecretive() map[store.SpeechStatus]string {
	c.Helper()
	c.post("/turns", `{"prompt": "My bill?", "agent": "shop", "model": "`+c.model+`", "system": "SECRET", "context": {"customer": "SECRET"}}`)
	c.waitForStatus(api.StatusYielded)
	ids := map[store.SpeechStatus]string{}
	for event, err := range c.client.Events(c.ctx, c.session, 0) {
		require.NoError(c, err)
		if speech, ok := event.Body.(store.Speech); ok {
			ids[speech.Status] = event.ID
		}
	}
	require.Len(c, ids, 3)
	return ids
}

func TestScopedTokensOpenTheirOwnRoutesAndNoOther(t *testing.T) {
	c := newBackEnd(t, secretive...)
	speech := c.beSecretive()
	hold := speech[store.SpeechHeld]
	ofSession, ofHold := c.mint(`{"session": %q}`, c.session), c.mint(`{"hold": %q}`, hold)
	ofAnotherSession := c.mint(`{"session": %q}`, c.session+"-2")
	ofAnotherHold := holder{caller: c}
	ofAnotherHold.Token, _ = scoped.NewKey(token).Seal(scoped.Scope{Hold: hold + "2", ExpiresAt: time.Now().Add(time.Hour)})

	// Each POST has a body that its route refuses, so the session and the hold stay as they are.
	opens := map[string]struct {
		to     holder
		status int
	}{
		"getSession": {ofSession, 200}, "listEvents": {ofSession, 200}, "followSession": {ofSession, 200}, "getSentFile": {ofSession, 200},
		"startTurn": {ofSession, 415}, "wakeSession": {ofSession, 415},
		"getHold": {ofHold, 200}, "getHeldFile": {ofHold, 200}, "approveHold": {ofHold, 415}, "rejectHold": {ofHold, 415},
	}
	assert.ElementsMatch(t, slices.Collect(maps.Keys(opens)), slices.Collect(maps.Keys(c.handler.scopedEndpoints())))
	names := strings.NewReplacer(
		"speech/{id}/files/{path...}", "speech/"+speech[store.SpeechConfirmed]+"/files/bill.txt",
		"{session}", c.session, "{id}", hold, "{path...}", "draft.txt", "{name}", "a", "{agent}", "a", "{hash}", "a")
	try := func(method, path, authorization string) (int, string) {
		response := c.do(method, path, nil, "Authorization", authorization, "Content-Encoding", "gzip")
		defer response.Body.Close()
		return response.StatusCode, response.Header.Get("Access-Control-Allow-Origin")
	}
	for _, route := range c.handler.routes() {
		path := names.Replace(route.path)
		for name, h := range map[string]holder{"session": ofSession, "hold": ofHold, "another session": ofAnotherSession, "another hold": ofAnotherHold} {
			want := http.StatusForbidden
			if opens[route.id].to.Token == h.Token {
				want = opens[route.id].status
			}
			status, origins := try(route.method, path, "Bearer "+h.Token)
			assert.Equal(t, want, status, "%s with the token of %s", route.id, name)
			assert.Equal(t, "*", origins, route.id)

			if route.method != http.MethodGet {
				want = http.StatusUnauthorized
			}
			status, _ = try(route.method, path+"?token="+h.Token, "")
			assert.Equal(t, want, status, "%s with the token of %s in the query", route.id, name)
		}
		status, _ := try(route.method, path+"?token="+token, "")
		assert.Equal(t, http.StatusUnauthorized, status, "%s with the API's token in the query", route.id)
	}
	status, origins := try("GET", c.path, "Bearer "+token)
	assert.Equal(t, http.StatusOK, status)
	assert.Empty(t, origins, "no page may read what the API's own token gets")
	status, _ = try("GET", "/v1/held/"+hold+"/approve?token="+ofHold.Token, "")
	assert.Equal(t, http.StatusMethodNotAllowed, status)
	assert.NotContains(t, c.call("GET", "/v1/held/"+hold, "").body, `"verdict"`)

	c.url = consoleURL
	status, _ = try("GET", "/v1/sessions", "Bearer "+ofSession.Token)
	assert.Equal(t, http.StatusForbidden, status, "a token counts on the console's port too")
}

func TestSessionsTokenReadsOnlyTheConversation(t *testing.T) {
	c := newBackEnd(t, secretive...)
	speech := c.beSecretive()
	h := c.mint(`{"session": %q, "context": {"customer": "SECRET"}}`, c.session)
	assert.JSONEq(t, `{"session": "`+c.session+`", "status": "yielded"}`, h.call("GET", c.path, "").body)
	assert.Equal(t, "7 euros", h.call("GET", c.path+"/speech/"+speech[store.SpeechConfirmed]+"/files/bill.txt", "").body)
	for _, id := range speech {
		assert.Equal(t, http.StatusNotFound, h.call("GET", c.path+"/speech/"+id+"/files/draft.txt", "").status)
	}
	assert.Equal(t, http.StatusForbidden, h.call("GET", c.path+"/events?deltas=true", "").status)

	stream := h.follow("&drafts=true")
	frames := stream.until("yielded")
	c.post("/wake", "SECRET")
	approved := c.call("POST", "/v1/held/"+speech[store.SpeechHeld]+"/approve", `{"text": "Edited.", "by": "SECRET", "reason": "SECRET"}`)
	require.Equal(t, http.StatusOK, approved.status, approved.body)
	frames = append(frames, stream.until("Edited.")...)
	assert.NotContains(t, fmt.Sprint(frames), "SECRET")
	assert.Contains(t, frames, frame{event: "status", data: `{"status":"yielded"}`})

	transcript := h.call("GET", c.path+"/transcript", "").body
	var texts []any
	for i, line := range fromJSON[[]map[string]any](c, transcript) {
		texts = append(texts, line["text"])
		assert.Subset(t, []string{"id", "seq", "at", "type", "text", "files", "source", "status"}, slices.Collect(maps.Keys(line)))
		assert.Equal(t, line, fromJSON[map[string]any](c, numbered(frames)[i].data))
	}
	assert.Equal(t, []any{"My bill?", "Your bill.", "Edited."}, texts)
	assert.Contains(t, transcript, `"files":[{"path":"bill.txt","size":7}]`)
	assert.JSONEq(t, "[]", h.call("GET", c.path+"/transcript?types=unconfirmed_speech,model_response,tool_result,briefing", "").body)

	last := h.call("GET", c.path+"/transcript?tail=true&limit=2&token="+h.Token, "")
	assert.Contains(t, last.body, "Your bill.")
	earlier, _, _ := strings.Cut(strings.TrimPrefix(last.header.Get("Link"), "<"), ">")
	assert.NotContains(t, earlier, h.Token)
	assert.Contains(t, h.call("GET", c.path+"/transcript"+earlier, "").body, "My bill?")
}

func TestSessionsTokenSendsPromptsAndSetsNothing(t *testing.T) {
	c := newBackEnd(t)
	h := c.mint(`{"session": %q, "agent": "shop", "context": {"customer": "ana"}}`, c.session)
	for _, setting := range []string{
		`"context": {"customer": "bob"}`, `"context": {}`, `"agent": "support"`, `"model": "a/b"`, `"default_model": "a/b"`, `"system": "x"`,
		`"budget": {"tokens": 9}`, `"same_budget": true`, `"packages": ["six"]`, `"max_steps": 99`, `"nudge": false`, `"prompt_id": "a"`,
		`"options": {"temperature": 1}`, `"result_schema": {"type": "object"}`,
	} {
		input := `{"prompt": "hi", ` + setting + `}`
		assert.Equal(t, http.StatusForbidden, h.call("POST", c.path+"/turns", input).status, setting)
		assert.Equal(t, http.StatusForbidden, h.upload(input, "a", strings.NewReader("a")).status, setting)
	}
	for _, bad := range [][2]string{{"/turns", `{}`}, {"/turns", `{"files_blob": "a"}`}, {"/wake?model=a/b", "hi"}, {"/wake?agent=support", "hi"}, {"/wake?interrupt=true", ""}} {
		assert.GreaterOrEqual(t, h.call("POST", c.path+bad[0], bad[1]).status, 400, bad)
	}
	assert.Equal(t, http.StatusBadRequest, h.upload(`{}`, "../json.py", strings.NewReader("a")).status)
	assert.JSONEq(t, "[]", h.call("GET", c.path+"/transcript", "").body)

	stream := h.follow("")
	sent := h.upload(`{"prompt": "Here."}`, "json.py", strings.NewReader("a"))
	require.Equal(t, http.StatusAccepted, sent.status, sent.body)
	stream.until(`"files":[{"path":"uploads/json.py","size":1}]`)
	stream.until("completed")
	row := fromJSON[store.Session](c, c.call("GET", c.path, "").body)
	assert.Equal(t, "shop", row.Agent)
	assert.Equal(t, map[string]string{"customer": "ana"}, row.Context.Values())

	forged := `{"errand_id": "say_1", "wake_context": {"customer": "bob"}}`
	assert.Equal(t, http.StatusAccepted, h.call("POST", c.path+"/wake", forged, "Idempotency-Key", "k").status)
	assert.Equal(t, "true", h.call("POST", c.path+"/wake", forged, "Idempotency-Key", "k").header.Get("Idempotent-Replayed"))
	frames := stream.until("errand_id")
	assert.Subset(t, fromJSON[map[string]any](c, frames[len(frames)-1].data), map[string]any{"source": "prompt", "text": forged})
	assert.Empty(t, c.post("/wake", "paid", "Idempotency-Key", "k").header.Get("Idempotent-Replayed"), "the back end's keys are its own")
}

func TestSessionsTokenInterrupts(t *testing.T) {
	hangs := modeltest.Reply{Content: "Let me think", Hang: true}
	c := newBackEnd(t)
	scripts.Store(c.session, modeltest.Sequence(hangs, hangs, modeltest.Code(`await local.send("Stopped.")`), modeltest.Text("Done.")))
	h := c.mint(`{"session": %q, "context": {"customer": "ana"}}`, c.session)
	c.post("/turns", `{"prompt": "Go.", "model": "`+c.model+`"}`)
	tokens, long := c.follow("?deltas=true&types=status"), strings.Repeat("Stop. ", 100_000)
	for _, text := range []string{"", long} {
		tokens.until("event: delta")
		assert.Equal(t, http.StatusAccepted, h.call("POST", c.path+"/wake?interrupt=true", text).status)
		tokens.until("event: discard") // So the next delta is the next request's.
	}
	h.follow("&types=speech").until("Stopped.")
	assert.Equal(t, []string{"Go.", "", long}, c.heard())
	assert.Contains(t, c.call("GET", c.path, "").body, `"customer":"ana"`)
}

type zeros struct{}

func (zeros) Read(into []byte) (int, error) {
	clear(into)
	return len(into), nil
}

func TestSessionsTokenHasLimitsOfItsOwn(t *testing.T) {
	c := newCaller(t) // It has room for fewer streams than a token may open.
	h := c.mint(`{"session": %q}`, c.session)
	assert.Equal(t, http.StatusRequestEntityTooLarge, h.upload(`{}`, "big", io.LimitReader(zeros{}, maxScopedUploadBytes)).status)

	c.post("/turns", `{"prompt": "Go.", "model": "`+c.model+`"}`)
	var last feed
	for range maxRequestsOfScope {
		last = h.follow("")
	}
	assert.Equal(t, http.StatusTooManyRequests, c.mint(`{"session": %q}`, c.session).call("GET", c.path, "").status)
	c.follow("").until("Go.")
	other := c.session + "-2"
	assert.Equal(t, http.StatusOK, c.mint(`{"session": %q}`, other).call("GET", "/v1/sessions/"+other+"/transcript", "").status)
	require.NoError(t, last.Close())
	assert.Eventually(t, func() bool { return h.call("GET", c.path, "").status == http.StatusOK }, time.Minute, 10*time.Millisecond)
}

func TestStreamEndsWithItsToken(t *testing.T) {
	c := newBackEnd(t)
	c.post("/turns", `{"prompt": "Go.", "model": "`+c.model+`"}`)
	h := c.mint(`{"session": %q, "ttl": "3s"}`, c.session)
	frames := h.follow("").until("")
	assert.Equal(t, frame{event: "error", data: `{"error":"the token has expired: ask for a new one"}`}, frames[len(frames)-1])
	assert.Equal(t, http.StatusUnauthorized, h.call("POST", c.path+"/turns", `"hi"`).status)
}

func TestTokenOpensNoLaterSessionOfTheName(t *testing.T) {
	c := newBackEnd(t)
	begin := func() {
		c.post("/turns", `{"prompt": "Go.", "model": "`+c.model+`"}`)
		c.waitForStatus(api.StatusCompleted)
	}
	before := c.mint(`{"session": %q}`, c.session)
	begin()
	during := c.mint(`{"session": %q}`, c.session)
	stream := before.follow("")
	stream.until("completed")

	require.Equal(t, http.StatusOK, c.call("DELETE", c.path, "").status)
	assert.Equal(t, http.StatusUnauthorized, during.call("POST", c.path+"/turns", `"hi"`).status)
	begin()
	assert.Empty(t, numbered(stream.until("")))
	for _, h := range []holder{before, during} {
		assert.Equal(t, http.StatusUnauthorized, h.call("GET", c.path+"/transcript", "").status)
	}
	assert.Contains(t, c.mint(`{"session": %q}`, c.session).call("GET", c.path+"/transcript", "").body, "Go.")
}

func TestHoldsTokenDecidesItOnce(t *testing.T) {
	c := newBackEnd(t, secretive...)
	id := c.beSecretive()[store.SpeechHeld]
	h, path := c.mint(`{"hold": %q}`, id), "/v1/held/"+id
	assert.Equal(t, listenURL+"/hold#id="+id+"&token="+h.Token, h.Link)
	hold := fromJSON[map[string]any](c, h.call("GET", path, "").body)
	assert.ElementsMatch(t, []string{"id", "session", "kind", "created_at", "context", "reason", "text", "files"}, slices.Collect(maps.Keys(hold)))

	decided := h.call("POST", path+"/approve", `{"text": "Edited.", "by": "Dana"}`)
	verdict := fromJSON[store.FollowUp](c, decided.body).Verdict
	require.NotNil(t, verdict, decided.body)
	assert.Equal(t, store.Verdict{Approved: true, Text: "Edited.", By: "Dana (link)", At: verdict.At}, *verdict)
	assert.Equal(t, http.StatusConflict, h.call("POST", path+"/reject", "").status)
}

func TestHoldsTokenNeverReadsACallsResult(t *testing.T) {
	shown, err := json.Marshal(bareHoldOf(store.FollowUp{
		Queue: "SECRET", Call: &store.HeldCall{Name: "refund", Arguments: []byte(`{"order":7}`), StartedBy: "SECRET"},
		Outcome: &store.Outcome{Status: "error", Output: []byte(`"SECRET"`), Error: "SECRET", Files: []store.File{{Path: "SECRET"}}},
	}))
	require.NoError(t, err)
	assert.Contains(t, string(shown), `"call":{"name":"refund","arguments":{"order":7}},"outcome":{"status":"error"`)
	assert.NotContains(t, string(shown), "SECRET")
}

func TestBadRequestForATokenSaysWhatToDo(t *testing.T) {
	c := newBackEnd(t)
	for body, want := range map[string]string{
		`{}`:                                    `either "session" or "hold"`,
		`{"session": "a", "hold": "b"}`:         `either "session" or "hold"`,
		`{"session": "a", "ttl": "25h"}`:        "to 24h",
		`{"hold": "a", "ttl": "8d"}`:            "to 168h",
		`{"hold": "a", "agent": "shop"}`:        "leave out agent",
		`{"hold": "nothing"}`:                   "there is no hold",
		`{"session": "a", "agent": "nobody"}`:   "nobody",
		`{"session": "a", "model": "a/b"}`:      "unknown key",
		`{"session": "a", "context": {"a": 1}}`: "want a string",
		`{"session": "a", "context": {"a": "` + strings.Repeat(`\"`, 16_000) + `"}}`: "give ids",
	} {
		r := c.call("POST", "/v1/tokens", body)
		assert.GreaterOrEqual(t, r.status, 400, want)
		assert.Contains(t, fromJSON[problem](c, r.body).Error, want)
	}
	full := c.mint(`{"session": %q, "context": {"a": %q}}`, c.session, strings.Repeat("a", 16_000))
	assert.Equal(t, http.StatusOK, full.call("GET", c.path+"/transcript", "").status)
}

func TestEachPortShowsAStrangerOnlyWhatItMust(t *testing.T) {
	c := newCaller(t)
	for name, tt := range map[string]struct {
		url, method, path string
		headers           []string
		want              int
	}{
		"a hold's page":           {listenURL, "GET", "/hold", nil, 200},
		"no console":              {listenURL, "GET", "/", nil, 401},
		"no way round the assets": {listenURL, "GET", "/assets/%2e%2e/v1/sessions", nil, 404},
		"a preflight":             {listenURL, "OPTIONS", c.path + "/turns", []string{"Access-Control-Request-Method", "POST"}, 204},
		"the console":             {consoleURL, "GET", "/", nil, 200},
		"its own page":            {consoleURL, "GET", "/v1/held", []string{"Sec-Fetch-Site", "same-origin"}, 200},
		"a link to it":            {consoleURL, "GET", "/", []string{"Sec-Fetch-Site", "cross-site", "Sec-Fetch-Mode", "navigate"}, 200},
		"a link to its API":       {consoleURL, "GET", "/v1/held", []string{"Sec-Fetch-Site", "cross-site", "Sec-Fetch-Mode", "navigate"}, 403},
		"another port's form":     {consoleURL, "POST", c.path + "/wake", []string{"Sec-Fetch-Site", "same-site", "Sec-Fetch-Mode", "navigate"}, 403},
		"another site's socket":   {consoleURL, "GET", "/v1/agents/a/functions", []string{"Origin", "https://elsewhere.example"}, 403},
		"no preflight":            {consoleURL, "OPTIONS", "/v1/held", []string{"Origin", "https://elsewhere.example", "Access-Control-Request-Method", "GET"}, 403},
	} {
		c.url = tt.url
		response := c.do(tt.method, tt.path, nil, append(tt.headers, "Authorization", "")...)
		response.Body.Close()
		assert.Equal(t, tt.want, response.StatusCode, name)
		if tt.want == http.StatusOK {
			assert.Equal(t, "DENY", response.Header.Get("X-Frame-Options"), name)
		}
	}

	rebound, err := http.NewRequestWithContext(c.ctx, http.MethodGet, consoleURL+"/v1/held", nil)
	require.NoError(t, err)
	rebound.Host = "elsewhere.example"
	response, err := http.DefaultTransport.RoundTrip(rebound)
	require.NoError(t, err)
	response.Body.Close()
	assert.Equal(t, http.StatusForbidden, response.StatusCode, "a site whose name leads to loopback")
}
