package ollama_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/llm/ollama"
)

// A modelServer is an Ollama with one model, which refuses a prompt that does not fit its context.
type modelServer struct {
	standard, maximum int
	terse             bool // it has only /api/chat
	tokens            int  // what any prompt comes to

	mu     sync.Mutex
	loaded bool
	asked  []int
}

func (h *modelServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch route := r.Method + " " + r.URL.Path; {
	case route == "POST /api/chat":
		var chat struct {
			Truncate *bool
			Options  struct {
				NumCtx int `json:"num_ctx"`
			}
		}
		if json.NewDecoder(r.Body).Decode(&chat) != nil || chat.Truncate == nil || *chat.Truncate {
			http.Error(w, "it would be trimmed", http.StatusBadRequest)
			return
		}
		h.asked = append(h.asked, chat.Options.NumCtx)
		if h.tokens > min(cmp.Or(chat.Options.NumCtx, h.standard), h.maximum) {
			http.Error(w, `{"error":"the input length exceeds the context length"}`, http.StatusBadRequest)
			return
		}
		fmt.Fprint(w, done)
	case h.terse:
		http.NotFound(w, r)
	case route == "POST /api/show":
		fmt.Fprintf(w, `{"model_info":{"general.architecture":"q","q.vision.context_length":1,"q.context_length":%d}}`, h.maximum)
	case route == "POST /api/generate":
		h.loaded = true
		fmt.Fprint(w, done)
	case route == "GET /api/ps" && h.loaded:
		fmt.Fprintf(w, `{"models":[{"name":"other:latest","context_length":1},{"name":"m:latest","context_length":%d}]}`, h.standard)
	default:
		http.NotFound(w, r)
	}
}

func (h *modelServer) start(t *testing.T, contextLength int) *ollama.Provider {
	t.Helper()
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	p, err := ollama.New(ollama.Config{Host: server.URL, ContextLength: contextLength})
	require.NoError(t, err)
	return p
}

func saying(text string) llm.Request {
	return llm.Request{Model: "m", Messages: []llm.Message{{Role: llm.RoleUser, Content: text}}}
}

func digits(n int) llm.Request { return saying(strings.Repeat("7", n)) }

func TestWhateverMakesARequestLongGetsContext(t *testing.T) {
	const tokens = 10_000
	prose := strings.Repeat("word ", tokens)
	for name, req := range map[string]llm.Request{
		"prose":           saying(prose),
		"digits":          digits(tokens),
		"Chinese":         saying(strings.Repeat("睡", tokens)),
		"emoji":           saying(strings.Repeat("🐭", tokens/2)),
		"many messages":   {Model: "m", Messages: make([]llm.Message, tokens/5)},
		"past reasoning":  {Model: "m", Messages: []llm.Message{{Reasoning: prose}}},
		"a past call":     {Model: "m", Messages: []llm.Message{{ToolCalls: []llm.ToolCall{{Arguments: `{"a":"` + prose + `"}`}}}}},
		"tools":           {Model: "m", Tools: []llm.Tool{{Name: "f", Description: prose}}},
		"the reply asked": {Model: "m", Options: llm.Options{MaxTokens: tokens}},
	} {
		h := &modelServer{standard: 4096, maximum: 1 << 17, tokens: tokens}
		_, err := h.start(t, 0).Generate(t.Context(), req, nil)
		assert.NoError(t, err, name)
	}
}

func TestContextGrowsInFewStepsBetweenTheServersAndTheModels(t *testing.T) {
	sizes := []int{10, 3000, 5000, 10, 20_000, 35_000}
	for name, tt := range map[string]struct {
		server     *modelServer
		configured int
		want       []int
	}{
		"a small server":        {server: &modelServer{standard: 4096, maximum: 40_960}, want: []int{0, 8192, 8192, 8192, 32_768, 40_960}},
		"a roomy server":        {server: &modelServer{standard: 32_768, maximum: 1 << 17}, want: []int{0, 0, 0, 0, 0, 65_536}},
		"a small model":         {server: &modelServer{standard: 2048, maximum: 2048}, want: []int{0, 0, 0, 0, 0, 0}},
		"a proxy for chat only": {server: &modelServer{terse: true}, want: []int{0, 8192, 8192, 8192, 32_768, 65_536}},
		"a configured length":   {server: &modelServer{}, configured: 99, want: []int{99, 99, 99, 99, 99, 99}},
	} {
		p := tt.server.start(t, tt.configured)
		for _, size := range sizes {
			_, err := p.Generate(t.Context(), digits(size), nil)
			require.NoError(t, err, name)
		}
		assert.Equal(t, tt.want, tt.server.asked, name)
	}
}

func TestLowEstimateIsCorrectedByRetriesUntilTheModelIsFull(t *testing.T) {
	for tokens, want := range map[int]string{7000: "", 9000: "all the context this model has"} {
		h := &modelServer{standard: 2048, maximum: 8192, tokens: tokens}
		p := h.start(t, 0)
		var failure *llm.Error
		for range 2 {
			_, err := p.Generate(t.Context(), hello, nil)
			require.ErrorAs(t, err, &failure)
			assert.True(t, failure.Retryable())
		}
		_, err := p.Generate(t.Context(), hello, nil)
		assert.Equal(t, []int{0, 4096, 8192}, h.asked)
		if want == "" {
			assert.NoError(t, err)
			continue
		}
		require.ErrorAs(t, err, &failure)
		assert.Equal(t, llm.Overflow, failure.Kind)
		assert.Contains(t, failure.Message, want)
	}
}

func TestSchemaAndOptionsAreSent(t *testing.T) {
	server := &fake{body: done}
	p := server.start(t, ollama.Config{})
	req := hello
	req.Schema = json.RawMessage(`{"type":"array","items":{"type":"string"}}`)
	req.Options = llm.Options{
		Seed: new(0), FrequencyPenalty: new(0.0), PresencePenalty: new(0.5), TopK: 40, TypicalP: new(0.9), RepeatPenalty: new(1.1), NumThread: 4,
	}
	_, err := p.Generate(t.Context(), req, nil)
	require.NoError(t, err)
	assert.Contains(t, server.request.Load(), `"format":`+string(req.Schema))
	assert.Contains(t, server.request.Load(),
		`"options":{"seed":0,"frequency_penalty":0,"presence_penalty":0.5,"top_k":40,"typical_p":0.9,"repeat_penalty":1.1,"num_thread":4}`)

	req.Tools = []llm.Tool{{Name: "f"}}
	_, err = p.Generate(t.Context(), req, nil)
	require.NoError(t, err)
	assert.NotContains(t, server.request.Load(), "format", "it would keep the model from calling a tool")
}
