// Package otlp sends traces to the collector that OpenTelemetry's standard variables name.
package otlp

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"strings"
	"time"

	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	semconv "go.opentelemetry.io/otel/semconv/v1.41.0"
	"golang.org/x/net/http/httpguts"

	"github.com/dormouse/dormouse/internal/telemetry"
)

// flushTimeout is how long [Flush] waits for a collector.
const flushTimeout = 3 * time.Second

// contentBatch keeps a batch of spans with content under the 4 MiB that a gRPC server takes by default.
const contentBatch = 32

// Config is what the variables do not say.
type Config struct {
	Version string
	// Content says that spans will be large.
	Content bool
	Logger  *slog.Logger
}

// New returns a provider that exports in the background, or nil if no endpoint is named. Its errors
// are the user's to correct.
func New(ctx context.Context, c Config) (*sdktrace.TracerProvider, error) {
	variable, endpoint := setting("ENDPOINT")
	switch exporters := strings.ToLower(strings.TrimSpace(os.Getenv("OTEL_TRACES_EXPORTER"))); {
	case exporters == "none", strings.EqualFold(os.Getenv("OTEL_SDK_DISABLED"), "true"), exporters == "" && endpoint == "":
		return nil, nil
	case exporters != "" && !strings.Contains(exporters, "otlp"):
		c.Logger.Warn("no traces are sent, as only OTLP is known: set OTEL_TRACES_EXPORTER to otlp or none")
		return nil, nil
	case endpoint == "":
		c.Logger.Warn("no traces are sent, as no collector is named: set OTEL_EXPORTER_OTLP_ENDPOINT")
		return nil, nil
	}
	// An exporter would answer a bad one by dialling its default. It may hold a key, so it is not shown.
	if u, err := url.Parse(endpoint); err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, fmt.Errorf("%s is not a URL: write it like http://collector:4318", variable)
	}
	if err := checkHeaders(); err != nil {
		return nil, err
	}
	exporter, err := newExporter(ctx)
	if err != nil {
		return nil, err
	}
	service, err := resource.New(ctx, resource.WithTelemetrySDK(), resource.WithHost(),
		resource.WithAttributes(semconv.ServiceName("dormouse"), semconv.ServiceVersion(c.Version)), resource.WithFromEnv())
	if err != nil {
		c.Logger.Warn("traces will lack some attributes: check OTEL_RESOURCE_ATTRIBUTES", "error", err)
	}
	var batching []sdktrace.BatchSpanProcessorOption
	if c.Content && os.Getenv("OTEL_BSP_MAX_EXPORT_BATCH_SIZE") == "" {
		batching = append(batching, sdktrace.WithMaxExportBatchSize(contentBatch))
	}
	return sdktrace.NewTracerProvider(
		sdktrace.WithBatcher(&outageLogger{SpanExporter: exporter, logger: c.Logger}, batching...),
		sdktrace.WithResource(service), sdktrace.WithIDGenerator(telemetry.IDGenerator{}),
	), nil
}

// Flush sends the spans that are left, for 3 seconds at most, and ends the provider.
func Flush(provider *sdktrace.TracerProvider) error {
	ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
	defer cancel()
	if err := provider.Shutdown(ctx); err != nil {
		return fmt.Errorf("the last spans were not sent: %w", err)
	}
	return nil
}

// setting returns an exporter's setting, and the variable that gives it.
func setting(name string) (variable, value string) {
	variable = "OTEL_EXPORTER_OTLP_TRACES_" + name
	if strings.TrimSpace(os.Getenv(variable)) == "" {
		variable = "OTEL_EXPORTER_OTLP_" + name
	}
	return variable, strings.TrimSpace(os.Getenv(variable))
}

// checkHeaders refuses the headers that an exporter would skip, and log with their keys.
func checkHeaders() error {
	for _, variable := range []string{"OTEL_EXPORTER_OTLP_TRACES_HEADERS", "OTEL_EXPORTER_OTLP_HEADERS"} {
		headers := strings.TrimSpace(os.Getenv(variable))
		for header := range strings.SplitSeq(headers, ",") {
			name, value, found := strings.Cut(header, "=")
			_, err := url.PathUnescape(value)
			if headers != "" && (!found || err != nil || !httpguts.ValidHeaderFieldName(strings.TrimSpace(name))) {
				return fmt.Errorf("%s is not a list of headers: write it like name=value,name=value, with values percent-encoded", variable)
			}
		}
	}
	return nil
}

func newExporter(ctx context.Context) (exporter sdktrace.SpanExporter, err error) {
	switch variable, protocol := setting("PROTOCOL"); cmp.Or(protocol, "http/protobuf") {
	case "http/protobuf":
		exporter, err = otlptracehttp.New(ctx)
	case "grpc":
		exporter, err = otlptracegrpc.New(ctx)
	default:
		return nil, fmt.Errorf("%s: got %q, want http/protobuf or grpc", variable, protocol)
	}
	if err != nil {
		return nil, fmt.Errorf("set up the export of traces: %w: check the OTEL_EXPORTER_OTLP_ variables", err)
	}
	return exporter, nil
}

// outageLogger logs a collector's outage once, and not once for each batch.
type outageLogger struct {
	sdktrace.SpanExporter
	logger *slog.Logger
	// down needs no lock: a batcher exports one batch at a time.
	down bool
}

func (w *outageLogger) ExportSpans(ctx context.Context, spans []sdktrace.ReadOnlySpan) error {
	err := w.SpanExporter.ExportSpans(ctx, spans)
	switch {
	case err != nil && !w.down:
		w.logger.Warn("spans are dropped until the collector takes them", "error", err)
	case err == nil && w.down:
		w.logger.Info("the collector takes spans again")
	}
	w.down = err != nil
	return nil
}
