package server

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/data/sessions"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

// ask requires a status, and decodes the answer.
func ask[T any](c *caller, status int, method, path, body string, headers ...string) (value T) {
	c.Helper()
	r := c.call(method, path, body, headers...)
	require.Equal(c, status, r.status, "%s %s: %s", method, path, r.body)
	require.NoError(c, json.Unmarshal([]byte(r.body), &value))
	return value
}

func get[T any](c *caller, path string) T {
	c.Helper()
	return ask[T](c, http.StatusOK, "GET", path, "")
}

// refused requires an error's status, and a part of its message.
func (c *caller) refused(status int, want, method, path, body string, headers ...string) {
	c.Helper()
	assert.Contains(c, ask[problem](c, status, method, path, body, headers...).Error, want, "%s %s", method, path)
}

var nextLink = regexp.MustCompile(`^<(.+)>; rel="next"$`)

// pagesOf follows a list's links to its end, and gives one key of each item, with a bar between two pages.
func (c *caller) pagesOf(key, path string) string {
	c.Helper()
	var all []string
	for place, _ := url.Parse(path); ; {
		r := c.call("GET", place.String(), "")
		require.Equal(c, http.StatusOK, r.status, r.body)
		var items []map[string]any
		require.NoError(c, json.Unmarshal([]byte(r.body), &items))
		var values []string
		for _, item := range items {
			values = append(values, strings.TrimPrefix(fmt.Sprint(item[key]), c.session+"-"))
		}
		all = append(all, strings.Join(values, " "))
		if r.header.Get("Link") == "" {
			return strings.Join(all, " | ")
		}
		place, _ = place.Parse(nextLink.FindStringSubmatch(r.header.Get("Link"))[1])
	}
}

// turn starts one on the caller's model. Keys are more of its input.
func (c *caller) turn(keys string) starter.Receipt {
	c.Helper()
	return ask[starter.Receipt](c, http.StatusAccepted, "POST", c.path+"/turns", fmt.Sprintf(`{"prompt": "go", "nudge": false, "model": %q%s}`, c.model, keys))
}

func (c *caller) result(receipt starter.Receipt) sessions.Outcome {
	c.Helper()
	return get[sessions.Outcome](c, c.path+"/result?wait=300&run_id="+receipt.RunID)
}

// plant makes a session in the store alone, whose name starts with the caller's.
func (c *caller) plant(suffix string, profile store.Profile, status api.Status, events ...store.Event) string {
	c.Helper()
	name := c.session + "-" + suffix
	_, err := db.Claim(c.ctx, name, "run", profile)
	require.NoError(c, err)
	_, err = db.Append(c.ctx, store.Commit{Fence: store.Fence{Session: name, Run: "run"}, State: &api.State{Status: status}, Events: events})
	require.NoError(c, err)
	return name
}

func TestSessionsAreSearchedAndPaged(t *testing.T) {
	c := newUser(t)
	first := c.plant("a", store.Profile{Agent: "support"}, api.StatusCompleted)
	c.plant("b", store.Profile{Parent: first}, api.StatusFailed)
	c.plant("c/é", store.Profile{Context: api.NewContext(map[string]string{"customer": "Ana " + c.session})}, api.StatusCompleted)
	c.plant("d", store.Profile{}, api.StatusRunning) // No workflow runs it, as after a terminate.
	_, err := db.Claim(c.ctx, first, "later", store.Profile{})
	require.NoError(t, err)

	mine := "/v1/sessions?q=" + strings.ToLower(c.session)
	for query, want := range map[string]string{
		"&limit=3":                           "d c/é b | a",
		"&limit=3&order=updated":             "a d c/é | b",
		"&limit=1&status=completed,failed":   "c/é | b | a",
		"&status=running":                    "",
		"&status=cancelled&status=failed":    "d b",
		"&limit=1&status=running,completed":  "c/é | a",
		"&agent=support":                     "a",
		"&parent=" + url.QueryEscape(first):  "b",
		"&agent=support&parent=" + c.session: "",
	} {
		assert.Equal(t, want, c.pagesOf("session", mine+query), query)
	}
	assert.Equal(t, "c/é", c.pagesOf("session", "/v1/sessions?q=ana+"+c.session))
	assert.Equal(t, "Ana "+c.session, get[listedSession](c, c.path+"-c%2F%C3%A9").Context.Values()["customer"])

	for query, want := range map[string]string{
		"limit=0": "1 to 1000", "limit=1001": "1 to 1000", "cursor=!": "page before", "cursor=abcd": "page before",
		"status=done": "want some of running", "order=name": "created or updated", "search=x": "the parameters are", "q=%ff": "not UTF-8",
	} {
		c.refused(400, want, "GET", "/v1/sessions?"+query, "")
	}
	next, err := url.Parse(nextLink.FindStringSubmatch(c.call("GET", mine+"&limit=1", "").header.Get("Link"))[1])
	require.NoError(t, err)
	for _, list := range []string{"held", "schedules", "agents", "chains", "batches"} {
		c.refused(400, "page before", "GET", "/v1/"+list+"?cursor="+next.Query().Get("cursor"), "")
	}
}

