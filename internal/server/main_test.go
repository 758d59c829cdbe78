package server

import (
	"bufio"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/client"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/data/sessions"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/store/sqlite"
)

const token = "a-token-for-the-tests"

// All tests share one engine, and its store and stand-in model.
var (
	temporal client.Client
	db       store.Store
	// consoleURL is that of the engine's own server, which has all of the product's rules.
	consoleURL string
	// listenURL is the same server's port that asks for a token.
	listenURL string
	// scripts maps a model's name to the function that answers for it.
	scripts sync.Map
)

func TestMain(m *testing.M) {
	model := modeltest.Start(func(r modeltest.Request) modeltest.Reply {
		script, _ := scripts.Load(r.Model)
		return script.(func(modeltest.Request) modeltest.Reply)(r)
	})
	defer model.Close()
	scripts.Store("shop", func(modeltest.Request) modeltest.Reply { return modeltest.Text("Noted.") })
	engine, err := testenv.StartEngine(testenv.Options{
		Args: []string{"--listen", "0"}, Env: []string{"OPENAI_BASE_URL=" + model.URL, "DORMOUSE_LISTEN_TOKEN=" + token},
		Config: `agents: {support: {review: person},
  shop: {model: openai/shop, review: {rules: [{hold: "^hold"}, {reject: "^reject", reason: SECRET}]}}}`,
	})
	if err != nil {
		log.Panic(err)
	}
	defer engine.Close()
	if temporal, err = client.Dial(client.Options{HostPort: engine.Address, Logger: testenv.Silent}); err != nil {
		log.Panic(err)
	}
	defer temporal.Close()
	if db, err = sqlite.Open(context.Background(), filepath.Join(engine.DataDir, "store.db")); err != nil {
		log.Panic(err)
	}
	defer db.Close()
	consoleURL = engine.ConsoleURL
	ready, _ := engine.Process.Output()
	_, listenURL, _ = strings.Cut(strings.TrimSpace(ready), "HTTP API at ")
	if m.Run() == 0 {
		served().requireAllTried()
	}
}

// caller has a server, a session and a model of its own.
type caller struct {
	*testing.T
	ctx                  context.Context
	client               *starter.Client
	handler              *Handler
	url                  string
	session, path, model string
	stop                 func()
}

func newCaller(t *testing.T, replies ...modeltest.Reply) *caller {
	t.Helper()
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Timeout)
	t.Cleanup(cancel)
	name := rand.Text()
	c := &caller{T: t, ctx: ctx, session: name, path: "/v1/sessions/" + name, model: "openai/" + name}
	if len(replies) == 0 {
		scripts.Store(name, func(modeltest.Request) modeltest.Reply { return modeltest.Text("Noted.") })
	} else {
		scripts.Store(name, modeltest.Script(replies...))
	}
	c.serve(db)
	return c
}

// newUser is [newCaller] for the engine's own server.
func newUser(t *testing.T, replies ...modeltest.Reply) *caller {
	t.Helper()
	c := newCaller(t, replies...)
	c.url = consoleURL
	return c
}

// serve starts a server that knows nothing of any earlier one.
func (c *caller) serve(s store.Store) {
	c.client = starter.New(temporal, s, starter.Options{})
	handler, err := New(Config{Client: c.client, Data: Data{Store: s, Sessions: sessions.New(temporal, s, "")}, Token: token, Logger: testenv.Silent, Admit: func(_ context.Context, _ store.Session, in api.TurnInput) error {
		switch in.Agent {
		case "nobody":
			return limits.Invalidf("there is no such profile")
		case "unreadable":
			return errors.New("the store at /private is locked")
		}
		return nil
	}})
	require.NoError(c, err)
	handler.streams, handler.keepAlive = make(chan struct{}, 3), 100*time.Millisecond
	listener, err := new(net.ListenConfig).Listen(c.ctx, "tcp", "127.0.0.1:0")
	require.NoError(c, err)
	ctx, cancel := context.WithCancel(c.ctx)
	var serving sync.WaitGroup
	serving.Go(func() { assert.NoError(c, handler.Serve(ctx, listener)) })
	c.handler, c.url, c.stop = handler, "http://"+listener.Addr().String(), func() { cancel(); serving.Wait() }
	c.Cleanup(c.stop)
}

