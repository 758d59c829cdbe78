package openai_test

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/llm/openai"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var hello = llm.Request{Model: "m", Messages: []llm.Message{{Role: llm.RoleUser, Content: "hi"}}}

func provider(t testing.TB, config openai.Config) *openai.Provider {
	t.Helper()
	p, err := openai.New(config)
	require.NoError(t, err)
	return p
}

// serve starts a server that has read each request before handle sees it.
func serve(t testing.TB, handle http.HandlerFunc) string {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		handle(w, r)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

// send writes text to the client at once.
func send(w http.ResponseWriter, text string) {
	_, _ = io.WriteString(w, text)
	_ = http.NewResponseController(w).Flush()
}

// receive returns what the provider makes of a response with this body.
func receive(t *testing.T, body string) (llm.Response, error) {
	t.Helper()
	url := serve(t, func(w http.ResponseWriter, _ *http.Request) { send(w, body) })
	return provider(t, openai.Config{BaseURL: url}).Generate(t.Context(), hello, nil)
}

func failure(t *testing.T, err error, kind llm.ErrorKind) *llm.Error {
	t.Helper()
	var failure *llm.Error
	require.ErrorAs(t, err, &failure)
	assert.Equal(t, kind, failure.Kind, failure.Message)
	return failure
}

func event(payload string) string { return "data: " + payload + "\n\n" }
func delta(fields string) string  { return event(`{"choices":[{"delta":{` + fields + `}}]}`) }
func call(fields string) string   { return delta(`"tool_calls":[{` + fields + `}]`) }
func text(content string) string  { return delta(`"content":` + quote(content)) }

func quote(text string) string {
	data, _ := json.Marshal(text)
	return string(data)
}

var (
	stop = event(`{"choices":[{"delta":{},"finish_reason":"stop"}]}`)
	done = event("[DONE]")
	end  = stop + done
)

func TestReplyIsStreamedAndReturned(t *testing.T) {
	reply := modeltest.Code("1", "2")
	reply.Reasoning, reply.Content = "hm", "ok"
	reply.Usage = &llm.Usage{InputTokens: 9, OutputTokens: 7, CachedTokens: 3, ReasoningTokens: 2}
	server := modeltest.New(t, modeltest.Script(reply))

	var deltas []llm.Delta
	response, err := provider(t, openai.Config{BaseURL: server.URL}).
		Generate(t.Context(), hello, func(d llm.Delta) { deltas = append(deltas, d) })

	require.NoError(t, err)
	assert.Equal(t, llm.Response{
		Message: llm.Message{Role: llm.RoleAssistant, Reasoning: "hm", Content: "ok", ToolCalls: []llm.ToolCall{
			{ID: "call_1", Name: "python", Arguments: `{"code":"1"}`},
			{ID: "call_2", Name: "python", Arguments: `{"code":"2"}`},
		}},
		FinishReason: "tool_calls",
		Usage:        reply.Usage,
	}, response)
	assert.Equal(t, []llm.Delta{
		{Kind: llm.DeltaReasoning, Text: "h"}, {Kind: llm.DeltaReasoning, Text: "m"},
		{Kind: llm.DeltaContent, Text: "o"}, {Kind: llm.DeltaContent, Text: "k"},
		{Kind: llm.DeltaArguments, Text: `{"code`}, {Kind: llm.DeltaArguments, Text: `":"1"}`},
		{Kind: llm.DeltaArguments, Call: 1, Text: `{"code`}, {Kind: llm.DeltaArguments, Call: 1, Text: `":"2"}`},
	}, deltas)
}

func TestCancelClosesTheRequest(t *testing.T) {
	t.Run("in the middle of the stream", func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		server := modeltest.New(t, modeltest.Script(modeltest.Reply{Content: "a", Hang: true}))
		_, err := provider(t, openai.Config{BaseURL: server.URL}).Generate(ctx, hello, func(llm.Delta) { cancel() })
		assert.Equal(t, context.Canceled, err)
		<-server.Await(t, 1).Gone
	})
	t.Run("before any answer", func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		server := modeltest.New(t, func(req modeltest.Request) modeltest.Reply {
			cancel()
			<-req.Gone
			return modeltest.Reply{}
		})
		_, err := provider(t, openai.Config{BaseURL: server.URL}).Generate(ctx, hello, nil)
		assert.Equal(t, context.Canceled, err)
		<-server.Await(t, 1).Gone
	})
}

