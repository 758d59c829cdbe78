package mlflow

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/dormouse/dormouse/prompt"
)

// unreachable words a request that got no answer.
func unreachable(err error) error {
	if request, ok := errors.AsType[*url.Error](err); ok {
		err = request.Err // Without the whole URL.
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return prompt.Invalidf("%w: name its authority in MLFLOW_TRACKING_SERVER_CERT_PATH", err)
	}
	if errors.Is(err, http.ErrSchemeMismatch) {
		return prompt.Invalidf("%w: start the URL with http://", err)
	}
	return fmt.Errorf("%w: check that the server is running", err)
}

// refusal words an answer whose status is not 200.
func (p *Provider) refusal(status int, answer reply) error {
	said := fmt.Sprintf("HTTP %d %s", status, http.StatusText(status))
	if answer.Message != "" {
		said = fmt.Sprintf("%.300s", strings.TrimRight(p.redact(answer.Message), ". "))
	}
	switch {
	case status >= 500, status == http.StatusTooManyRequests, status == http.StatusRequestTimeout:
		return errors.New(said)
	case status == http.StatusUnauthorized:
		return prompt.Invalidf("%s: check MLFLOW_TRACKING_TOKEN, or MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD", said)
	case status == http.StatusForbidden:
		return prompt.Invalidf("%s: check the credentials, and that the server's --allowed-hosts has %s", said, p.base.Host)
	// An unknown alias is, to MLflow, an invalid value.
	case answer.Code == "RESOURCE_DOES_NOT_EXIST", answer.Code == "INVALID_PARAMETER_VALUE":
		return prompt.NotFoundf("%s: check the id, or register it", said)
	default:
		return prompt.Invalidf("%s: check that the URL is that of an MLflow server", said)
	}
}

// redact takes the credentials out of a server's words, which may quote the request.
func (p *Provider) redact(text string) string {
	for _, secret := range p.secrets {
		if secret != "" {
			text = strings.ReplaceAll(text, secret, "***")
		}
	}
	return text
}
