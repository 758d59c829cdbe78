package openai

import (
	"bytes"
	"context"
	"io"
	"maps"
	"net/http"

	goopenai "github.com/sashabaranov/go-openai"

	"github.com/dormouse/dormouse/llm/internal/exchange"
)

// A transport carries one call of go-openai's client, and makes up for what the
// client lacks. Its request types cannot hold a temperature of 0 or a server's
// own fields, so the body is replaced. Its errors lose the headers, so refusals
// are read here. Its reader trips on keep-alives, so the stream is tidied.
type transport struct {
	endpoint *exchange.Endpoint
	body     []byte

	call    *exchange.Call
	pending bytes.Buffer
	// done means that the stream has said that it is over, and was not merely closed.
	done bool
}

// open sends a request to one of the two APIs, and returns a function that reads each payload of the
// reply. The caller closes the transport's call.
func (t *transport) open(ctx context.Context, api API) (next func() ([]byte, error), _ error) {
	config := goopenai.DefaultConfig("")
	config.BaseURL, config.HTTPClient = t.endpoint.Public(), t
	client := goopenai.NewClientWithConfig(config)
	// Given an empty request, the client has no model name to judge by OpenAI's rules on another's server.
	if api == Responses {
		stream, err := client.CreateResponseStream(ctx, goopenai.CreateResponseRequest{})
		if err != nil {
			return nil, err
		}
		return stream.RecvRaw, nil
	}
	stream, err := client.CreateChatCompletionStream(ctx, goopenai.ChatCompletionRequest{})
	if err != nil {
		return nil, err
	}
	return stream.RecvRaw, nil
}

func (t *transport) Do(original *http.Request) (*http.Response, error) {
	req, err := http.NewRequestWithContext(original.Context(), original.Method, original.URL.String(), bytes.NewReader(t.body))
	if err != nil {
		return nil, err
	}
	req.URL.User, req.URL.RawQuery = t.endpoint.URL.User, t.endpoint.URL.RawQuery
	req.Header = original.Header
	maps.Copy(req.Header, t.endpoint.Header)

	if t.call, err = t.endpoint.Open(req); err != nil {
		return nil, err
	}
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(t)}, nil
}

// Read rewrites the response as the one form that go-openai reads without loss:
// nothing but data lines, each a whole payload.
func (t *transport) Read(p []byte) (int, error) {
	if t.pending.Len() == 0 {
		payload, err := t.call.Event()
		if err != nil {
			return 0, err
		}
		t.done = string(payload) == exchange.Done
		t.pending.WriteString("data: ")
		// go-openai keeps a payload that starts with {"error": to itself, and drops
		// most of it. A space after the brace lets it through.
		if rest, ok := bytes.CutPrefix(payload, []byte("{")); ok {
			t.pending.WriteString("{ ")
			payload = rest
		}
		t.pending.Write(payload)
		t.pending.WriteByte('\n')
	}
	return t.pending.Read(p)
}
