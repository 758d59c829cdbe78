// Package exchange makes one streamed HTTP request to a model server, and turns
// every way that it can go wrong into an [llm.Error] that holds no secret. It
// knows nothing of what the stream says.
package exchange

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/dormouse/dormouse/llm"
)

// An Endpoint is a model server.
type Endpoint struct {
	URL *url.URL
	// Idle is how long a reply may be silent once the model has begun to write.
	Idle time.Duration
	// Header is added to each request.
	Header http.Header
	// Secrets are removed from error messages, as are those in URL.
	Secrets []string
	// Mend says what a user can do about a failure of a request for model, or "".
	Mend func(failure *llm.Error, model string) string

	hangsUp atomic.Bool // the server closes each connection after one reply
}

// NewEndpoint checks the settings of a server that has a base URL, a key and headers of the user's own.
// Its errors quote none of them, as each may be a secret.
func NewEndpoint(baseURL, key string, headers map[string]string) (*Endpoint, error) {
	base, err := url.Parse(strings.TrimSpace(baseURL))
	if err != nil || base.Host == "" || (base.Scheme != "http" && base.Scheme != "https") {
		return nil, errors.New("the base URL is not an HTTP address; start it with http:// or https://")
	}
	base.Path = strings.TrimRight(base.Path, "/")
	e := &Endpoint{URL: base, Header: http.Header{}, Secrets: []string{key}}
	for name, value := range headers {
		e.Header.Set(name, value)
		e.Secrets = append(e.Secrets, value, strings.TrimPrefix(value, "Bearer "))
	}
	if strings.ContainsAny(strings.Join(e.Secrets, ""), "\r\n\x00") {
		return nil, errors.New("the API key or a header has a line break in it; put it on one line")
	}
	return e, nil
}

// Request makes a request for a path below the URL, which keeps its user info and query. A nil body
// makes it a GET.
func (e *Endpoint) Request(ctx context.Context, path string, body []byte) (*http.Request, error) {
	method := http.MethodPost
	if body == nil {
		method = http.MethodGet
	}
	req, err := http.NewRequestWithContext(ctx, method, e.URL.JoinPath(path).String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	maps.Copy(req.Header, e.Header)
	return req, nil
}

// Public returns the URL with no user info or query.
func (e *Endpoint) Public() string {
	return public(e.URL)
}

func public(u *url.URL) string {
	return (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}).String()
}

// Explain makes the error of a request fit to leave its provider: ctx's own
// error if that has ended, and else an [llm.Error] that is safe to store.
func (e *Endpoint) Explain(ctx context.Context, model string, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	failure, ok := errors.AsType[*llm.Error](err)
	if !ok {
		failure = e.networkFailure(err)
	}
	explained := *failure
	// Scrub first: a key that the cap had cut in two would no longer be found.
	explained.Message = shorten(e.scrub(failure.Message))
	if mend := cmp.Or(e.Mend(&explained, model), mendQuota(&explained)); mend != "" {
		explained.Message = strings.TrimRight(explained.Message, ".") + "; " + mend
	}
	return &explained
}

func mendQuota(failure *llm.Error) string {
	spent := failure.Fault == llm.FaultQuota || failure.Status == http.StatusPaymentRequired || failure.Status == http.StatusTooManyRequests
	if spent && failure.Kind == llm.Permanent {
		return "add credit or raise the spending limit with the provider"
	}
	return ""
}

const (
	// minSecret spares placeholders such as "EMPTY" and "ollama", which are also
	// ordinary words in a message.
	minSecret  = 7
	maxMessage = 1000
)

func (e *Endpoint) scrub(message string) string {
	password, _ := e.URL.User.Password()
	secrets := append([]string{e.URL.User.String(), password, e.URL.RawQuery}, e.Secrets...)
	for _, values := range e.URL.Query() {
		secrets = append(secrets, values...)
	}
	for _, secret := range secrets {
		if len(secret) >= minSecret {
			message = strings.ReplaceAll(message, secret, "[redacted]")
		}
	}
	return message
}

// shorten makes a message one line of valid text, of bounded length.
func shorten(message string) string {
	message = strings.Join(strings.Fields(message), " ")
	if len(message) > maxMessage {
		message = message[:maxMessage] + "…"
	}
	return strings.ToValidUTF8(message, "")
}
