package ollama_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/llm/ollama"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	half = `{"message":{"content":"a"}}` + "\n"
	done = `{"done":true}`
)

var hello = llm.Request{Model: "m", Messages: []llm.Message{{Role: llm.RoleUser, Content: "hi"}}}

// A fake is an Ollama that gives one answer to every chat.
type fake struct {
	version string // none if empty
	status  int
	body    string
	hang    bool
	shown   string // the answer of /api/show, if it has one

	request       atomic.Value
	versionChecks atomic.Int32
}

func (f *fake) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch {
	case r.URL.Path == "/api/version" && f.version != "":
		f.versionChecks.Add(1)
		fmt.Fprintf(w, `{"version":%q}`, f.version)
	case r.URL.Path == "/api/show" && f.shown != "":
		fmt.Fprint(w, f.shown)
	case r.URL.Path == "/api/chat":
		body, _ := io.ReadAll(r.Body)
		f.request.Store(string(body))
		w.WriteHeader(max(f.status, http.StatusOK))
		fmt.Fprint(w, f.body)
		if f.hang {
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		}
	default:
		http.NotFound(w, r)
	}
}

func (f *fake) start(t *testing.T, config ollama.Config) *ollama.Provider {
	t.Helper()
	server := httptest.NewServer(f)
	t.Cleanup(server.Close)
	config.Host = server.URL + config.Host
	p, err := ollama.New(config)
	require.NoError(t, err)
	return p
}

func TestHostIsReadAsOllamaReadsIt(t *testing.T) {
	for host, want := range map[string]string{
		"":                          "http://127.0.0.1:11434",
		":1234":                     "http://127.0.0.1:1234",
		"0.0.0.0":                   "http://127.0.0.1:11434",
		"[::]:1234":                 "http://[::1]:1234",
		"::1":                       "http://[::1]:11434",
		"[::1]":                     "http://[::1]:11434",
		"example.com":               "http://example.com:11434",
		`" example.com:1234/ "`:     "http://example.com:1234",
		"http://example.com":        "http://example.com:80",
		"https://example.com/llms/": "https://example.com:443/llms",
		"ollama.com":                "https://ollama.com:443",
	} {
		p, err := ollama.New(ollama.Config{Host: host})
		require.NoError(t, err, host)
		assert.Equal(t, want, p.URL(), host)
	}
	for _, host := range []string{":66000", "localhost:port", "ftp://localhost:1", "http://me:secret@localhost"} {
		_, err := ollama.New(ollama.Config{Host: host})
		require.ErrorContains(t, err, "OLLAMA_HOST", host)
		assert.NotContains(t, err.Error(), "secret")
	}
}

func TestRequestForbidsTrimming(t *testing.T) {
	server := &fake{body: done}
	_, err := server.start(t, ollama.Config{ContextLength: 8192}).Generate(t.Context(), llm.Request{
		Model: "m",
		Messages: []llm.Message{
			{Role: llm.RoleAssistant, Reasoning: "hm", ToolCalls: []llm.ToolCall{
				{ID: "a", Name: "f", Arguments: `{"n":1}`}, {ID: "b", Name: "g", Arguments: `{"n`},
			}},
			{Role: llm.RoleTool, ToolCallID: "b", Content: "ok"},
		},
		Tools:   []llm.Tool{{Name: "f", Parameters: json.RawMessage(`{"type":"object"}`)}},
		Options: llm.Options{Temperature: new(0.0), MaxTokens: 5, Stop: []string{"x"}, ReasoningEffort: "none"},
	}, nil)

	require.NoError(t, err)
	assert.JSONEq(t, `{
		"model": "m", "truncate": false, "shift": false, "think": false,
		"options": {"temperature": 0, "num_predict": 5, "num_ctx": 8192, "stop": ["x"]},
		"tools": [{"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}],
		"messages": [
			{"role": "assistant", "content": "", "thinking": "hm", "tool_calls": [
				{"id": "a", "function": {"index": 0, "name": "f", "arguments": {"n": 1}}},
				{"id": "b", "function": {"index": 1, "name": "g", "arguments": {}}}
			]},
			{"role": "tool", "content": "ok", "tool_call_id": "b", "tool_name": "g"}
		]
	}`, server.request.Load().(string))
}

