package app

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"time"

	"go.temporal.io/api/serviceerror"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/contrib/envconfig"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/dormouse/dormouse/starter"
)

const (
	dialTimeout      = 5 * time.Second
	handshakeTimeout = 2 * time.Second
	// startupWait is how long a worker waits for a Temporal that was started along with it.
	startupWait = time.Minute
)

// refusedError is a failure to connect that waiting will not cure.
type refusedError struct{ error }

func (e refusedError) Unwrap() error { return e.error }

// dial connects to Temporal and checks that the namespace is there. An empty identity is the SDK's own.
func (a *App) dial(ctx context.Context, address, namespace, identity string) (client.Client, error) {
	options, err := a.Settings.Temporal.Profile.ToClientOptions(envconfig.ToClientOptionsRequest{})
	if err != nil {
		return nil, refusedError{Invalidf("the TLS settings for %s: %w: check the TEMPORAL_TLS_ variables, or the profile's tls", address, err)}
	}
	options.HostPort = address
	options.Namespace = namespace
	options.Identity = identity
	options.Logger = sdkLog{a.Logger}
	options.ConnectionOptions.DialOptions = append(options.ConnectionOptions.DialOptions, starter.DialOption(), a.Settings.PayloadKeys.DialOption())
	if a.embedded() { // On loopback, gzip costs time and saves none.
		options.ConnectionOptions.GrpcCompression = &client.GrpcCompressionNone{}
	}

	attempt, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	c, err := client.DialContext(attempt, options)
	if err != nil {
		return nil, a.explainDial(ctx, options, err)
	}
	if err := checkNamespace(attempt, c, namespace); err != nil {
		c.Close()
		return nil, a.explainDial(ctx, options, err)
	}
	return c, nil
}

func checkNamespace(ctx context.Context, c client.Client, namespace string) error {
	_, err := c.WorkflowService().DescribeNamespace(ctx, &workflowservice.DescribeNamespaceRequest{Namespace: namespace})
	return err
}

// dialUntilUp is dial for a worker, which may come up before Temporal and its namespace do.
func (a *App) dialUntilUp(ctx context.Context, address, identity string) (client.Client, error) {
	deadline := time.Now().Add(startupWait)
	for first := true; ; first = false {
		c, err := a.dial(ctx, address, a.Settings.Namespace, identity)
		if err == nil || ctx.Err() != nil || errors.As(err, new(refusedError)) || time.Now().After(deadline) {
			return c, err
		}
		if first {
			a.Notef("waiting up to %v: %v", startupWait, err)
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(250 * time.Millisecond):
		}
	}
}

// sdkLog drops the SDK's warning about a poll that a stopping worker cancelled itself.
type sdkLog struct{ *slog.Logger }

func (l sdkLog) Warn(msg string, args ...any) {
	if !strings.Contains(fmt.Sprint(args...), context.Canceled.Error()) {
		l.Logger.Warn(msg, args...)
	}
}

// explainDial words a failure to connect so that it ends with what to do.
func (a *App) explainDial(ctx context.Context, options client.Options, err error) error {
	address := options.HostPort
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.As(err, new(*serviceerror.NamespaceNotFound)):
		return fmt.Errorf("the Temporal at %s has no namespace %q: create it with `temporal operator namespace create`, or choose another with --namespace",
			address, options.Namespace)
	case a.embedded():
		return fmt.Errorf("the engine at %s does not answer: %w: see %s, and end it with `dormouse stop`", address, err, a.Folder().Log())
	}
	refusal := a.explainRefusal(ctx, address, options.ConnectionOptions.TLS, err)
	if refusal == nil {
		return fmt.Errorf("cannot reach Temporal at %s: %w: start it, or check --address", address, err)
	}
	if unused := a.Settings.Temporal.Unused; unused != "" {
		refusal = fmt.Errorf("%w\nThe Temporal CLI's settings were not used: %s", refusal, unused)
	}
	return refusedError{fmt.Errorf("cannot connect to Temporal at %s: %w", address, refusal)}
}

// explainRefusal gives the cause, and what to do, if TLS or credentials made a dial fail. Otherwise it returns nil.
func (a *App) explainRefusal(ctx context.Context, address string, config *tls.Config, err error) error {
	if !errors.As(err, new(*serviceerror.PermissionDenied)) && status.Code(err) != codes.Unauthenticated {
		return explainHandshake(config, handshake(ctx, address, config))
	}
	profile := a.Settings.Temporal.Profile
	words := err.Error()
	for _, value := range profile.GRPCMeta { // A server may quote what it was sent.
		words = redact(words, value)
	}
	switch {
	case strings.Contains(words, "--allow-users"): // Another user's engine has said what to do.
		return errors.New(words)
	case profile.APIKey != "":
		return fmt.Errorf("it refuses the API key (%s): set TEMPORAL_API_KEY, or the profile's api_key, to a key for namespace %q",
			redact(words, profile.APIKey), a.Settings.Namespace)
	case config != nil && len(config.Certificates) > 0:
		return fmt.Errorf("it refuses the request (%s): set TEMPORAL_API_KEY, or use a client certificate for namespace %q", words, a.Settings.Namespace)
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

// validity says how a certificate is out of date.
func validity(c *x509.Certificate) string {
	if time.Now().Before(c.NotBefore) {
		return "is not valid until " + c.NotBefore.Format(time.RFC3339)
	}
	return "expired at " + c.NotAfter.Format(time.RFC3339)
}
