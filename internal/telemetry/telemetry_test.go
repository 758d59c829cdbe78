package telemetry_test

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/dormouse/dormouse/internal/telemetry"
	"github.com/dormouse/dormouse/llm"
)

type model func() (llm.Response, error)

func (m model) Generate(context.Context, llm.Request, func(llm.Delta)) (llm.Response, error) {
	return m()
}
func (model) URL() string { return "https://models.example/v1" }

var answers = model(func() (llm.Response, error) { return llm.Response{Usage: &llm.Usage{InputTokens: 1}}, nil })

func newRecorder(t testing.TB, c telemetry.Config) *telemetry.Recorder {
	t.Helper()
	r, err := telemetry.New(c)
	require.NoError(t, err)
	return r
}

func tracing(t *testing.T, options ...sdktrace.TracerProviderOption) (*telemetry.Recorder, *tracetest.SpanRecorder) {
	t.Helper()
	spans := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(append(options, sdktrace.WithSpanProcessor(spans))...)
	return newRecorder(t, telemetry.Config{Traces: provider, Content: true}), spans
}

func runCell(ctx context.Context) {
	ctx, cell := telemetry.StartCell(ctx, telemetry.Call{Name: "python"})
	cell.End(ctx, "completed", "")
}

func TestWorkersThatShareNothingMakeOneTraceAndSampleAlike(t *testing.T) {
	options := []sdktrace.TracerProviderOption{
		sdktrace.WithIDGenerator(telemetry.IDGenerator{}), sdktrace.WithSampler(sdktrace.ParentBased(sdktrace.TraceIDRatioBased(0.5))),
	}
	one, cells := tracing(t, options...)
	other, roots := tracing(t, options...)
	for i := range 40 {
		run := telemetry.Run{ID: fmt.Sprint("run-", i), Agent: true}
		runCell(one.Enter(t.Context(), run))
		other.End(t.Context(), run, telemetry.Ending{Start: time.Now()})
	}
	require.Len(t, cells.Ended(), len(roots.Ended()))
	assert.InDelta(t, 20, len(roots.Ended()), 10)
	for i, root := range roots.Ended() {
		assert.Equal(t, root.SpanContext(), cells.Ended()[i].Parent())
		assert.False(t, root.Parent().HasSpanID())
	}
}

func TestWithoutTheIDGeneratorARunStillHasOneTrace(t *testing.T) {
	r, spans := tracing(t)
	run := telemetry.Run{ID: "run"}
	runCell(r.Enter(t.Context(), run))
	r.End(t.Context(), run, telemetry.Ending{})
	r.End(t.Context(), telemetry.Run{ID: "next"}, telemetry.Ending{Related: []string{"run"}})

	cell, root, next := spans.Ended()[0], spans.Ended()[1], spans.Ended()[2]
	assert.Equal(t, root.SpanContext().TraceID(), cell.SpanContext().TraceID())
	assert.NotEqual(t, root.SpanContext().TraceID(), next.SpanContext().TraceID())
	assert.Equal(t, root.SpanContext().TraceID(), next.Links()[0].SpanContext.TraceID())
}

func TestLongContentIsCutToValidJSONThatKeepsTheNewest(t *testing.T) {
	r, spans := tracing(t)
	var request llm.Request
	for i := range 100 {
		text := fmt.Sprint("message ", i, "\xff", strings.Repeat("é", 1<<15))
		request.Messages = append(request.Messages, llm.Message{Content: text, ToolCalls: []llm.ToolCall{{Arguments: `{"code":"` + text + `"}`}}})
	}
	_, err := telemetry.Provider("p", answers, nil).Generate(r.Enter(t.Context(), telemetry.Run{}), request, nil)
	require.NoError(t, err)

	attributes := attribute.NewSet(spans.Ended()[0].Attributes()...)
	value, _ := attributes.Value("gen_ai.input.messages")
	input := value.AsString()
	assert.True(t, json.Valid([]byte(input)) && utf8.ValidString(input))
	assert.LessOrEqual(t, len(input), 32<<10)
	assert.Contains(t, input, "message 99")
}