func TestOnlyAServerThatWouldTrimIsRefused(t *testing.T) {
	for version, refused := range map[string]bool{"0.9.6": true, "0.12.5": true, "0.12.6-rc0": false, "1.0.0": false, "0.0.0": false} {
		t.Run(version, func(t *testing.T) {
			server := &fake{version: version, body: done}
			p := server.start(t, ollama.Config{})
			_, first := p.Generate(t.Context(), hello, nil)
			_, second := p.Generate(t.Context(), hello, nil)
			if refused {
				assert.ErrorContains(t, first, "upgrade it to 0.12.6")
				assert.Equal(t, first, second)
				assert.Nil(t, server.request.Load())
			} else {
				assert.NoError(t, first)
				assert.NoError(t, second)
				assert.EqualValues(t, 1, server.versionChecks.Load())
			}
		})
	}
}

func TestReplyIsStreamedAndReturned(t *testing.T) {
	server := &fake{body: `{"message":{"thinking":"hm"}}` + "\n\n" + half +
		`{"message":{"tool_calls":[{"function":{"name":"f","arguments":{"n":1}}},{"id":"b","function":{"name":"f","arguments":{}}}]}}` + "\n" +
		`{"done":true,"done_reason":"length","prompt_eval_count":9,"eval_count":4}`}
	var deltas []llm.Delta
	response, err := server.start(t, ollama.Config{}).Generate(t.Context(), hello, func(d llm.Delta) { deltas = append(deltas, d) })

	require.NoError(t, err)
	assert.Equal(t, llm.Response{
		Message: llm.Message{Role: llm.RoleAssistant, Reasoning: "hm", Content: "a", ToolCalls: []llm.ToolCall{
			{Name: "f", Arguments: `{"n":1}`}, {ID: "b", Name: "f", Arguments: "{}"},
		}},
		FinishReason: llm.FinishLength,
		Usage:        &llm.Usage{InputTokens: 9, OutputTokens: 4},
	}, response)
	assert.Equal(t, []llm.Delta{
		{Kind: llm.DeltaReasoning, Text: "hm"}, {Kind: llm.DeltaContent, Text: "a"},
		{Kind: llm.DeltaArguments, Text: `{"n":1}`}, {Kind: llm.DeltaArguments, Call: 1, Text: "{}"},
	}, deltas)
}

func TestFailureSaysWhatToDo(t *testing.T) {
	for name, tt := range map[string]struct {
		server  *fake
		config  ollama.Config
		kind    llm.ErrorKind
		message string
	}{
		"a missing model": {
			server: &fake{status: 404, body: `{"error":"model 'm' not found"}`},
			kind:   llm.Permanent, message: "model 'm' not found; run `ollama pull m`",
		},
		"a model with no tools": {
			server: &fake{status: 400, body: `{"error":"m does not support tools"}`},
			kind:   llm.Permanent, message: "ollama show",
		},
		"a long prompt": {
			server: &fake{status: 400, body: `{"error":"the input length exceeds the context length"}`},
			kind:   llm.Overflow, message: "OLLAMA_CONTEXT_LENGTH",
		},
		"a long prompt, in the runner's words": {
			server: &fake{status: 400, body: `{"error":"{\"error\":{\"message\":\"too long\",\"type\":\"exceed_context_size_error\"}}"}`},
			config: ollama.Config{ContextLength: 8},
			kind:   llm.Overflow, message: "too long; raise the provider's context length",
		},
		"a host that ends in /v1": {server: &fake{}, config: ollama.Config{Host: "/v1"}, kind: llm.Permanent, message: "OLLAMA_HOST"},
		"a full queue":            {server: &fake{status: 503, body: `{"error":"busy"}`}, kind: llm.Transient, message: "busy"},
		"an error in the stream":  {server: &fake{body: half + `{"error":"crashed"}`}, kind: llm.Transient, message: "crashed"},
		"a cut stream":            {server: &fake{body: half}, kind: llm.Transient, message: "before the reply was complete"},
		"a silent stream": {
			server: &fake{body: half, hang: true}, config: ollama.Config{IdleTimeout: 20 * time.Millisecond},
			kind: llm.Transient, message: "went silent",
		},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := tt.server.start(t, tt.config).Generate(t.Context(), hello, nil)
			var failure *llm.Error
			require.ErrorAs(t, err, &failure)
			assert.Equal(t, tt.kind, failure.Kind)
			assert.Contains(t, failure.Message, tt.message)
		})
	}
}

