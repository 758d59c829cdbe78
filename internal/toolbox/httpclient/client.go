// Package httpclient calls a named HTTP service on behalf of code that is not trusted with its keys.
// No request leaves the service's base URL, no key comes back, and a request that may have an
// effect is sent at most once. It knows nothing of Temporal or of the store.
package httpclient

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/dormouse/dormouse/internal/toolbox/secret"
	"github.com/dormouse/dormouse/tools/service"
)

const (
	defaultTimeout = 30 * time.Second
	maxRedirects   = 5
)

// ErrUnknown is wrapped by the error of a request that the service may have got, and whose answer
// nobody saw end.
var ErrUnknown = errors.New("no whole answer came")

// net/http sends a request again, unasked, if a connection that it reused fails, and over HTTP/2.
// So a request with an effect gets an HTTP/1 connection of its own.
var (
	pooled    = &http.Transport{Proxy: http.ProxyFromEnvironment, ForceAttemptHTTP2: true, IdleConnTimeout: 30 * time.Second, MaxResponseHeaderBytes: maxHeaderBytes}
	singleUse = &http.Transport{Proxy: http.ProxyFromEnvironment, Protocols: http1(), DisableKeepAlives: true, MaxResponseHeaderBytes: maxHeaderBytes}
)

func http1() *http.Protocols {
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	return &protocols
}

// Request is what a caller may choose of a request.
type Request struct {
	// Method is in capitals.
	Method string
	// Path is under the base URL, with or without a leading slash, and may end in a query. A whole
	// URL is taken too, if it lies within the base URL.
	Path   string
	Params url.Values
	// JSON or Text is the body, if there is one.
	JSON json.RawMessage
	Text *string
	// Context fills ${context.KEY} in the service's headers. It comes from the worker, never from a cell.
	Context map[string]string
}

// A Client calls one service. Many goroutines may use one.
type Client struct {
	scope
	user    *url.Userinfo
	service service.Service
}

// New returns a client, or what [Validate] reports.
func New(s service.Service) (*Client, error) {
	if err := Validate(s); err != nil {
		return nil, err
	}
	base, _ := url.Parse(s.BaseURL) // It is valid.
	c := &Client{scope: scope{*base, secret.NewRedactor(s.BaseURL, secretText(s))}, user: base.User, service: s}
	c.base.User = nil
	return c, nil
}

// Check reports why [Client.Do] would refuse to send a request.
func (c *Client) Check(request Request) error {
	_, err := c.target(request)
	return err
}

// CheckContext reports why [Client.Do] would refuse to send any request with this context.
func (c *Client) CheckContext(context map[string]string) error {
	_, err := fillHeaders(c.service.Headers, context)
	return err
}

func (c *Client) target(request Request) (*url.URL, error) {
	switch allowed := Methods(c.service); {
	case !slices.Contains(allowed, request.Method):
		return nil, fmt.Errorf("the method %.20q is not allowed: use %s", request.Method, strings.Join(allowed, ", "))
	case request.JSON != nil && request.Text != nil:
		return nil, errors.New("a request has one body: give either json or text")
	case Repeatable(request.Method) && (request.JSON != nil || request.Text != nil):
		return nil, fmt.Errorf("a %s request has no body: use params", request.Method)
	case overridesMethod(request):
		return nil, errors.New("the key _method in a body could change the request's method: leave that out")
	}
	target, err := c.locate(request.Path, request.Params)
	if err != nil {
		return nil, fmt.Errorf("the path %.200q is refused: %w", request.Path, err)
	}
	return target, nil
}

// Do sends a request. Any status is a response, not an error. A GET or HEAD follows up to 5
// redirects within the base URL; any other redirect is the response.
//
// An error wraps [ErrUnknown], or says that the answer was too large, or else means that nothing
// was sent.
func (c *Client) Do(ctx context.Context, request Request) (Response, error) {
	target, err := c.target(request)
	if err != nil {
		return Response{}, err
	}
	timeout := cmp.Or(c.service.Timeout, defaultTimeout)
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("the time limit of %s passed", timeout))
	defer cancel()
	var connected atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }})

	response, err := c.exchange(ctx, request, target)
	if err == nil || errors.As(err, new(tooLargeError)) {
		return response, err
	}
	why := c.redactor.Text(cmp.Or(context.Cause(ctx), err).Error())
	if connected.Load() {
		return Response{}, fmt.Errorf("%w: %s", ErrUnknown, why)
	}
	return Response{}, fmt.Errorf("the request was not sent: %s", why)
}

func (c *Client) exchange(ctx context.Context, request Request, target *url.URL) (Response, error) {
	for redirects := 0; ; redirects++ {
		answer, err := c.send(ctx, request, target)
		if err != nil {
			return Response{}, err
		}
		target = c.redirect(answer)
		if target == nil || redirects == maxRedirects {
			defer answer.Body.Close()
			return c.read(answer)
		}
		answer.Body.Close()
	}
}

// redirect returns where an answer leads, or nil if it is not to be followed.
func (c *Client) redirect(answer *http.Response) *url.URL {
	moved := []int{http.StatusMovedPermanently, http.StatusFound, http.StatusSeeOther, http.StatusTemporaryRedirect, http.StatusPermanentRedirect}
	location, err := answer.Location()
	if err != nil || !Repeatable(answer.Request.Method) || !slices.Contains(moved, answer.StatusCode) {
		return nil
	}
	next, _ := c.follow(*location) // The caller sees the redirect itself.
	return next
}

func (c *Client) send(ctx context.Context, request Request, target *url.URL) (*http.Response, error) {
	body, kind := []byte(request.JSON), "application/json"
	if request.Text != nil {
		body, kind = []byte(*request.Text), "text/plain; charset=utf-8"
	}
	out, err := http.NewRequestWithContext(ctx, request.Method, target.String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	headers, err := fillHeaders(c.service.Headers, request.Context)
	if err != nil {
		return nil, err
	}
	out.Header.Set("User-Agent", "dormouse")
	if request.JSON != nil || request.Text != nil {
		out.Header.Set("Content-Type", kind)
	}
	if c.user != nil {
		password, _ := c.user.Password()
		out.SetBasicAuth(c.user.Username(), password)
	}
	for name, value := range headers {
		out.Header.Set(name, value)
	}
	out.Host = cmp.Or(out.Header.Get("Host"), out.Host)
	if Repeatable(request.Method) {
		return pooled.RoundTrip(out)
	}
	return singleUse.RoundTrip(out)
}