func TestAProviderThatPanicsEndsItsSpan(t *testing.T) {
	r, spans := tracing(t)
	broken := telemetry.Provider("p", model(func() (llm.Response, error) { panic("oh") }), nil)
	assert.Panics(t, func() { _, _ = broken.Generate(r.Enter(t.Context(), telemetry.Run{}), llm.Request{}, nil) })
	assert.Contains(t, spans.Ended()[0].Attributes(), attribute.String("error.type", "permanent"))
}

type gated struct{ model }

func (gated) Admit(string) error { return assert.AnError }

func TestAGatekeeperStillRefuses(t *testing.T) {
	assert.ErrorIs(t, telemetry.Provider("p", gated{}, nil).(llm.Gatekeeper).Admit("m"), assert.AnError)
	assert.NoError(t, telemetry.Provider("p", answers, nil).(llm.Gatekeeper).Admit("m"))
}

func TestLabelsAreBounded(t *testing.T) {
	reader := sdkmetric.NewManualReader()
	r := newRecorder(t, telemetry.Config{Metrics: sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))})
	ctx, provider := r.Enter(t.Context(), telemetry.Run{}), telemetry.Provider("p", answers, map[string]llm.Facts{"p/299": {}})
	for i := range 300 {
		_, err := provider.Generate(ctx, llm.Request{Model: fmt.Sprint(i)}, nil)
		require.NoError(t, err)
		_, call := telemetry.StartTool(ctx, telemetry.Call{Name: fmt.Sprint(i)})
		call.End(ctx, "completed", "")
	}

	var collected metricdata.ResourceMetrics
	require.NoError(t, reader.Collect(ctx, &collected))
	series := map[string]int{}
	for _, m := range collected.ScopeMetrics[0].Metrics {
		if sum, ok := m.Data.(metricdata.Sum[int64]); ok {
			series[m.Name] = len(sum.DataPoints)
		}
	}
	assert.Equal(t, 50+2, series["dormouse_model_requests"], "the first 50, the configured one, and other")
	assert.Equal(t, 200+1, series["dormouse_tool_calls"])
}

func TestProseInPlaceOfAToolsNameIsLeftOut(t *testing.T) {
	r, spans := tracing(t)
	ctx, call := telemetry.StartTool(r.Enter(t.Context(), telemetry.Run{}), telemetry.Call{Name: "mail Ann her diagnosis"})
	call.End(ctx, "error", "")
	assert.Equal(t, "execute_tool other", spans.Ended()[0].Name())
	assert.NotContains(t, fmt.Sprint(spans.Ended()[0].Attributes()), "diagnosis")
}

func TestOffAllocatesNothing(t *testing.T) {
	assert.Nil(t, newRecorder(t, telemetry.Config{Content: true}))
	assert.Zero(t, testing.AllocsPerRun(10, func() { runCell(t.Context()) }))
}

// BenchmarkStep is what telemetry adds to a request and a cell, each in an activity of its own.
func BenchmarkStep(b *testing.B) {
	b.Run("off", func(b *testing.B) {
		for b.Loop() {
			runCell(b.Context())
		}
	})
	b.Run("on", func(b *testing.B) {
		r := newRecorder(b, telemetry.Config{
			Traces:  sdktrace.NewTracerProvider(sdktrace.WithSyncer(tracetest.NewNoopExporter()), sdktrace.WithIDGenerator(telemetry.IDGenerator{})),
			Metrics: sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader())),
		})
		provider, run := telemetry.Provider("p", answers, nil), telemetry.Run{ID: "run"}
		for b.Loop() {
			_, _ = provider.Generate(r.Enter(b.Context(), run), llm.Request{Model: "m"}, nil)
			runCell(r.Enter(b.Context(), run))
		}
	})
}
