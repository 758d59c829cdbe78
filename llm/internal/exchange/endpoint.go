// Package exchange makes one streamed HTTP request to a model server, and turns
// every way that it can go wrong into an [llm.Error] that holds no secret. It
// knows nothing of what the stream says.
package exchange

import (
	"context"
	"errors"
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
	// Secrets are removed from error messages, as are those in URL.
	Secrets []string
	// Mend says what a user can do about a failure of a request for model, or "".
	Mend func(failure *llm.Error, model string) string

	hangsUp atomic.Bool // the server closes each connection after one reply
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
	if mend := e.Mend(&explained, model); mend != "" {
		explained.Message = strings.TrimRight(explained.Message, ".") + "; " + mend
	}
	return &explained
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
