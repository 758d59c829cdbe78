package e2e_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/browsertest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

// hook receives a webhook's posts, and keeps the last.
type hook struct {
	*httptest.Server
	accepts atomic.Bool
	last    atomic.Pointer[string]
}

func newHook(t *testing.T) *hook {
	t.Helper()
	h := new(hook)
	h.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // One that is cut short fails the test later.
		if !h.accepts.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		h.last.Store(new(string(body)))
	}))
	t.Cleanup(h.Close)
	return h
}

func (h *hook) next(t *testing.T) string {
	t.Helper()
	until(t, "the webhook is posted to", func() bool { return h.last.Load() != nil })
	return *h.last.Swap(nil)
}

func TestHeldWebhookLinksToAPageThatDecidesThatHold(t *testing.T) {
	t.Parallel()
	phone := browsertest.Open(t, browsertest.Phone)
	app, slack := newHook(t), newHook(t)
	slack.accepts.Store(true)
	listen := fmt.Sprint("127.0.0.1:", testenv.FreePort(t))
	proxy := httptest.NewServer(http.StripPrefix("/agents", httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: listen})))
	defer proxy.Close()
	env := testenv.NewEnv(t).With(standInModel(t, says("Your refund is on its way."), ends)...).
		With("DORMOUSE_LISTEN_TOKEN="+listenToken, "HOOK_SECRET=whsec_"+strings.Repeat("a", 32))
	env.WriteConfig(t, fmt.Sprintf(`{agents: {default: {review: person}}, webhooks: {
		app: {url: %q, secret_env: HOOK_SECRET, events: [held]}, slack: {url: %q, format: slack, events: [held]}}}`, app.URL, slack.URL))
	u := user{t, env, "alice"}

	engine := u.start("serve", "--listen", listen, "--public-url", proxy.URL+"/agents/")
	engine.WaitReady(t)
	u.expect(0, "run", "--session", u.session, "Refund me.")
	body := app.next(t)
	data := parse[struct{ Data struct{ ID, Link string } }](t, body).Data
	page := proxy.URL + "/agents/hold#id=" + data.ID + "&token="
	require.True(t, strings.HasPrefix(data.Link, page), data.Link)
	inSlack := regexp.MustCompile(`Read and decide: (\S+)\n`).FindStringSubmatch(parse[object](t, slack.next(t))["text"].(string))
	require.NotNil(t, inSlack)
	assert.Contains(t, strings.ReplaceAll(inSlack[1], "&amp;", "&"), page)

	engine.Kill()
	app.last.Store(nil)
	app.accepts.Store(true)
	engine = u.start("serve", "--listen", listen)
	engine.WaitReady(t)
	assert.Equal(t, body, app.next(t), "a repeat has the first link, even from a worker with other settings")

	phone.Go(data.Link)
	phone.See("Your refund is on its way.")
	assert.Len(t, parse[[]object](t, u.expect(0, "held", "--json").Stdout), 1, "opening the link decides nothing")
	phone.Fill("Deciding as", "Dana")
	phone.Click("Approve")
	assert.Equal(t, []string{"confirmed Your refund is on its way. Dana (link)"}, verdicts(u, 1))
	until(t, "the store no longer has the links", func() bool {
		return !strings.Contains(u.expect(0, "show", u.session, "--json").Stdout, "token=")
	})

	shop := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<html><body>A shop.") }))
	defer shop.Close()
	_, made := post(t, engine, "/v1/tokens", `{"session": "alice"}`)
	phone.ExpectErrors("the page asked for http://" + listen) // To call another origin is this page's job.
	phone.Go(shop.URL)
	browsertest.Eval[bool](phone, fmt.Sprintf(`{
		const session = "http://%s/v1/sessions/alice", token = %q;
		const show = (event) => document.body.append(JSON.parse(event.data).text);
		window.events = new EventSource(session + "/events?token=" + token);
		events.addEventListener("speech", show);
		events.addEventListener("user_message", show);
		const headers = {Authorization: "Bearer " + token, "Content-Type": "application/json"};
		fetch(session + "/turns", {method: "POST", headers, body: '{"prompt": "Thanks!"}'}).then((answer) => document.body.append(answer.status));
		true }`, listen, parse[object](t, made)["token"]))
	phone.See("Your refund is on its way.", "Thanks!", "202")
	browsertest.Eval[bool](phone, "events.close(), true")

	u.expect(0, "stop")
	u.session = "bob"
	u.env = u.env.With(standInModel(t, says("Hello."), ends)...)
	u.expect(0, "run", "--session", u.session, "Hello.")
	local := parse[struct{ Data struct{ ID, Link string } }](t, app.next(t)).Data
	assert.Equal(t, u.consoleURL()+"hold#id="+local.ID, local.Link, "with no --listen, the link is the console's")

	u.expect(0, "stop")
	u.env = u.env.With("DORMOUSE_LISTEN_TOKEN=another-token-for-the-tests")
	u.start("serve", "--listen", listen).WaitReady(t)
	code, _ := getAs(t, new(net.Dialer), "http://"+listen+"/v1/held/"+data.ID+"?token="+strings.TrimPrefix(data.Link, page))
	assert.Equal(t, http.StatusUnauthorized, code, "a new API token revokes the links")
}

func TestAddressThatLinksCouldNotUseIsRefused(t *testing.T) {
	t.Parallel()
	u := user{t: t, env: testenv.NewEnv(t)}
	assert.Contains(t, u.expect(2, "serve", "--public-url", "https://agents.example").Stderr, "--public-url needs a token")
	assert.Contains(t, u.expect(2, "serve", "--public-url", "agents.example").Stderr, "starts with http")
	assert.Contains(t, u.expect(2, "serve", "--public-url", "https://agents.example/?a=b").Stderr, "a query")
	for _, command := range []string{"serve", "console"} {
		assert.Contains(t, u.expect(2, command, "--temporal-ui-url", "https://temporal.example").Stderr, "is for an outside Temporal")
	}
}
