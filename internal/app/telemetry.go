package app

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"

	"go.temporal.io/sdk/client"
	bridge "go.temporal.io/sdk/contrib/opentelemetry"

	"github.com/dormouse/dormouse/internal/engine/loopback"
	"github.com/dormouse/dormouse/internal/server/monitor"
	"github.com/dormouse/dormouse/internal/telemetry/otlp"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/worker"
)

// contentVariable is OpenTelemetry's own switch for prompts and outputs in traces.
const contentVariable = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"

// startTraces exports traces, if OpenTelemetry's variables ask for them.
func (p *process) startTraces(ctx context.Context) error {
	if !p.Settings.Given("trace-content") {
		p.TraceContent = slices.Contains([]string{"true", "span_only", "span_and_event"}, strings.ToLower(os.Getenv(contentVariable)))
	}
	provider, err := otlp.New(ctx, otlp.Config{Version: p.Version, Content: p.TraceContent, Logger: p.Logger})
	// The embedded Temporal would take this for an order to trace itself, to a default address if none is named.
	_ = os.Unsetenv("OTEL_TRACES_EXPORTER") // This fails only for a bad name.
	if err != nil {
		return Invalidf("%w, or turn traces off with OTEL_TRACES_EXPORTER=none", err)
	}
	if provider == nil {
		return nil
	}
	p.telemetry = append(p.telemetry, worker.WithTracerProvider(provider))
	if p.TraceContent {
		p.telemetry = append(p.telemetry, worker.WithTraceContent())
	}
	p.cleanups.addFunc(func() {
		if err := otlp.Flush(provider); err != nil {
			p.Warnf("%v", err)
		}
	})
	return nil
}

// startMonitor serves metrics and health, if they have an address. The process stops being ready when ctx ends.
func (p *process) startMonitor(ctx context.Context) error {
	if p.MetricsListen == "" {
		return nil
	}
	address, err := p.metricsAddress(p.MetricsListen)
	if err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return fmt.Errorf("%w: give --metrics-listen another address", err)
	}
	if loopback.IsLoopback(listener) { // Whoever names another host means others to connect.
		listener, err = p.allowedUsers().Guard(listener)
		if err != nil {
			return err
		}
	}
	p.monitor, err = monitor.Serve(listener, ctx.Done(), p.Logger)
	if err != nil {
		return errors.Join(err, listener.Close())
	}
	p.telemetry = append(p.telemetry, worker.WithMeterProvider(p.monitor.Metrics))
	p.cleanups.addFunc(p.monitor.Close)
	p.Logger.Info("serving metrics and health", "address", listener.Addr().String())
	return nil
}

func (a *App) metricsAddress(given string) (string, error) {
	return a.listenAddress("metrics-listen", given, 9090)
}

// meteredClient returns the worker's client. If metrics are served, it adds those of Temporal's SDK.
func (p *process) meteredClient(ctx context.Context) (client.Client, error) {
	if p.monitor == nil {
		return p.conn.Temporal, nil
	}
	c, err := client.NewClientFromExistingWithContext(ctx, p.conn.Temporal, client.Options{
		Namespace: p.conn.Namespace, Identity: p.identity, Logger: sdkLog{p.Logger},
		MetricsHandler: bridge.NewMetricsHandler(bridge.MetricsHandlerOptions{
			Meter: p.monitor.Metrics.Meter("temporal-sdk-go"), UseMonotonicCounters: true,
			OnError: func(err error) { p.Logger.Warn("a metric of Temporal's is left out", "error", err) },
		}),
	})
	if err != nil {
		return nil, fmt.Errorf("set up Temporal's metrics: %w", err)
	}
	p.cleanups.addFunc(c.Close)
	return c, nil
}

// watchReadiness makes the process ready only while the worker polls, and Temporal and the store answer.
func (p *process) watchReadiness(temporal client.Client) {
	if p.monitor == nil {
		return
	}
	p.monitor.Watch(
		monitor.Check{Name: "worker", Ask: func(context.Context) error { return p.worker.Polling() }},
		// Temporal passes its own health check while its database is down, and a proxy may refuse that call.
		monitor.Check{Name: "temporal", Ask: func(ctx context.Context) error { return checkNamespace(ctx, temporal, p.conn.Namespace) }},
		monitor.Check{Name: "store", Ask: func(ctx context.Context) error {
			if _, err := p.conn.Store.Session(ctx, ""); !errors.Is(err, store.ErrNotFound) { // No session has that name.
				return err
			}
			return nil
		}},
	)
}

// HealthReport is a process's good answer to [App.Health].
type HealthReport struct {
	Status string `json:"status"`
	// ConfigError is set while the process has refused the latest edit of its config file.
	ConfigError string `json:"config_error,omitempty"`
}

// Health asks the process that serves metrics at an address whether it is ready, or only whether it
// lives. It returns that process's answer, or an error if the answer is no.
func (a *App) Health(ctx context.Context, metricsListen string, onlyLive bool) (HealthReport, error) {
	if metricsListen == "" {
		return HealthReport{}, Invalidf("there is nobody to ask: give the --metrics-listen that serve or worker has, such as 9090")
	}
	address, err := a.metricsAddress(metricsListen)
	if err != nil {
		return HealthReport{}, err
	}
	path := monitor.ReadyPath
	if onlyLive {
		path = monitor.HealthPath
	}
	switch answer, good, err := monitor.Ask(ctx, address, path); {
	case err != nil:
		return HealthReport{}, fmt.Errorf("no answer: %w: check that serve or worker runs with this --metrics-listen", err)
	case !good:
		return HealthReport{}, fmt.Errorf("not ready: %s", answer)
	default:
		status, configError, _ := strings.Cut(answer, "\n")
		return HealthReport{status, configError}, nil
	}
}
