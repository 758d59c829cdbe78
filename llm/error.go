package llm

import (
	"fmt"
	"net/http"
	"time"
)

// ErrorKind says what the caller should do about an [Error].
type ErrorKind string

// The kinds of failure.
const (
	// Transient is a server's error, or a stream that was cut or went silent.
	// Try again.
	Transient ErrorKind = "transient"
	// RateLimited is a request that came too soon. Try again, after [Error.RetryAfter] if set.
	RateLimited ErrorKind = "rate_limited"
	// Unreachable is a refused connection or an unknown host. The server may be
	// restarting, but the address may as well be wrong, so give up sooner.
	Unreachable ErrorKind = "unreachable"
	// Malformed is a reply that the server threw away, such as a tool call that
	// it could not parse. The model may do better the next time, but seldom after a few.
	Malformed ErrorKind = "malformed"
	// Overflow is a conversation too long for the model. Only a shorter one helps.
	Overflow ErrorKind = "overflow"
	// Permanent is what no retry can fix: a bad key, an unknown model, a spent quota.
	Permanent ErrorKind = "permanent"
)

// A Fault is what a server refused a request for, where its status does not tell.
type Fault string

// The faults.
const (
	FaultOption Fault = "option" // one of the request's [Options]
	FaultQuota  Fault = "quota"  // the account's credit or spending limit
	FaultPolicy Fault = "policy" // what the conversation says
)

// An Error is a failed request.
type Error struct {
	Kind ErrorKind
	// Status is the HTTP status of a refusal, and 0 for any other failure.
	Status int
	// Fault is set only for a [Permanent] failure, and only if it is known.
	Fault Fault
	// Message is the provider's own words, capped and with any key removed. It
	// ends with what to do, where that is known.
	Message string
	// RetryAfter is how long the provider asked its client to wait, if it did.
	RetryAfter time.Duration
}

func (e *Error) Error() string {
	if e.Status == 0 {
		return e.Message
	}
	return fmt.Sprintf("HTTP %d: %s", e.Status, e.Message)
}

// Retryable reports whether the same request may succeed later.
func (e *Error) Retryable() bool {
	return e.Kind != Overflow && e.Kind != Permanent
}

// Unexplained reports whether a server refused the request's content for no reason that is known.
// Servers have no common word for an [Overflow], so it may be one.
func (e *Error) Unexplained() bool {
	return e.Kind == Permanent && e.Fault == "" && (e.Status == http.StatusBadRequest || e.Status == http.StatusUnprocessableEntity)
}
