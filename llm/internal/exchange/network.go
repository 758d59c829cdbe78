package exchange

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"

	"github.com/dormouse/dormouse/llm"
)

// ErrTooLong is the failure of a server that sends more than [MaxLine] at once.
var ErrTooLong = &llm.Error{Kind: llm.Permanent, Message: "one piece of the reply is larger than 64 MiB"}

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
		kind, message = llm.Permanent, message+"; if you trust its issuer, name that certificate in SSL_CERT_FILE"
	case errors.Is(err, http.ErrSchemeMismatch):
		kind, message = llm.Permanent, message+"; start the address with http://"
	}
	return &llm.Error{Kind: kind, Message: fmt.Sprintf("%s: %s", e.Public(), message)}
}
