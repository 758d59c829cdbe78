// Package monitor answers those who watch a worker: Prometheus at /metrics, and an orchestrator at
// /healthz and /readyz. It asks for no token, and tells of no session.
package monitor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/metric"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/exemplar"

	"github.com/dormouse/dormouse/internal/engine/loopback"
	"github.com/dormouse/dormouse/internal/telemetry"
)

const (
	// checkTimeout is how long all the checks of readiness have.
	checkTimeout   = 2 * time.Second
	requestTimeout = 10 * time.Second
	maxHeaderBytes = 16 << 10
	maxScrapes     = 8
)

// The paths that are served.
const (
	MetricsPath = "/metrics"
	HealthPath  = "/healthz"
	ReadyPath   = "/readyz"
)

// The good answers.
const (
	alive = "alive"
	ready = "ready"
	// readyWithOldConfig does not quote the fault, which could show a secret to whoever asks.
	readyWithOldConfig = ready + "\nit keeps its old config: its log says what is wrong with the new one"
)

// A Check is something that must work for the process to be ready.
type Check struct {
	Name string
	Ask  func(context.Context) error
}

// Monitor serves one process's metrics and health.
type Monitor struct {
	// Metrics is the provider whose metrics are served.
	Metrics metric.MeterProvider

	draining  <-chan struct{}
	checks    atomic.Pointer[[]Check]
	oldConfig atomic.Bool
	server    *http.Server
}

// Serve answers on a listener until [Monitor.Close]. The process is not ready before [Monitor.Watch],
// nor once draining is closed.
func Serve(listener net.Listener, draining <-chan struct{}, logger *slog.Logger) (*Monitor, error) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	reader, err := exporter.New(exporter.WithRegisterer(registry), exporter.WithoutScopeInfo(), exporter.WithoutTargetInfo())
	if err != nil {
		return nil, fmt.Errorf("set up the metrics: %w", err)
	}
	// The Temporal SDK's timers are in seconds, and would get buckets that are meant for milliseconds.
	seconds := sdkmetric.NewView(sdkmetric.Instrument{Kind: sdkmetric.InstrumentKindHistogram, Unit: "s"},
		sdkmetric.Stream{Aggregation: sdkmetric.AggregationExplicitBucketHistogram{Boundaries: telemetry.Seconds}})
	m := &Monitor{draining: draining, Metrics: sdkmetric.NewMeterProvider(
		sdkmetric.WithReader(reader), sdkmetric.WithView(seconds), sdkmetric.WithExemplarFilter(exemplar.AlwaysOffFilter),
	)}

	registry.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "dormouse_config_error", Help: "1 while the latest edit of the config file is refused.",
	}, func() float64 {
		if m.oldConfig.Load() {
			return 1
		}
		return 0
	}))

	errorLog := slog.NewLogLogger(logger.Handler(), slog.LevelWarn)
	mux := http.NewServeMux()
	mux.Handle("GET "+MetricsPath, promhttp.HandlerFor(registry, promhttp.HandlerOpts{
		ErrorLog: errorLog, ErrorHandling: promhttp.ContinueOnError, MaxRequestsInFlight: maxScrapes,
	}))
	mux.HandleFunc("GET "+HealthPath, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, alive) })
	mux.HandleFunc("GET "+ReadyPath, func(w http.ResponseWriter, r *http.Request) {
		if err := m.ready(r.Context()); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		if m.oldConfig.Load() {
			fmt.Fprintln(w, readyWithOldConfig)
			return
		}
		fmt.Fprintln(w, ready)
	})
	m.server = &http.Server{Handler: mux, ErrorLog: errorLog, ReadTimeout: requestTimeout, WriteTimeout: requestTimeout, MaxHeaderBytes: maxHeaderBytes}
	if loopback.IsLoopback(listener) {
		m.server.Handler = loopback.RefusePages(mux)
	}
	go func() {
		if err := m.server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			logger.Error("metrics and health are no longer served", "error", err)
		}
	}()
	return m, nil
}

// Watch says that the process has started, and is ready whenever all the checks pass.
func (m *Monitor) Watch(checks ...Check) { m.checks.Store(&checks) }

// SetOldConfig says whether the process has refused the latest edit of its config file. It is ready all the same.
func (m *Monitor) SetOldConfig(old bool) { m.oldConfig.Store(old) }

// Close hangs up, and closes the listener.
func (m *Monitor) Close() { _ = m.server.Close() } // Its error is the listener's, which is done with.

func (m *Monitor) ready(ctx context.Context) error {
	select {
	case <-m.draining:
		return errors.New("draining")
	default:
	}
	checks := m.checks.Load()
	if checks == nil {
		return errors.New("starting")
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	for _, check := range *checks {
		if err := check.Ask(ctx); err != nil {
			return fmt.Errorf("%s: %w", check.Name, err)
		}
	}
	return nil
}
