// Package webhook posts an agent's events to a [delivery.Webhook], signed or in Slack's format. It makes one
// attempt at a time, and retries nothing.
package webhook

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/dormouse/dormouse/delivery"
	"github.com/dormouse/dormouse/store"
)

const (
	defaultTimeout = 15 * time.Second
	defaultGiveUp  = 72 * time.Hour
	// maxCarriedBytes is how much of its files a request holds.
	maxCarriedBytes = 10 << 20
	maxAnswerBytes  = 4 << 10
	// maxRetryAfter keeps one odd answer from stopping all that is queued behind a delivery.
	maxRetryAfter = time.Hour
)

// Wants reports whether the webhook is sent an event from a session with that profile.
func Wants(w delivery.Webhook, event, agent string) bool {
	return (len(w.Events) == 0 || slices.Contains(w.Events, event)) &&
		(len(w.Agents) == 0 || slices.Contains(w.Agents, cmp.Or(agent, "default")))
}

// Carries returns those of an event's files whose content a request has room for. Slack takes none.
func Carries(w delivery.Webhook, files []store.File) (carried []store.File) {
	room := int64(maxCarriedBytes)
	for _, file := range files {
		if w.Format != delivery.FormatSlack && file.Size <= room {
			carried = append(carried, file)
			room -= file.Size
		}
	}
	return carried
}

// GiveUpAfter returns how long a delivery to the webhook is tried.
func GiveUpAfter(w delivery.Webhook) time.Duration { return cmp.Or(w.GiveUp, defaultGiveUp) }

// client follows no redirect, which would take the headers elsewhere or turn the POST into a GET.
var client = &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}

// An Error is why an attempt failed. It holds no URL, key or header, so it can be stored.
type Error struct {
	Message string
	// RetryAfter is how long the receiver asked to be left alone, up to an hour, or zero.
	RetryAfter time.Duration
	// Final means that no retry can help.
	Final bool
}

func (e *Error) Error() string { return e.Message }

// Post makes one attempt at a delivery. Every attempt has the same body, and the follow-up's ID as its
// webhook-id. The files are those that [Carries] picks: if the receiver finds them too large, they go by
// their names alone. An error is a [*Error].
func Post(ctx context.Context, w delivery.Webhook, followUp store.FollowUp, files ...delivery.File) error {
	if followUp.Delivery == nil {
		return &Error{Message: "the follow-up is not a delivery", Final: true}
	}
	timeout := cmp.Or(w.Timeout, defaultTimeout)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()

	request, err := newRequest(ctx, w, followUp, files)
	if err != nil { // It is not final: the next worker may be set up better.
		return &Error{Message: "nothing was sent: " + err.Error()}
	}
	response, err := client.Do(request)
	if err != nil {
		return &Error{Message: unanswered(err, timeout)}
	}
	defer response.Body.Close()
	answer, _ := io.ReadAll(io.LimitReader(response.Body, maxAnswerBytes)) // The status decides.
	if response.StatusCode/100 == 2 {
		return nil
	}
	if response.StatusCode == http.StatusRequestEntityTooLarge && len(files) > 0 {
		return Post(ctx, w, followUp)
	}
	return refused(w, response, strings.TrimSpace(string(answer)))
}

func newRequest(ctx context.Context, w delivery.Webhook, followUp store.FollowUp, files []delivery.File) (*http.Request, error) {
	if w.Unready != "" {
		return nil, errors.New(w.Unready)
	}
	if err := w.Validate(); err != nil {
		return nil, err
	}
	var payload any = standardBody(followUp, files)
	if w.Format == delivery.FormatSlack {
		payload = slackBody(followUp)
	}
	var body bytes.Buffer
	encoder := json.NewEncoder(&body)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(payload); err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, w.URL, bytes.NewReader(body.Bytes()))
	if err != nil {
		return nil, errors.New("url: it is not an HTTP URL")
	}
	request.Header.Set("User-Agent", "dormouse")
	request.Header.Set("Content-Type", "application/json")
	for name, value := range w.Headers {
		request.Header.Set(name, value)
	}
	if w.Format == delivery.FormatSlack {
		return request, nil
	}
	return request, sign(request.Header, w.Secret, followUp.ID, body.Bytes())
}

// refused returns the error for an answer that is no success. It quotes no answer but Slack's own codes,
// as a receiver may echo what it was sent.
func refused(w delivery.Webhook, response *http.Response, answer string) *Error {
	status := response.StatusCode
	refusal := &Error{
		Message:    strings.TrimSpace(fmt.Sprintf("the receiver answered %d %s", status, http.StatusText(status))),
		RetryAfter: retryAfter(response.Header.Get("Retry-After")),
		Final:      status == http.StatusGone,
	}
	switch {
	case status/100 == 3:
		refusal.Message += ", and redirects are not followed: give the webhook its final URL"
	case w.Format == delivery.FormatSlack && status/100 == 4 && slices.Contains(slackRefusals, answer):
		refusal.Message += ": " + answer
		refusal.Final = true
	}
	return refusal
}

func retryAfter(header string) time.Duration {
	if seconds, err := strconv.ParseUint(header, 10, 32); err == nil {
		return min(time.Duration(seconds)*time.Second, maxRetryAfter)
	}
	if at, err := http.ParseTime(header); err == nil {
		return min(max(time.Until(at), 0), maxRetryAfter)
	}
	return 0
}

// unanswered says why a request got no answer. It does not quote err, as the errors of net/http have the URL.
func unanswered(err error, timeout time.Duration) string {
	var errno syscall.Errno
	switch {
	case errors.Is(err, context.Canceled):
		return "the attempt was interrupted"
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Sprintf("the receiver did not answer within %s", timeout)
	case errors.As(err, new(*net.DNSError)):
		return "the receiver's host name could not be looked up"
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return "the receiver's TLS certificate is not trusted"
	case errors.Is(err, http.ErrSchemeMismatch):
		return "the receiver does not speak HTTPS"
	case errors.As(err, &errno):
		return "the receiver is out of reach: " + errno.Error()
	default:
		return "the connection ended without an HTTP answer"
	}
}
