package worker

import (
	"errors"
	"sync/atomic"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"
	temporal "go.temporal.io/sdk/worker"

	"github.com/dormouse/dormouse/internal/telemetry"
	"github.com/dormouse/dormouse/internal/temporal/intercept"
)

// WithTracerProvider has each run of a workflow traced, with the GenAI conventions. Give the provider an
// [IDGenerator]. The caller shuts it down, after [Worker.Stop].
func WithTracerProvider(provider trace.TracerProvider) Option {
	return Option{func(p *parts) { p.telemetry.Traces = provider }}
}

// WithTraceContent puts prompts, replies, code, outputs and the texts of errors in spans. By default, none is.
func WithTraceContent() Option {
	return Option{func(p *parts) { p.telemetry.Content = true }}
}

// WithMeterProvider has the worker count and time its work. Temporal's own metrics go to the client's MetricsHandler.
func WithMeterProvider(provider metric.MeterProvider) Option {
	return Option{func(p *parts) { p.telemetry.Metrics = provider }}
}

// IDGenerator is for the OpenTelemetry SDK's trace.WithIDGenerator. A run's root span is written when the
// run ends, by any worker, and this gives it the id that its children have named. Without it, a run's spans
// share a trace, but lack their parent. Other spans get random ids.
type IDGenerator struct{ telemetry.IDGenerator }

// newRecorder returns nil if no option asks for one. Otherwise it has the providers record their requests.
func (p parts) newRecorder() (*telemetry.Recorder, error) {
	recorder, err := telemetry.New(p.telemetry)
	if recorder != nil {
		for name, provider := range p.providers {
			p.providers[name] = telemetry.Provider(name, provider, p.models)
		}
	}
	return recorder, err
}

// vitals is what a worker tells of itself.
type vitals struct {
	recorder *telemetry.Recorder // nil if nothing is recorded
	unwatch  func()
	polling  atomic.Bool
	fatal    atomic.Pointer[error]
}

func (v *vitals) tune(options *temporal.Options) {
	options.OnFatalError = func(err error) { v.fatal.Store(&err) }
	if v.recorder != nil {
		options.Interceptors = append(options.Interceptors, intercept.New(v.recorder))
	}
}

func (v *vitals) start(kernels func() int) (err error) {
	if v.recorder != nil {
		v.unwatch, err = v.recorder.WatchKernels(kernels)
	}
	v.polling.Store(err == nil)
	return err
}

func (v *vitals) stop() {
	if v.polling.Store(false); v.unwatch != nil {
		v.unwatch()
	}
}

// Polling returns nil from [Worker.Start] to [Worker.Stop], unless Temporal has refused the worker for
// good, as it does when the namespace is deleted.
func (w *Worker) Polling() error {
	if fatal := w.vitals.fatal.Load(); fatal != nil {
		return *fatal
	}
	if !w.vitals.polling.Load() {
		return errors.New("it has not started, or has stopped")
	}
	return nil
}
