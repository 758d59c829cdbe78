package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"go.temporal.io/api/serviceerror"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/contrib/envconfig"

	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

const (
	dialTimeout = 5 * time.Second
	// temporalPatience is how long a worker waits for a Temporal that was started along with it.
	temporalPatience = time.Minute
)

// dial connects to Temporal and checks that the namespace is there, or says what to mend.
func (a *cli) dial(ctx context.Context, address, namespace string) (client.Client, error) {
	return a.dialAs(ctx, address, namespace, "")
}

// dialAs takes the SDK's own identity for "".
func (a *cli) dialAs(ctx context.Context, address, namespace, identity string) (client.Client, error) {
	options, err := a.settings.Temporal.Profile.ToClientOptions(envconfig.ToClientOptionsRequest{})
	if err != nil {
		return nil, refusedError{usagef("the TLS settings for %s: %w: check the TEMPORAL_TLS_ variables, or the profile's tls", address, err)}
	}
	attempt, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	options.HostPort, options.Namespace, options.Identity, options.Logger = address, namespace, identity, sdkLog{a.logger()}
	options.ConnectionOptions.DialOptions = append(options.ConnectionOptions.DialOptions, starter.DialOption(), a.settings.PayloadKeys.DialOption())
	if a.settings.Address == "" { // On loopback, gzip costs time and saves none.
		options.ConnectionOptions.GrpcCompression = &client.GrpcCompressionNone{}
	}
	c, err := client.DialContext(attempt, options)
	if err == nil {
		_, err = c.WorkflowService().DescribeNamespace(attempt, &workflowservice.DescribeNamespaceRequest{Namespace: namespace})
		if err == nil {
			return c, nil
		}
		c.Close()
	}
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case errors.As(err, new(*serviceerror.NamespaceNotFound)):
		return nil, fmt.Errorf("the Temporal at %s has no namespace %q: create it with `temporal operator namespace create`, or choose another with --namespace", address, namespace)
	case a.settings.Address == "":
		return nil, fmt.Errorf("the engine at %s does not answer: %w: see %s, and end it with `dormouse stop`", address, err, a.folder().Log())
	}
	refusal := a.explainRefusal(ctx, address, options.ConnectionOptions.TLS, err)
	switch unused := a.settings.Temporal.Unused; {
	case refusal == nil:
		return nil, fmt.Errorf("cannot reach Temporal at %s: %w: start it, or check --address", address, err)
	case unused != "":
		refusal = fmt.Errorf("%w\nThe Temporal CLI's settings were not used: %s", refusal, unused)
	}
	return nil, refusedError{fmt.Errorf("cannot connect to Temporal at %s: %w", address, refusal)}
}

// dialPatiently is dial for a worker, which may come up before Temporal and its namespace do.
func (a *cli) dialPatiently(ctx context.Context, address string, s store.Hosts) (client.Client, error) {
	self, err := a.asPeer(ctx, s)
	if err != nil {
		return nil, err
	}
	deadline := time.Now().Add(temporalPatience)
	for first := true; ; first = false {
		c, err := a.dialAs(ctx, address, a.settings.Namespace, self.identity())
		if err == nil || ctx.Err() != nil || errors.As(err, new(refusedError)) || time.Now().After(deadline) {
			return c, err
		}
		if first {
			a.notef("waiting up to %v: %v", temporalPatience, err)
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