func TestSilenceIsTransient(t *testing.T) {
	for name, handle := range map[string]http.HandlerFunc{
		"before the headers":     func(http.ResponseWriter, *http.Request) {},
		"before the first token": func(w http.ResponseWriter, _ *http.Request) { send(w, delta(`"role":"assistant"`)) },
		"in the middle":          func(w http.ResponseWriter, _ *http.Request) { send(w, text("a")) },
		"behind endless keep-alives": func(w http.ResponseWriter, r *http.Request) {
			for r.Context().Err() == nil {
				send(w, ": ping\n\n"+text(""))
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			url := serve(t, func(w http.ResponseWriter, r *http.Request) {
				handle(w, r)
				<-r.Context().Done()
			})
			_, err := provider(t, openai.Config{BaseURL: url, IdleTimeout: 10 * time.Millisecond}).Generate(t.Context(), hello, nil)
			assert.Contains(t, failure(t, err, llm.Transient).Message, "went silent")
		})
	}
}

func TestServerThatStaysOpenAfterDoneIsLeft(t *testing.T) {
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		send(w, text("a")+end)
		<-r.Context().Done()
	})
	response, err := provider(t, openai.Config{BaseURL: url, IdleTimeout: time.Hour}).Generate(t.Context(), hello, nil)
	require.NoError(t, err)
	assert.Equal(t, "a", response.Message.Content)
}

func TestConnectionIsReusedUnlessTheServerHangsUp(t *testing.T) {
	for name, want := range map[string][]bool{"nginx": {false, true, true}, "llama.cpp": {false, false, false}} {
		t.Run(name, func(t *testing.T) {
			first := modeltest.Reply{Content: "a", Header: http.Header{"Server": {name}}}
			server := modeltest.New(t, modeltest.Sequence(first, modeltest.Refusal(500, "no")))
			p := provider(t, openai.Config{BaseURL: server.URL})
			var reused []bool
			ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{
				GotConn: func(info httptrace.GotConnInfo) { reused = append(reused, info.Reused) },
			})
			for range 3 {
				_, _ = p.Generate(ctx, hello, nil)
			}
			assert.Equal(t, want, reused)
		})
	}
}

func TestReplyThatNeverEndsIsCapped(t *testing.T) {
	filler := strings.Repeat("a", 1<<20)
	for name, chunk := range map[string]string{
		"text":     text(filler),
		"calls":    delta(`"tool_calls":[` + strings.Repeat(`{"id":"a","index":0},{"id":"b"},{"id":"c","index":0},`, 1000) + `{}]`),
		"one line": filler,
	} {
		t.Run(name, func(t *testing.T) {
			url := serve(t, func(w http.ResponseWriter, r *http.Request) {
				for r.Context().Err() == nil {
					send(w, chunk)
				}
			})
			_, err := provider(t, openai.Config{BaseURL: url}).Generate(t.Context(), hello, nil)
			assert.Contains(t, failure(t, err, llm.Permanent).Message, "MiB")
		})
	}
}

func TestCheckGoesByTheListOfModels(t *testing.T) {
	const key = "sk-0123456789"
	for name, c := range map[string]struct {
		status     int
		body, want string
	}{
		"listed":                {200, `{"data":[{"id":"small"},{"id":"mini"}]}`, ""},
		"listed under a folder": {200, `{"data":[{"id":"small"},{"id":"models/mini"}]}`, ""},
		"the only model":        {200, `{"data":[{"id":"model.gguf"}]}`, ""},
		"an unreadable list":    {200, `ok`, ""},
		"not listed":            {200, `{"data":[{"id":"small"},{"id":"large"}]}`, `does not list "mini"; pick one that it has, such as "small"`},
		"the end of a name":     {200, `{"data":[{"id":"small"},{"id":"gpt-4o-mini"}]}`, `does not list "mini"`},
		"a bad key":             {401, `{"error":{"message":"Incorrect API key: ` + key + `"}}`, "Incorrect API key: [redacted]"},
	} {
		t.Run(name, func(t *testing.T) {
			url := serve(t, func(w http.ResponseWriter, r *http.Request) {
				assert.Equal(t, "GET /v1/models", r.Method+" "+r.URL.Path)
				assert.Equal(t, "Bearer "+key, r.Header.Get("Authorization"))
				w.WriteHeader(c.status)
				send(w, c.body)
			})
			err := provider(t, openai.Config{BaseURL: url + "/v1", APIKey: key}).Check(t.Context(), "mini")
			if c.want == "" {
				require.NoError(t, err)
			} else {
				require.ErrorContains(t, err, c.want)
			}
		})
	}
}
