package otlp_test

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/dormouse/dormouse/internal/telemetry/otlp"
)

// provider sees only the given OTEL_ variables.
func provider(t *testing.T, log io.Writer, variables ...string) (*sdktrace.TracerProvider, error) {
	t.Helper()
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "OTEL_") {
			t.Setenv(name, "")
		}
	}
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv("OTEL_"+name, value)
	}
	return otlp.New(t.Context(), otlp.Config{Logger: slog.New(slog.NewTextHandler(log, nil))})
}

func collector(t *testing.T, handler http.HandlerFunc) (variable string) {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return "EXPORTER_OTLP_ENDPOINT=" + server.URL
}

func TestOffOrRefusedByItsVariables(t *testing.T) {
	endpoint := collector(t, http.NotFound)
	for name, c := range map[string]struct {
		variables []string
		refusal   string
	}{
		"no endpoint":      {variables: []string{"TRACES_EXPORTER=otlp", "EXPORTER_OTLP_PROTOCOL=grpc"}},
		"no exporter":      {variables: []string{endpoint, "TRACES_EXPORTER=none"}},
		"another exporter": {variables: []string{endpoint, "TRACES_EXPORTER=zipkin"}},
		"disabled":         {variables: []string{endpoint, "SDK_DISABLED=TRUE"}},
		"no scheme":        {[]string{endpoint, "EXPORTER_OTLP_TRACES_ENDPOINT=s3cret@collector:4318"}, "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT is not a URL"},
		"no host":          {[]string{"EXPORTER_OTLP_ENDPOINT=http://:4318"}, "is not a URL"},
		"another protocol": {[]string{endpoint, "EXPORTER_OTLP_PROTOCOL=http/json"}, "want http/protobuf or grpc"},
		"a bad header":     {[]string{endpoint, "EXPORTER_OTLP_HEADERS=Authorization: s3cret"}, "is not a list of headers"},
	} {
		t.Run(name, func(t *testing.T) {
			p, err := provider(t, io.Discard, c.variables...)
			assert.Nil(t, p)
			if c.refusal == "" {
				assert.NoError(t, err)
				return
			}
			require.ErrorContains(t, err, c.refusal)
			assert.NotContains(t, err.Error(), "s3cret")
		})
	}
}

func TestACollectorThatHangsBlocksNeitherSpansNorTheEnd(t *testing.T) {
	p, err := provider(t, io.Discard, collector(t, func(http.ResponseWriter, *http.Request) { <-t.Context().Done() }), "EXPORTER_OTLP_TIMEOUT=3600000")
	require.NoError(t, err)
	for range 10_000 { // The queue holds 2,048.
		_, span := p.Tracer("").Start(t.Context(), "span")
		span.End()
	}
	assert.ErrorIs(t, otlp.Flush(p), context.DeadlineExceeded)
}

func TestAnOutageIsLoggedOnce(t *testing.T) {
	var log strings.Builder
	p, err := provider(t, &log, collector(t, http.NotFound))
	require.NoError(t, err)
	for range 3 {
		_, span := p.Tracer("").Start(t.Context(), "span")
		span.End()
		require.NoError(t, p.ForceFlush(t.Context()))
	}
	require.NoError(t, otlp.Flush(p))
	assert.Equal(t, 1, strings.Count(log.String(), "spans are dropped"), log.String())
}
