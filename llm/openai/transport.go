package openai

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"slices"

	"github.com/dormouse/dormouse/llm/internal/exchange"
)

// A transport carries one call of go-openai's client, and makes up for what the
// client lacks. Its request type cannot hold a temperature of 0 or a server's
// own fields, so the body is replaced. Its errors lose the headers, so refusals
// are read here. Its reader trips on keep-alives, so the stream is tidied.
type transport struct {
	provider *Provider
	body     []byte
	call     *exchange.Call
}

func (t *transport) Do(original *http.Request) (*http.Response, error) {
	endpoint := &t.provider.endpoint
	req, err := http.NewRequestWithContext(original.Context(), original.Method, original.URL.String(), bytes.NewReader(t.body))
	if err != nil {
		return nil, err
	}
	req.URL.User, req.URL.RawQuery = endpoint.URL.User, endpoint.URL.RawQuery
	req.Header = original.Header
	maps.Copy(req.Header, t.provider.header)

	if t.call, err = endpoint.Open(req); err != nil {
		return nil, err
	}
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(&events{call: t.call})}, nil
}

// events rewrites a response as the one form that go-openai reads without loss:
// nothing but data lines, each a whole payload.
type events struct {
	call    *exchange.Call
	begun   bool
	pending bytes.Buffer
}

func (e *events) Read(p []byte) (int, error) {
	if e.pending.Len() == 0 {
		payload, err := e.next()
		if err != nil {
			return 0, err
		}
		e.pending.WriteString("data: ")
		// go-openai keeps a payload that starts with {"error": to itself, and drops
		// most of it. A space after the brace lets it through.
		if rest, ok := bytes.CutPrefix(payload, []byte("{")); ok {
			e.pending.WriteString("{ ")
			payload = rest
		}
		e.pending.Write(payload)
		e.pending.WriteByte('\n')
	}
	return e.pending.Read(p)
}

// next returns the next payload, on one line.
func (e *events) next() ([]byte, error) {
	var data []byte
	for len(data) <= exchange.MaxLine {
		line, err := e.call.Line()
		if err != nil {
			return nil, err
		}
		line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\ufeff")))
		field, value, _ := bytes.Cut(line, []byte(":"))
		value = bytes.TrimSpace(value)

		switch {
		case len(line) == 0 && len(data) > 0:
			return data, nil
		case !e.begun && bytes.HasPrefix(line, []byte("{")):
			return e.document(line)
		case string(field) == "error": // Older llama.cpp.
			return slices.Concat([]byte(`{"error":`), value, []byte("}")), nil
		case string(field) == "data" && len(value) > 0:
			e.begun = true
			// Not every server ends an event with a blank line, so do not wait for one.
			if len(data) == 0 && (json.Valid(value) || string(value) == "[DONE]") {
				return value, nil
			}
			data = append(data, value...)
		}
	}
	return nil, exchange.ErrTooLong
}

// document reads the rest of a plain JSON body, from a server that did not stream.
func (e *events) document(data []byte) ([]byte, error) {
	for len(data) <= exchange.MaxLine {
		line, err := e.call.Line()
		if errors.Is(err, io.EOF) {
			return data, nil
		}
		if err != nil {
			return nil, err
		}
		data = append(data, line...)
	}
	return nil, exchange.ErrTooLong
}