func TestStoppedServerIsUnreachable(t *testing.T) {
	server := httptest.NewServer(nil)
	server.Close()
	p, err := ollama.New(ollama.Config{Host: server.URL})
	require.NoError(t, err)

	_, err = p.Generate(t.Context(), hello, nil)
	var failure *llm.Error
	require.ErrorAs(t, err, &failure)
	assert.Equal(t, llm.Unreachable, failure.Kind)
	assert.Contains(t, failure.Message, "ollama serve")
}

func TestCancelEndsTheCall(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	server := &fake{body: half, hang: true}
	_, err := server.start(t, ollama.Config{}).Generate(ctx, hello, func(llm.Delta) { cancel() })
	assert.Equal(t, context.Canceled, err)
}

func TestOnlyAModelWithVisionIsSentPictures(t *testing.T) {
	req := llm.Request{Model: "m", Messages: []llm.Message{{Role: llm.RoleTool, Content: "ran", Attachments: []llm.Attachment{
		{Name: "a.png", MediaType: "image/png", Data: []byte("png")}, {Name: "b.pdf", MediaType: llm.PDF},
	}}}}
	for capabilities, want := range map[string]struct {
		sent   string
		unseen []string
	}{
		`["tools","vision"]`: {`[picture: a.png]","images":["cG5n"]}`, []string{"b.pdf"}},
		`["tools"]`:          {"[picture: a.png] You cannot see this file", []string{"a.png", "b.pdf"}},
	} {
		f := &fake{body: done, shown: `{"capabilities":` + capabilities + `}`}
		response, err := f.start(t, ollama.Config{}).Generate(t.Context(), req, nil)
		require.NoError(t, err)
		assert.Contains(t, f.request.Load(), want.sent)
		assert.Equal(t, want.unseen, response.Unseen)
	}
}

func TestCheckAsksAfterTheModelWithoutRunningIt(t *testing.T) {
	for name, c := range map[string]struct{ version, model, want string }{
		"pulled":        {"0.24.0", "qwen3", ""},
		"not pulled":    {"0.24.0", "llama3", "ollama pull llama3"},
		"an old server": {"0.12.5", "qwen3", "upgrade it to 0.12.6"},
	} {
		t.Run(name, func(t *testing.T) {
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.URL.Path == "/api/version" {
					fmt.Fprintf(w, `{"version":%q}`, c.version)
					return
				}
				assert.Equal(t, "POST /api/show", r.Method+" "+r.URL.Path)
				var asked struct{ Model string }
				assert.NoError(t, json.NewDecoder(r.Body).Decode(&asked))
				if asked.Model != "qwen3" {
					http.Error(w, `{"error":"model '`+asked.Model+`' not found"}`, http.StatusNotFound)
				}
			}))
			defer server.Close()
			p, err := ollama.New(ollama.Config{Host: server.URL})
			require.NoError(t, err)

			if err := p.Check(t.Context(), c.model); c.want == "" {
				require.NoError(t, err)
			} else {
				require.ErrorContains(t, err, c.want)
			}
		})
	}
}
