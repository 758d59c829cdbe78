package mcp

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/net/http/httpguts"
)

const (
	maxRedirects  = 5
	sessionHeader = "Mcp-Session-Id"
)

var errRedirect = errors.New("it redirects elsewhere")

func streamable(server Server) (sdk.Transport, error) {
	u, err := url.Parse(server.URL)
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, invalid("its url is not an http or https URL: write one such as http://localhost:8000/mcp")
	}
	for name, value := range server.Headers {
		if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return nil, invalid("HTTP cannot carry its header %q: take out line breaks, and spaces in the name", name)
		}
	}
	// net/http sends a request again only on a connection that it reused, or over HTTP/2. And a
	// kept connection that the server has dropped would make a call's outcome unknown for nothing.
	base := &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true, Protocols: &http.Protocols{}}
	base.Protocols.SetHTTP1(true)
	return &sdk.StreamableClientTransport{
		Endpoint:             server.URL,
		HTTPClient:           &http.Client{Transport: roundTripper{base, server.Headers}, CheckRedirect: sameOrigin},
		DisableStandaloneSSE: true,
	}, nil
}

// sameOrigin allows the redirect from /mcp to /mcp/ that many servers make, and none that would
// show the headers to another host.
func sameOrigin(next *http.Request, via []*http.Request) error {
	first := via[0]
	if next.URL.Scheme != first.URL.Scheme || next.URL.Host != first.URL.Host ||
		next.Method != first.Method || len(via) > maxRedirects {
		return errRedirect
	}
	return nil
}

// A roundTripper adds a server's headers to each request, and notes how far a POST got.
type roundTripper struct {
	base    http.RoundTripper
	headers map[string]string
}

func (t roundTripper) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx := request.Context()
	sent := &sendState{}
	if request.Method == http.MethodPost {
		var done func()
		sent, done = sending(ctx)
		defer done()
	}
	request = request.Clone(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GotConn: func(httptrace.GotConnInfo) { sent.left.Store(true) },
	}))
	for name, value := range t.headers {
		request.Header.Set(name, value)
	}
	sent.status.Store(0)
	response, err := t.base.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	sent.status.Store(int32(response.StatusCode))
	if response.StatusCode == http.StatusBadRequest && request.Header.Get(sessionHeader) != "" {
		sent.expired.Store(mentionsSession(response) || t.refusesPing(ctx, request))
	}
	makeReadable(response)
	return response, nil
}

// The protocol has a server answer 404 for a session that has ended, and many answer 400. But a 400 may
// also follow a call that has run, so it takes one of these two signs to send the call again.

// mentionsSession reports whether a refusal speaks of the session, and is not a reply to the request.
func mentionsSession(response *http.Response) bool {
	body := bufio.NewReader(response.Body)
	start, _ := body.Peek(body.Size()) // Most are shorter.
	response.Body = struct {
		io.Reader
		io.Closer
	}{body, response.Body}
	var reply struct {
		ID any `json:"id"`
	}
	_ = json.Unmarshal(start, &reply)       // It may be plain text.
	_, answersRequest := reply.ID.(float64) // The SDK numbers its requests.
	return !answersRequest && len(start) < body.Size() && bytes.Contains(bytes.ToLower(start), []byte("session"))
}

// refusesPing reports whether the server also refuses a ping in a request's session.
func (t roundTripper) refusesPing(ctx context.Context, request *http.Request) bool {
	ping, err := http.NewRequestWithContext(ctx, http.MethodPost, request.URL.String(), strings.NewReader(`{"jsonrpc":"2.0","id":"ping","method":"ping"}`))
	if err != nil {
		return false
	}
	ping.Header = request.Header.Clone()
	response, err := t.base.RoundTrip(ping)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode == http.StatusBadRequest || response.StatusCode == http.StatusNotFound
}