// do sends the token, and then the headers, which come as names and values.
func (c *caller) do(method, path string, body io.Reader, headers ...string) *http.Response {
	c.Helper()
	request, err := http.NewRequestWithContext(c.ctx, method, c.url+path, body)
	require.NoError(c, err)
	request.Header.Set("Authorization", "Bearer "+token)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Do(request)
	require.NoError(c, err)
	return response
}

type reply struct {
	status int
	header http.Header
	body   string
}

func (c *caller) call(method, path, body string, headers ...string) reply {
	c.Helper()
	response := c.do(method, path, strings.NewReader(body), headers...)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	require.NoError(c, err)
	assert.True(c, json.Valid(data) || len(data) == 0 || response.Header.Get("Content-Disposition") != "", "%s", data)
	if response.Request.Header.Get("Authorization") == "Bearer "+token { // Other tokens get less than the document says.
		served().check(c.T, response, body, data)
	}
	return reply{response.StatusCode, response.Header, string(data)}
}

// post requires the message to be accepted.
func (c *caller) post(route, body string, headers ...string) reply {
	c.Helper()
	r := c.call("POST", c.path+route, body, headers...)
	require.Equal(c, http.StatusAccepted, r.status, r.body)
	return r
}

// settles waits for the session to have a status, and returns the run that it is in.
func (c *caller) waitForStatus(status api.Status) string {
	c.Helper()
	for {
		var row store.Session
		require.NoError(c, json.Unmarshal([]byte(c.call("GET", c.path, "").body), &row))
		if row.Status == status {
			return row.Owner
		}
		require.NotEqual(c, api.StatusFailed, row.Status, row.Reason)
		time.Sleep(20 * time.Millisecond)
	}
}

// heard returns the session's prompts and wakes.
func (c *caller) heard() (texts []string) {
	c.Helper()
	for event, err := range c.client.Events(c.ctx, c.session, 0) {
		require.NoError(c, err)
		if message, ok := event.Body.(store.UserMessage); ok {
			texts = append(texts, message.Text)
		}
	}
	return texts
}

// frame is a server-sent event.
type frame struct{ id, event, data string }

type feed struct {
	*testing.T
	io.Closer
	lines *bufio.Scanner
	// whole means that the stream has the server's own token, and so is as the document says.
	whole bool
}

func (c *caller) follow(query string, headers ...string) feed {
	c.Helper()
	response := c.do("GET", c.path+"/events"+query, nil, headers...)
	c.Cleanup(func() { response.Body.Close() })
	require.Equal(c, "text/event-stream", response.Header.Get("Content-Type"))
	return feed{c.T, response.Body, bufio.NewScanner(response.Body), response.Request.Header.Get("Authorization") == "Bearer "+token}
}

// until returns the events up to and including the first frame whose lines hold text. With "", it
// reads to the stream's end.
func (f feed) until(text string) (frames []frame) {
	f.Helper()
	fields, found := map[string]string{}, false
	for f.lines.Scan() {
		if line := f.lines.Text(); line != "" {
			name, value, _ := strings.Cut(line, ": ")
			fields[name], found = value, found || text != "" && strings.Contains(line, text)
			continue
		}
		if fields["event"] != "" && f.whole {
			served().checkEvent(f.T, fields["event"], fields["data"])
		}
		if fields["event"] != "" {
			frames = append(frames, frame{id: fields["id"], event: fields["event"], data: fields["data"]})
		}
		if clear(fields); found {
			return frames
		}
	}
	require.NoError(f, f.lines.Err(), "after %v", frames)
	require.Empty(f, text, "the stream ended first, after %v", frames)
	return frames
}
