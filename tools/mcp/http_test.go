package mcp_test

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/mcptest"
	"github.com/dormouse/dormouse/tools/mcp"
)

const key = "s3cret-key"

func withKey(address string) mcp.Server {
	return mcp.Server{URL: address + "/" + key + "-path?key=" + key + "-query", Headers: map[string]string{
		"Authorization":   "Bearer " + key,
		"Idempotency-Key": "1", // With this, net/http takes a POST for one that it may send again.
	}}
}

func status(code int) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) { http.Error(w, r.Header.Get("Authorization"), code) }
}

func TestFailedCallIsSentOnceAndSaysIfItMayHaveRun(t *testing.T) {
	for name, tt := range map[string]struct {
		fault   http.HandlerFunc
		notSent bool
	}{
		"the connection drops":  {fault: func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }},
		"the stream ends early": {fault: func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Content-Type", "text/event-stream") }},
		"a gateway gives up":    {fault: status(http.StatusGatewayTimeout)},
		"the session has ended": {fault: status(http.StatusNotFound), notSent: true},
		"the key has expired":   {fault: status(http.StatusUnauthorized), notSent: true},
	} {
		t.Run(name, func(t *testing.T) {
			var broken atomic.Bool
			var posts atomic.Int32
			server := handler(mcptest.New(), nil)
			web := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if broken.Load() && r.Method == http.MethodPost {
					posts.Add(1)
					tt.fault(w, r)
					return
				}
				server.ServeHTTP(w, r)
			}))
			set := open(t, servers{"s": withKey(web.URL)}, "s")
			broken.Store(true)
			_, err := set.Call(t.Context(), "recall", "")
			if tt.notSent {
				require.ErrorIs(t, err, mcp.ErrNotSent)
			} else {
				assertUnknown(t, err)
			}
			assert.NotContains(t, err.Error(), key)
			assert.EqualValues(t, 1, posts.Load())
		})
	}
}

func TestStoppedServerIsWorthARetry(t *testing.T) {
	web := serve(t, handler(mcptest.New(), nil))
	all := servers{"s": withKey(web.URL)}
	set := open(t, all, "s")
	web.Close()

	_, err := set.Call(t.Context(), "recall", "")
	require.ErrorIs(t, err, mcp.ErrNotSent)
	assert.NotContains(t, err.Error(), key)

	_, err = mcp.Open(t.Context(), all, []string{"s"})
	require.ErrorContains(t, err, "connection refused")
	assert.NotErrorIs(t, err, mcp.ErrInvalid)
	assert.NotContains(t, err.Error(), key)
}

func TestHeadersGoToTheirServerAlone(t *testing.T) {
	elsewhere := serve(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the redirect was followed") }))
	server := handler(mcptest.New(), nil)
	routes := http.NewServeMux()
	routes.Handle("/away", http.RedirectHandler(elsewhere.URL, http.StatusTemporaryRedirect))
	routes.Handle("/mcp", http.RedirectHandler("/mcp/", http.StatusTemporaryRedirect))
	routes.HandleFunc("/mcp/", func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+key {
			status(http.StatusUnauthorized)(w, r)
			return
		}
		server.ServeHTTP(w, r)
	})
	web := serve(t, routes)
	bearing := func(path, token string) mcp.Server {
		return mcp.Server{URL: web.URL + path, Headers: map[string]string{"Authorization": "Bearer " + token}}
	}
	all := servers{"right": bearing("/mcp", key), "wrong": bearing("/mcp", key+"2"), "away": bearing("/away", key)}

	assert.Equal(t, "nothing", call(t, open(t, all, "right"), "recall", "").Text)
	for name, want := range map[string]string{"wrong": "check the credentials", "away": "redirects elsewhere"} {
		_, err := mcp.Open(t.Context(), all, []string{name})
		require.ErrorIs(t, err, mcp.ErrInvalid)
		assert.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), key)
	}
}

func TestToolIsToldToStopBeforeTheConnectionCloses(t *testing.T) {
	started, stopped := make(chan struct{}), make(chan struct{})
	server := mcptest.New()
	sdk.AddTool(server, &sdk.Tool{Name: "work"}, func(ctx context.Context, _ *sdk.CallToolRequest, _ any) (*sdk.CallToolResult, any, error) {
		close(started)
		select {
		case <-ctx.Done():
			close(stopped)
		case <-t.Context().Done():
		}
		return nil, nil, ctx.Err()
	})
	set := open(t, servers{"s": {URL: serve(t, handler(server, nil)).URL}}, "s")
	go func() {
		<-started
		assert.NoError(t, set.Close())
	}()
	_, err := set.Call(t.Context(), "work", "")
	assertUnknown(t, err)
	awaitEnd(t, stopped)
}