func TestATranscriptIsPagedFromEitherEnd(t *testing.T) {
	c := newUser(t)
	var events []store.Event
	for seq := 1; seq <= 450; seq++ {
		event := store.Event{ID: fmt.Sprint(seq), Body: store.UserMessage{Text: "hi"}}
		if seq%150 == 0 {
			event.Body = store.Speech{Text: "hello", Status: store.SpeechConfirmed}
		}
		events = append(events, event)
	}
	path := "/v1/sessions/" + c.plant("long", store.Profile{}, api.StatusCompleted, events...) + "/transcript"
	for query, want := range map[string]string{
		"?after=445&limit=3":              "446 447 448 | 449 450",
		"?before=6&limit=3":               "3 4 5 | 1 2",
		"?tail=true&types=speech&limit=2": "300 450 | 150",
		"?types=speech&limit=2":           "150 300 | 450",
		"?before=9999&types=speech":       "150 300 450",
		"?after=450":                      "",
		"?before=0":                       "",
	} {
		assert.Equal(t, want, c.pagesOf("seq", path+query), query)
	}
	assert.Equal(t, c.pagesOf("seq", path+"?limit=1000"), c.pagesOf("seq", path+"?tail=true&limit=1000"))
	assert.Len(t, get[[]store.Event](c, path), defaultPage)
	c.refused(400, "give one of them", "GET", path+"?tail=true&after=3", "")
	c.refused(400, "whole number", "GET", path+"?before=-1", "")
}

func TestAReceiptFindsItsOwnTurnsResult(t *testing.T) {
	release := make(chan struct{})
	c := newUser(t, modeltest.Reply{Content: "One.", Hang: true, Release: release}, modeltest.Refusal(400, "no such model"))
	first := c.turn("")
	assert.Equal(t, api.StatusRunning, ask[api.State](c, 202, "GET", c.path+"/result", "").Status)
	assert.Equal(t, api.StatusRunning, ask[api.State](c, 202, "GET", c.path+"/result?wait=0.05", "").Status)
	close(release)
	assert.Equal(t, "One.", c.result(first).Notes)

	second := c.turn("")
	failed := c.result(second)
	assert.Equal(t, api.StatusFailed, failed.Status)
	assert.Contains(t, failed.Error, "no such model")
	assert.Equal(t, failed, get[sessions.Outcome](c, c.path+"/result"))
	assert.Equal(t, "One.", get[sessions.Outcome](c, c.path+"/result?run_id="+first.RunID).Notes)
	assert.Equal(t, "user_message", c.pagesOf("type", fmt.Sprint(c.path, "/transcript?types=user_message&after=", second.After)))

	session := get[listedSession](c, c.path)
	assert.Equal(t, 2, session.Spend.Requests)
	for _, run := range []string{"not-a-run", "11111111-2222-3333-4444-555555555555"} {
		c.refused(404, "no such turn", "GET", c.path+"/result?run_id="+run, "")
	}
	c.refused(400, "seconds", "GET", c.path+"/result?wait=NaN", "")
}

func TestASleeperIsExplainedForkedCancelledAndRemoved(t *testing.T) {
	c := newUser(t, modeltest.Code("open('note.txt', 'w').write('kept')\nawait runtime.wait(reason='the parcel')"))
	receipt := c.turn("")
	asleep := ask[api.State](c, 202, "GET", c.path+"/result?wait=300&until_asleep=true", "")
	assert.Equal(t, api.State{Status: api.StatusYielded, Step: 1, Reason: "the parcel"}, asleep)
	why := get[explanation](c, c.path+"/why")
	assert.Equal(t, starter.AwaitsWake, why.WaitingFor)
	assert.Contains(t, why.Text, "is asleep")

	fork := fmt.Sprintf(`{"name": "%s-fork", "step": 1}`, c.session)
	assert.Equal(t, 1, ask[starter.Fork](c, 201, "POST", c.path+"/fork", fork).Step)
	c.refused(400, "pick another", "POST", c.path+"/fork", fork)
	c.refused(400, `unknown key "stop"`, "POST", c.path+"/fork", `{"name": "x", "stop": 1}`)
	c.refused(400, "step: got a JSON string", "POST", c.path+"/fork", `{"name": "x", "step": "1"}`)

	assert.Equal(t, api.StatusCancelled, ask[sessions.Cancellation](c, 200, "POST", c.path+"/cancel", "").Status)
	assert.Equal(t, api.StatusCancelled, c.result(receipt).Status)

	ask[starter.Schedule](c, 201, "POST", "/v1/schedules", fmt.Sprintf(`{"session": %q, "every": "1d"}`, c.session))
	assert.True(t, ask[removed](c, 200, "DELETE", c.path, "").Removed)
	c.refused(404, "there is no session", "GET", c.path, "")
	assert.Empty(t, c.pagesOf("id", "/v1/schedules?session="+c.session), "nothing is left to bring it back")
	assert.Equal(t, "kept", c.call("GET", c.path+"-fork/files/note.txt", "").body)
}

