// Package telemetry describes dormouse's work to OpenTelemetry: as spans that follow the GenAI
// conventions, and as metrics. It knows nothing of Temporal, and exports nothing itself.
//
// A [Recorder] reaches the code that does the work through its context. In a context without one,
// each function here returns at once.
package telemetry

import (
	"context"
	"fmt"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	nometric "go.opentelemetry.io/otel/metric/noop"
	semconv "go.opentelemetry.io/otel/semconv/v1.41.0"
	"go.opentelemetry.io/otel/trace"
	notrace "go.opentelemetry.io/otel/trace/noop"
)

const library = "github.com/dormouse/dormouse"

// These attributes are our own, for what the conventions have no name.
const (
	statusKey = attribute.Key("dormouse.status")
	runKey    = attribute.Key("dormouse.run.id")
	costKey   = attribute.Key("dormouse.cost.usd")
)

// Config says what is recorded. With its zero value, nothing is.
type Config struct {
	Traces  trace.TracerProvider
	Metrics metric.MeterProvider
	// Content puts prompts, code, outputs and the texts of errors in spans.
	Content bool
}

// Recorder records one worker's work.
type Recorder struct {
	tracer  trace.Tracer
	content bool
	*instruments
}

// New returns a recorder, or nil if c has no provider.
func New(c Config) (*Recorder, error) {
	if c.Traces == nil && c.Metrics == nil {
		return nil, nil
	}
	if c.Traces == nil {
		c.Traces = notrace.NewTracerProvider()
	}
	if c.Metrics == nil {
		c.Metrics = nometric.NewMeterProvider()
	}
	instruments, err := newInstruments(c.Metrics.Meter(library))
	if err != nil {
		return nil, fmt.Errorf("create the metrics: %w", err)
	}
	return &Recorder{c.Traces.Tracer(library, trace.WithSchemaURL(semconv.SchemaURL)), c.Content, instruments}, nil
}

// scope is a recorder at work on one run.
type scope struct {
	*Recorder
	conversation string
}

type scopeKey struct{}

// scopeOf returns nil where nothing is recorded.
func scopeOf(ctx context.Context) *scope {
	s, _ := ctx.Value(scopeKey{}).(*scope)
	return s
}

// start begins a span that is named as the conventions say: its operation, and then its subject.
func (s *scope) start(ctx context.Context, operation attribute.KeyValue, subject string, options ...trace.SpanStartOption) (context.Context, trace.Span) {
	name := operation.Value.AsString()
	if subject != "" {
		name += " " + subject
	}
	return s.tracer.Start(ctx, name, append(options, trace.WithAttributes(operation, semconv.GenAIConversationID(s.conversation)))...)
}

// shows reports whether content is to go in a span.
func (r *Recorder) shows(span trace.Span) bool { return r.content && span.IsRecording() }

// fail marks a span as failed. An error's text may quote a prompt, so it counts as content.
func (r *Recorder) fail(span trace.Span, errorType string, err error) {
	var text string
	if err != nil && r.content {
		text = clip(err.Error(), maxTextBytes)
	}
	span.SetAttributes(semconv.ErrorTypeKey.String(errorType))
	span.SetStatus(codes.Error, text)
}
