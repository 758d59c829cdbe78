package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"go.temporal.io/api/serviceerror"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const handshakeTimeout = 2 * time.Second

// refusedError is a failure to connect that no waiting mends.
type refusedError struct{ error }

func (e refusedError) Unwrap() error { return e.error }

// explainRefusal gives the cause and the mend if TLS or credentials made a dial fail, and else nil.
func (a *cli) explainRefusal(ctx context.Context, address string, config *tls.Config, err error) error {
	if !errors.As(err, new(*serviceerror.PermissionDenied)) && status.Code(err) != codes.Unauthenticated {
		return explainHandshake(config, handshake(ctx, address, config))
	}
	profile, words := a.settings.Temporal.Profile, err.Error()
	for _, value := range profile.GRPCMeta { // A server may quote what it was sent.
		words = redact(words, value)
	}
	switch {
	case strings.Contains(words, "--allow-users"): // Another user's engine has said what to do.
		return errors.New(words)
	case profile.APIKey != "":
		return fmt.Errorf("it refuses the API key (%s): set TEMPORAL_API_KEY, or the profile's api_key, to a key for namespace %q",
			redact(words, profile.APIKey), a.settings.Namespace)
	case config != nil && len(config.Certificates) > 0:
		return fmt.Errorf("it refuses the request (%s): set TEMPORAL_API_KEY, or use a client certificate for namespace %q", words, a.settings.Namespace)
	default:
		return fmt.Errorf("it wants credentials (%s): set TEMPORAL_API_KEY, or name a profile that has some with --profile", words)
	}
}

func redact(text, secret string) string {
	if secret == "" {
		return text
	}
	return strings.ReplaceAll(text, secret, "[redacted]")
}

// handshake tries TLS by itself, because gRPC reduces the cause of a failure to text, and often to
// that of a broken pipe. With no config it only finds out whether the server speaks TLS.
func handshake(ctx context.Context, address string, config *tls.Config) error {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	dialer := tls.Dialer{Config: new(tls.Config)}
	if config != nil {
		dialer.Config = config.Clone()
	}
	dialer.Config.NextProtos = []string{"h2"}
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return err
	}
	defer conn.Close()
	if config == nil {
		return nil
	}
	// In TLS 1.3 the verdict on a client's certificate comes after the handshake.
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	_, err = conn.Read(make([]byte, 1))
	return err
}

func explainHandshake(config *tls.Config, err error) error {
	untrusted, isUntrusted := errors.AsType[*tls.CertificateVerificationError](err)
	alert, isAlert := errors.AsType[*net.OpError](err)
	isAlert = isAlert && alert.Op == "remote error"
	switch {
	case config == nil && (err == nil || isUntrusted || isAlert):
		return errors.New("it speaks TLS: set TEMPORAL_TLS=true, or name a profile that has TLS with --profile")
	case config == nil:
		return nil
	case isUntrusted:
		return explainServerCertificate(untrusted)
	case errors.As(err, new(tls.RecordHeaderError)):
		return errors.New("it does not speak TLS, which an API key or any TLS setting turns on: check the address, or set TEMPORAL_TLS=false")
	case isAlert:
		return explainAlert(config, alert.Err)
	}
	return nil
}

func explainServerCertificate(err *tls.CertificateVerificationError) error {
	invalid, isInvalid := errors.AsType[x509.CertificateInvalidError](err)
	switch {
	case isInvalid && invalid.Reason == x509.Expired:
		return fmt.Errorf("its certificate %s: have it renewed, or check this machine's clock", validity(invalid.Cert))
	case errors.As(err, new(x509.HostnameError)):
		return fmt.Errorf("its certificate is for another name (%w): use that name in the address, or in TEMPORAL_TLS_SERVER_NAME", err.Err)
	default:
		return fmt.Errorf("its certificate is not trusted (%w): name its authority's certificate in TEMPORAL_TLS_SERVER_CA_CERT_PATH", err.Err)
	}
}

func explainAlert(config *tls.Config, alert error) error {
	const variables = "TEMPORAL_TLS_CLIENT_CERT_PATH and TEMPORAL_TLS_CLIENT_KEY_PATH"
	// TLS 1.2 has no alert of its own for a missing certificate.
	if words := alert.Error(); !strings.Contains(words, "certificate") && !strings.Contains(words, "handshake failure") {
		return nil
	}
	if len(config.Certificates) == 0 {
		return fmt.Errorf("it wants a client certificate (%w): set %s", alert, variables)
	}
	own := config.Certificates[0].Leaf
	if now := time.Now(); now.After(own.NotAfter) || now.Before(own.NotBefore) {
		return fmt.Errorf("the client certificate %s: name a new one in %s", validity(own), variables)
	}
	return fmt.Errorf("it does not accept the client certificate, issued by %q: name one from an authority that it trusts in %s", own.Issuer, variables)
}

// validity is for a certificate that is out of date.
func validity(c *x509.Certificate) string {
	if time.Now().Before(c.NotBefore) {
		return "is not valid until " + c.NotBefore.Format(time.RFC3339)
	}
	return "expired at " + c.NotAfter.Format(time.RFC3339)
}
