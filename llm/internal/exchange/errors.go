package exchange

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
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/dormouse/dormouse/llm"
)

// Explain makes the error of a request fit to leave its provider: ctx's own error if that has ended, and
// else an [llm.Error] that is safe to store and says what to do. It returns nil for nil.
func (e *Endpoint) Explain(ctx context.Context, model string, err error) error {
	if err == nil {
		return nil
	}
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
	if advice := cmp.Or(e.config.Advise(&explained, model), e.advise(&explained, model)); advice != "" {
		explained.Message = strings.TrimRight(explained.Message, ".") + "; " + advice
	}
	return &explained
}

// advise says what a user can do about the failures that all servers share.
func (e *Endpoint) advise(failure *llm.Error, model string) string {
	switch status, c := failure.Status, e.config; {
	case failure.Kind == llm.Unreachable:
		return "start the server, or correct its address (" + c.URLSetting + ")"
	case failure.Kind != llm.Permanent:
		return ""
	case status == http.StatusUnauthorized && c.KeySetting != "":
		return "check the API key (" + c.KeySetting + ")"
	case status == http.StatusNotFound && model == "":
		return "check " + c.URLSetting + c.URLHint
	case status == http.StatusNotFound:
		return `check the model's name, "` + model + `", and the base URL` + c.URLHint
	case failure.Fault == llm.FaultQuota, status == http.StatusPaymentRequired, status == http.StatusTooManyRequests:
		return "add credit or raise the spending limit with the provider"
	default:
		return ""
	}
}

const (
	// minSecret spares placeholders such as "EMPTY" and "ollama", which are also
	// ordinary words in a message.
	minSecret  = 7
	maxMessage = 1000
)

func (e *Endpoint) scrub(message string) string {
	password, _ := e.URL.User.Password()
	secrets := append([]string{e.URL.User.String(), password, e.URL.RawQuery}, e.secrets...)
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

// errTooLong is the failure of a server that sends more than [maxLine] at once.
var errTooLong = &llm.Error{Kind: llm.Permanent, Message: "one piece of the reply is larger than 64 MiB"}

// networkFailure classifies an error about which the server said nothing.
func (e *Endpoint) networkFailure(err error) *llm.Error {
	if wrapper, ok := errors.AsType[*url.Error](err); ok {
		err = wrapper.Err // The wrapper quotes the URL, with its query.
	}
	op, isOp := errors.AsType[*net.OpError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)

	kind, message := llm.Transient, err.Error()
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		message = "the stream ended before the reply was complete"
	case isOp && (op.Op == "dial" || op.Op == "proxyconnect"):
		kind = llm.Unreachable
	case untrusted:
		kind = llm.Permanent
		message += "; if you trust its issuer, name that certificate in SSL_CERT_FILE"
	case errors.Is(err, http.ErrSchemeMismatch):
		kind = llm.Permanent
		message += "; start the address with http://"
	}
	return &llm.Error{Kind: kind, Message: fmt.Sprintf("%s: %s", e.Public(), message)}
}

// Servers agree on no shape for errors, so these look for their codes and
// phrases anywhere in the body.
var (
	spentQuota = regexp.MustCompile(`insufficient_quota|credit_balance_exhausted|billing_(hard_limit|error)|` +
		`(spend|spending|usage)_limit_(exceeded|reached)`)
	// A rate limit's advice may have these words too, but it names a time to try again.
	aboutQuota = regexp.MustCompile(`(?i)monthly.{0,20}(limit|quota|cap|budget)|spend(ing)? (limit|cap)|specified .{0,20}usage limits|credit balance`)
	policy     = regexp.MustCompile(`(?i)content_filter|invalid_prompt|_policy\b|policy_?violation`)
	malformed  = regexp.MustCompile(`tool_use_failed|output_parse_failed|json_validate_failed`)
	overflow   = regexp.MustCompile(`(?i)context_length_exceeded|exceed_context_size|maximum context length|` +
		`(exceeds?|longer than|greater than) the (available |model's )?context|context size has been exceeded|` +
		`prompt is too long|input token count.* exceeds|maximum (prompt|model) length|request.too.large|exceed context limit`)
	rateLimit = regexp.MustCompile(`(?i)rate_limit|slow_down|resource_exhausted`)
	hopeless  = regexp.MustCompile(`(?i)invalid_request_error|invalid_api_key|authentication_error|` +
		`permission_error|not_found_error|model_not_found|unexpected endpoint|"code": ?"[a-z0-9_]*image`)
	// llama.cpp reports as a 500 what it was not started for.
	unsupported = regexp.MustCompile(`--jinja|input is not supported`)
)

