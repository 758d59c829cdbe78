package e2e_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

func receive[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(testenv.Timeout):
		require.Fail(t, "nothing came")
	}
	return value
}

func TestToolsActForTheCallersCustomerHoweverATurnStarts(t *testing.T) {
	t.Parallel()
	calls, events := make(chan string, 16), make(chan object, 16)
	shop := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/hook" {
			calls <- r.URL.Path + " for " + r.Header.Get("X-Customer")
			return
		}
		var event struct{ Data object }
		assert.NoError(t, json.NewDecoder(r.Body).Decode(&event))
		events <- event.Data
	}))
	t.Cleanup(shop.Close)
	model := modeltest.New(t, func(r modeltest.Request) modeltest.Reply {
		switch last := r.Last().Content; {
		case strings.Contains(last, "my orders"):
			return modeltest.Code(`await tools.shop.get("/orders"); await local.send("Here.")`)
		case last == "refund":
			return modeltest.Code(`await tools.shop.post("/refunds")`)
		}
		return ends
	})
	config := fmt.Sprintf(`
http: {shop: {base_url: %[1]q, methods: [GET, POST], approval: [POST], headers: {X-Customer: "${context.customer}"}}}
agents: {default: {tools: [shop], nudge: false}}
webhooks: {app: {url: "%[1]s/hook", secret: whsec_c2FtcGxl, events: [speech, held]}}`, shop.URL)
	engine := testenv.Serve(t, testenv.Options{Config: config, Env: append(standInEnv(model), "DORMOUSE_MODEL=openai/stand-in")})
	u := user{t, engine.Env, "s"}
	ordered := func(customer string) {
		t.Helper()
		assert.Equal(t, "/orders for "+customer, receive(t, calls))
		assert.Equal(t, object{"customer": customer}, receive(t, events)["context"])
	}

	assert.Contains(t, u.expect(0, "run", "-s", "s", "my orders").Stderr, `needs "customer" in the context`)
	u.expect(0, "run", "-s", "s", "--context", "customer=Ana, D=íaz", "my orders")
	ordered("Ana, D=íaz")
	u.expect(0, "run", "-s", "s", "refund")
	hold := receive(t, events)
	assert.Equal(t, object{"customer": "Ana, D=íaz"}, hold["context"])
	u.expect(0, "wake", "s", "--context", "customer=bob", "my orders")
	ordered("bob")

	forged := `{"text": "my orders", "wake_context": {"customer": "eve"}}`
	response, err := http.Post(engine.ConsoleURL+"/v1/sessions/s/wake", "application/json", strings.NewReader(forged))
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	ordered("bob")
	assert.Contains(t, u.expect(0, "held").Stdout, `for · customer="Ana, D=íaz"`)
	assert.Contains(t, u.expect(0, "show", "s").Stdout, "its context: customer=bob")

	// The session and its hold come back from a backup, in another data folder.
	u.expect(0, "follow", "s")
	backup := filepath.Join(t.TempDir(), "backup")
	u.expect(0, "backup", backup)
	require.NoError(t, engine.Stop())
	u.env = testenv.NewEnv(t).With(append(standInEnv(model), "DORMOUSE_MODEL=openai/stand-in")...)
	u.env.WriteConfig(t, config)
	u.expect(0, "restore", backup)
	u.expect(0, "approve", hold["id"].(string))
	assert.Equal(t, "/refunds for Ana, D=íaz", receive(t, calls))
	u.expect(0, "run", "-s", "s", "my orders")
	ordered("bob")

	u.expect(0, "schedule", "add", "timed", "--every", "1h", "--id", "hourly", "--context", "customer=staff", "my orders")
	assert.Contains(t, u.expect(0, "schedule", "ls").Stdout, "customer=staff")

	t.Run("the Temporal CLI", func(t *testing.T) {
		cli := temporalCLI{t, u.env.Address(), "raw"}
		cli.workflow("execute", "--task-queue", "dormouse", "--type", "AgentTurn", "--input", `{"prompt": "my orders", "context": {"customer": "cy"}}`)
		ordered("cy")
		cli.workflow("signal-with-start", "--task-queue", "dormouse", "--type", "AgentTurn", "--signal-name", "wake",
			"--signal-input", `{"text": "my orders", "context": {"customer": "eve"}}`)
		ordered("cy")
	})
}

func TestContextThatCannotWorkIsRefusedBeforeAnythingStarts(t *testing.T) {
	t.Parallel()
	u := user{t, testenv.NewEnv(t), ""}
	for want, args := range map[string][]string{
		"KEY=VALUE":       {"run", "--context", "ana", "hi"},
		"given twice":     {"chat", "--context", "a=1", "--context", "a=2"},
		"cannot be a key": {"chain", "run", "c", "--context", "=ana"},
		"not valid UTF-8": {"react", "--context", "a=\xff", "hi"},
	} {
		assert.Contains(t, u.expect(2, args...).Stderr, want)
	}
	for _, config := range []string{
		`http: {a: {base_url: "https://example.com/${context.a}"}}`,
		`mcp: {a: {url: "https://example.com", headers: {A: "${context.a}"}}}`,
		`mcp: {a: {command: [server, "--user=${context.a}"]}}`,
		`mcp: {a: {command: server, env: {A: "${context.a}"}}}`,
		`webhooks: {a: {url: "https://example.com/${context.a}", format: slack}}`,
	} {
		u.env.WriteConfig(t, config)
		assert.Contains(t, u.expect(2, "ls").Stderr, "works only in the value of an HTTP service's header", config)
	}
}

// streamEvents opens a session's event stream, and returns a function that gives the next event.
func streamEvents(t *testing.T, url string) (next func() (name string, data object), hangUp func()) {
	t.Helper()
	response, err := (&http.Client{Timeout: testenv.Timeout}).Get(url) //nolint:bodyclose // The caller hangs up.
	require.NoError(t, err)
	require.Equal(t, http.StatusOK, response.StatusCode)
	lines := bufio.NewScanner(response.Body)
	return func() (name string, _ object) {
		for lines.Scan() {
			switch field, value, _ := strings.Cut(lines.Text(), ": "); field {
			case "event":
				name = value
			case "data":
				return name, parse[object](t, value)
			}
		}
		require.Fail(t, "the stream has ended", lines.Err())
		return "", nil
	}, func() { _ = response.Body.Close() }
}

func TestChatAndAStreamThatReconnectsShowSpeechAsItIsWritten(t *testing.T) {
	t.Parallel()
	release := make(chan struct{})
	reply := says("Hello there")
	reply.Hang, reply.Release = true, release
	u := newUser(t, reply, ends)
	chat := u.start("chat", "--drafts", "--session", u.session)
	fmt.Fprintln(chat.Stdin, "hi")
	chat.WaitFor(t, "draft ┆ Hello")

	var next func() (string, object)
	var draft object
	for range 2 {
		var hangUp func()
		next, hangUp = streamEvents(t, shared.engine.ConsoleURL+"/v1/sessions/"+u.session+"/events?types=speech&drafts=true")
		defer hangUp()
		name, _ := next()
		require.Equal(t, "draft_reset", name)
		for text := ""; text != "Hello there"; text += draft["text"].(string) {
			name, draft = next()
			require.Equal(t, "draft", name)
		}
	}
	close(release)
	name, sent := next()
	_, speech := next()
	assert.Equal(t, "draft_sent", name)
	assert.Equal(t, object{"id": draft["id"], "speech_id": speech["id"]}, sent)
	result := chat.Wait(t)
	assert.Equal(t, "Hello there\n", result.Stdout)
	assert.NotContains(t, result.Stderr, "withdrawn")
}
