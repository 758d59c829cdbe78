package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	bridge "go.temporal.io/sdk/contrib/opentelemetry"

	"github.com/dormouse/dormouse/internal/engine/loopback"
	"github.com/dormouse/dormouse/internal/server/monitor"
	"github.com/dormouse/dormouse/internal/telemetry/otlp"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/worker"
)

const contentVariable = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"

// observer is what watches a process that has a worker. Its zero value watches nothing.
type observer struct {
	address string
	content bool

	options []worker.Option
	monitor *monitor.Monitor
	closers []func()
}

// observed gives a command that runs a worker its logs, traces, metrics and health. They start before
// all else and end after it, so that they cover a slow start and the drain.
func (a *cli) observed(cmd *cobra.Command) *cobra.Command {
	o, run := &a.observer, cmd.RunE
	a.logging.bind(cmd.Flags())
	cmd.Flags().StringVar(&o.address, metricsFlag, "", "serve /metrics, /healthz and /readyz on HOST:PORT, or on a PORT of loopback")
	cmd.Flags().BoolVar(&o.content, "trace-content", false, "put prompts, code and outputs in traces")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if cmd.Flags().Changed("background") { // Variables that were meant for serve must not change what `run` does.
			o.address, a.logging.format = "", "text"
		}
		a.gatherLogs()
		defer o.close()
		if err := a.startTraces(cmd.Context()); err != nil {
			return err
		}
		if o.address != "" {
			if err := a.startMonitor(cmd.Context()); err != nil {
				return err
			}
		}
		return run(cmd, args)
	}
	return cmd
}

func (a *cli) startTraces(ctx context.Context) error {
	o := &a.observer
	if !a.settings.Given("trace-content") {
		o.content = slices.Contains([]string{"true", "span_only", "span_and_event"}, strings.ToLower(os.Getenv(contentVariable)))
	}
	provider, err := otlp.New(ctx, otlp.Config{Version: version(), Content: o.content, Logger: a.logger()})
	// The embedded Temporal would take this for an order to trace itself, to a default address if none is named.
	_ = os.Unsetenv("OTEL_TRACES_EXPORTER") // This fails only for a bad name.
	if err != nil {
		return usagef("%w, or turn traces off with OTEL_TRACES_EXPORTER=none", err)
	} else if provider == nil {
		return nil
	}
	if o.options = append(o.options, worker.WithTracerProvider(provider)); o.content {
		o.options = append(o.options, worker.WithTraceContent())
	}
	o.closers = append(o.closers, func() {
		if err := otlp.Flush(provider); err != nil {
			a.notef("warning: %v", err)
		}
	})
	return nil
}

// startMonitor has the process not ready from the moment that ctx ends.
func (a *cli) startMonitor(ctx context.Context) error {
	o := &a.observer
	address, err := a.monitorAddress(o.address)
	if err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return fmt.Errorf("%w: give --%s another address", err, metricsFlag)
	}
	if loopback.IsLoopback(listener) { // Whoever names another host means others to connect.
		if listener, err = a.admitted().Guard(listener); err != nil {
			return err
		}
	}
	if o.monitor, err = monitor.Serve(listener, ctx.Done(), a.logger()); err != nil {
		return errors.Join(err, listener.Close())
	}
	o.options, o.closers = append(o.options, worker.WithMeterProvider(o.monitor.Metrics)), append(o.closers, o.monitor.Close)
	a.logger().Info("serving metrics and health", "address", listener.Addr().String())
	return nil
}

// metered returns the client for a worker: c, or one on its connection that reports the SDK's metrics.
func (a *cli) metered(ctx context.Context, c client.Client, s store.Hosts) (client.Client, error) {
	o := &a.observer
	if o.monitor == nil {
		return c, nil
	}
	self, err := a.asPeer(ctx, s)
	if err != nil {
		return nil, err
	}
	logger := a.logger()
	c, err = client.NewClientFromExistingWithContext(ctx, c, client.Options{
		Namespace: a.settings.Namespace, Identity: self.identity(), Logger: sdkLog{logger},
		MetricsHandler: bridge.NewMetricsHandler(bridge.MetricsHandlerOptions{
			Meter: o.monitor.Metrics.Meter("temporal-sdk-go"), UseMonotonicCounters: true,
			OnError: func(err error) { logger.Warn("a metric of Temporal's is left out", "error", err) },
		}),
	})
	if err != nil {
		return nil, fmt.Errorf("set up Temporal's metrics: %w", err)
	}
	o.closers = append(o.closers, c.Close)
	return c, nil
}

// watch has readiness go by a worker, and what that needs.
func (o *observer) watch(c client.Client, namespace string, s store.Sessions, w *worker.Worker) {
	if o.monitor == nil {
		return
	}
	o.monitor.Watch(
		monitor.Check{Name: "worker", Ask: func(context.Context) error { return w.Polling() }},
		monitor.Check{Name: "temporal", Ask: func(ctx context.Context) error {
			// Temporal passes its own health check while its database is down, and a proxy may refuse that call.
			_, err := c.WorkflowService().DescribeNamespace(ctx, &workflowservice.DescribeNamespaceRequest{Namespace: namespace})
			return err
		}},
		monitor.Check{Name: "store", Ask: func(ctx context.Context) error {
			if _, err := s.Session(ctx, ""); !errors.Is(err, store.ErrNotFound) { // No session has that name.
				return err
			}
			return nil
		}},
	)
}

func (o *observer) close() {
	for _, end := range slices.Backward(o.closers) {
		end()
	}
}