// maxRetryAfter keeps a wrong clock or unit from parking a turn for good.
const maxRetryAfter = time.Hour

// Reported classifies an error that a server sent inside a successful response.
func Reported(payload []byte) *llm.Error {
	payload = payload[:min(len(payload), maxErrorBody)]
	message, code := describe(payload)
	failure := &llm.Error{Kind: classify(code, payload), Message: message}
	if failure.Kind == llm.Permanent {
		failure.Fault = fault(payload)
	}
	return failure
}

func refusal(status int, header http.Header, body []byte) *llm.Error {
	message, _ := describe(body)
	failure := &llm.Error{
		Kind:       classify(status, body),
		Status:     status,
		Message:    cmp.Or(message, http.StatusText(status)),
		RetryAfter: retryAfter(header),
	}
	soon := failure.RetryAfter > 0 && failure.RetryAfter < maxRetryAfter
	switch {
	case failure.Unexplained():
		failure.Fault = fault(body)
	case failure.Kind == llm.RateLimited && !soon && aboutQuota.Match(body):
		failure.Kind = llm.Permanent
	case status == http.StatusPaymentRequired && failure.RetryAfter > 0:
		failure.Kind = llm.RateLimited // OpenRouter: the credit is only reserved by other requests.
	}
	return failure
}

func fault(body []byte) llm.Fault {
	switch {
	case spentQuota.Match(body), aboutQuota.Match(body):
		return llm.FaultQuota
	case policy.Match(body):
		return llm.FaultPolicy
	default:
		return ""
	}
}

// classify takes a status of 0 for none.
func classify(status int, body []byte) llm.ErrorKind {
	switch {
	case malformed.Match(body): // First, as the body quotes the model, which may have written anything.
		return llm.Malformed
	case spentQuota.Match(body):
		return llm.Permanent
	case overflow.Match(body), status == http.StatusRequestEntityTooLarge:
		return llm.Overflow
	case status == http.StatusTooManyRequests, status == 0 && rateLimit.Match(body):
		return llm.RateLimited
	case status == http.StatusNotImplemented, status == 0 && (hopeless.Match(body) || policy.Match(body)), unsupported.Match(body):
		return llm.Permanent
	case status == 0, status >= 500, status == http.StatusRequestTimeout, status == http.StatusConflict:
		return llm.Transient
	default:
		return llm.Permanent
	}
}

// describe digs the message out of an error body, and the status if it names
// one. A body with no message is its own.
func describe(body []byte) (message string, status int) {
	var text string
	if json.Unmarshal(body, &text) == nil && text != "" {
		return describe([]byte(text)) // Ollama passes on its runner's JSON as a string.
	}
	var list []json.RawMessage
	if json.Unmarshal(body, &list) == nil && len(list) > 0 {
		return describe(list[0])
	}

	var fields struct {
		Error, Detail  json.RawMessage
		Message, Param string
		Code           any
		Metadata       struct{ Raw string } // OpenRouter: what the real provider said.
	}
	_ = json.Unmarshal(body, &fields) // Whatever fits is used.
	if code, ok := fields.Code.(float64); ok && code >= 400 && code < 600 {
		status = int(code)
	}
	switch {
	case fields.Message != "" && !strings.Contains(fields.Message, fields.Param):
		return fmt.Sprintf("%s (in %s)", strings.TrimRight(fields.Message, "."), fields.Param), status
	case fields.Message != "":
		return strings.TrimSpace(fields.Message + " " + fields.Metadata.Raw), status
	case fields.Error != nil:
		return describe(fields.Error)
	case bytes.HasPrefix(fields.Detail, []byte(`"`)):
		return describe(fields.Detail)
	default:
		return string(bytes.TrimSpace(body)), status
	}
}

func retryAfter(header http.Header) time.Duration {
	var seconds float64
	if ms, err := strconv.ParseFloat(header.Get("Retry-After-Ms"), 64); err == nil {
		seconds = ms / 1000
	} else if s, err := strconv.ParseFloat(header.Get("Retry-After"), 64); err == nil {
		seconds = s
	} else if at, err := http.ParseTime(header.Get("Retry-After")); err == nil {
		// Measure on the server's clock, which need not agree with ours.
		now, err := http.ParseTime(header.Get("Date"))
		if err != nil {
			now = time.Now()
		}
		seconds = at.Sub(now).Seconds()
	}
	if seconds > 0 { // Not NaN, nor the past.
		return time.Duration(min(seconds, maxRetryAfter.Seconds()) * float64(time.Second))
	}
	return 0
}