func TestAParentsHoldsIncludeItsChildrens(t *testing.T) {
	c := newUser(t)
	scripts.Store(c.session, func(r modeltest.Request) modeltest.Reply {
		if strings.Contains(string(r.Body), "be the parent") {
			return modeltest.Code("await runtime.spawn('speak')\nawait runtime.wait()")
		}
		return modeltest.Code("open('a.txt', 'w').write('as sent')\nawait local.send('one', files=['a.txt'])\nawait local.send('two')\n" +
			"open('a.txt', 'w').write('changed')\nawait runtime.wait()")
	})
	c.post("/turns", fmt.Sprintf(`{"prompt": "be the parent", "agent": "support", "model": %q}`, c.model))
	var children []listedSession
	c.eventually(func() bool {
		children = get[[]listedSession](c, "/v1/sessions?status=yielded&parent="+c.session)
		return len(children) == 1
	})
	assert.Equal(t, 2, children[0].Holds)
	assert.Equal(t, "one | two", c.pagesOf("text", "/v1/held?limit=1&session="+c.session))

	hold := "/v1/held/" + get[[]store.FollowUp](c, "/v1/held?session="+c.session)[0].ID
	assert.Equal(t, "as sent", c.call("GET", hold+"/files/a.txt", "").body)
	c.refused(404, "no file", "GET", hold+"/files/b.txt", "")
	assert.Len(t, ask[sessions.Cancellation](c, 200, "POST", c.path+"/cancel", "").Holds, 2)
	assert.True(t, get[store.FollowUp](c, hold).Verdict.Cancelled)
}

func TestSchedulesAreAddedPagedAndRemoved(t *testing.T) {
	c := newUser(t)
	add := func(id, keys string) string {
		return fmt.Sprintf(`{"id": "%s-%s", "session": %[1]q, "turn_input": {"model": %[3]q}, %s}`, c.session, id, c.model, keys)
	}
	assert.NotEmpty(t, ask[starter.Schedule](c, 201, "POST", "/v1/schedules", add("b", `"cron": "@yearly", "tz": "UTC", "text": "Report."`)).Next)
	ask[starter.Schedule](c, 201, "POST", "/v1/schedules", add("a", `"every": 86400`))
	assert.Equal(t, "a | b", c.pagesOf("id", "/v1/schedules?limit=1&session="+c.session))
	ask[removed](c, 200, "DELETE", "/v1/schedules/"+c.session+"-a", "")
	assert.Equal(t, "b", c.pagesOf("id", "/v1/schedules?session="+c.session))

	c.refused(400, "give one of them", "POST", "/v1/schedules", add("c", `"text": "When?"`))
	c.refused(400, `unknown key "evry"`, "POST", "/v1/schedules", add("c", `"evry": "1h"`))
	c.refused(400, "no profile", "POST", "/v1/schedules", `{"session": "s", "every": "1h", "turn_input": {"agent": "nobody"}}`)
}

func TestEachKindOfThingIsMissedInItsOwnWords(t *testing.T) {
	c := newUser(t)
	for _, row := range new(Handler).routes() {
		if !wildcard.MatchString(row.path) || row.method == "PUT" || slices.Contains([]string{"startTurn", "wakeSession", "connectProgram"}, row.id) {
			continue
		}
		want := map[string]string{
			"sessions": "session", "held": "no hold", "schedules": "no schedule", "chains": "no saved chain", "templates": "no template",
			"runs": "no run", "batches": "no batch", "agents": "an agent",
		}[strings.Split(row.path, "/")[2]]
		body := map[string]string{"forkSession": `{"name": "new"}`}[row.id]
		message := ask[problem](c, 404, row.method, wildcard.ReplaceAllString(row.path, c.session), body).Error
		assert.Contains(t, message, want, row.id)
		assert.Contains(t, message, c.session, row.id)
		c.refused(400, "plain text", row.method, wildcard.ReplaceAllString(row.path, "%ff"), body)
	}
}

func TestTheServerDescribesItselfAndItsAgents(t *testing.T) {
	c := newUser(t)
	info := get[Info](c, "/v1/info")
	assert.Equal(t, Info{Version: info.Version, Namespace: "default", TaskQueue: api.DefaultTaskQueue, TemporalUIURL: info.TemporalUIURL}, info)
	assert.Regexp(t, `^http://`, info.TemporalUIURL)

	assert.Equal(t, http.StatusNoContent, c.call("PUT", "/v1/agents/"+c.session, `{"max_steps": 3}`).status)
	assert.Subset(t, strings.Split(c.pagesOf("name", "/v1/agents?limit=1"), " | "), []string{"support", c.session})
	assert.Equal(t, http.StatusNoContent, c.call("DELETE", "/v1/agents/"+c.session, "").status)
}

// eventually asks until the answer is yes. The caller's context ends a wait that would not.
func (c *caller) eventually(done func() bool) {
	c.Helper()
	for !done() {
		time.Sleep(20 * time.Millisecond)
	}
}
