package e2e_test

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/prometheus/common/expfmt"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	otlp "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	common "go.opentelemetry.io/proto/otlp/common/v1"
	trace "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
)

// collector receives OTLP over HTTP and gRPC, from those who have its key.
type collector struct {
	otlp.UnimplementedTraceServiceServer
	httpURL, grpcURL string

	mu       sync.Mutex
	requests []*otlp.ExportTraceServiceRequest
}

func newCollector(t *testing.T) *collector {
	t.Helper()
	c := new(collector)
	web := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		request := new(otlp.ExportTraceServiceRequest)
		body, err := io.ReadAll(r.Body)
		assert.NoError(t, cmp.Or(err, proto.Unmarshal(body, request)))
		assert.Equal(t, "/v1/traces", r.URL.Path)
		c.keep(r.Header.Values("X-Key"), request)
	}))
	t.Cleanup(web.Close)

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := grpc.NewServer()
	otlp.RegisterTraceServiceServer(server, c)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	c.httpURL, c.grpcURL = web.URL, "http://"+listener.Addr().String()
	return c
}

func (c *collector) Export(ctx context.Context, request *otlp.ExportTraceServiceRequest) (*otlp.ExportTraceServiceResponse, error) {
	c.keep(metadata.ValueFromIncomingContext(ctx, "x-key"), request)
	return new(otlp.ExportTraceServiceResponse), nil
}

func (c *collector) keep(keys []string, request *otlp.ExportTraceServiceRequest) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if slices.Contains(keys, collectorKey) {
		c.requests = append(c.requests, request)
	}
}

// String is all that has come.
func (c *collector) String() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return fmt.Sprint(c.requests)
}

// spans returns them in the order in which they started.
func (c *collector) spans() (spans []*trace.Span) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, request := range c.requests {
		for _, resource := range request.GetResourceSpans() {
			for _, scope := range resource.GetScopeSpans() {
				spans = append(spans, scope.GetSpans()...)
			}
		}
	}
	slices.SortFunc(spans, func(a, b *trace.Span) int { return cmp.Compare(a.GetStartTimeUnixNano(), b.GetStartTimeUnixNano()) })
	return spans
}

// tree draws a conversation's one trace: a line for each span, indented by depth, with its error.type.
func (c *collector) tree(t *testing.T, conversation string) (lines []string) {
	t.Helper()
	spans := slices.DeleteFunc(c.spans(), func(s *trace.Span) bool { return attributesOf(s)["gen_ai.conversation.id"] != conversation })
	var draw func(parent []byte, indent string)
	draw = func(parent []byte, indent string) {
		for _, span := range spans {
			if slices.Equal(span.GetParentSpanId(), parent) {
				assert.Equal(t, spans[0].GetTraceId(), span.GetTraceId())
				line := indent + span.GetName()
				if span.GetStatus().GetCode() == trace.Status_STATUS_CODE_ERROR {
					line += " !" + attributesOf(span)["error.type"]
				}
				lines = append(lines, line)
				draw(span.GetSpanId(), indent+" ")
			}
		}
	}
	draw(nil, "")
	assert.Len(t, lines, len(spans), "some spans lack their parent")
	return lines
}

// first returns the attributes of the first span with a name.
func (c *collector) first(t *testing.T, name string) map[string]string {
	t.Helper()
	spans := c.spans()
	i := slices.IndexFunc(spans, func(s *trace.Span) bool { return s.GetName() == name })
	require.NotEqual(t, -1, i, "there is no span %q", name)
	return attributesOf(spans[i])
}

func attributesOf(span *trace.Span) map[string]string {
	attributes := map[string]string{}
	for _, attribute := range span.GetAttributes() {
		attributes[attribute.GetKey()] = attributeText(attribute.GetValue())
	}
	return attributes
}

func attributeText(value *common.AnyValue) string {
	switch value.GetValue().(type) {
	case *common.AnyValue_IntValue:
		return fmt.Sprint(value.GetIntValue())
	case *common.AnyValue_ArrayValue:
		var items []string
		for _, item := range value.GetArrayValue().GetValues() {
			items = append(items, attributeText(item))
		}
		return fmt.Sprint(items)
	}
	return value.GetStringValue()
}

// scrape returns each series' value, or a histogram's count, by its name and labels.
func scrape(t *testing.T, address string) map[string]float64 {
	t.Helper()
	response, err := http.Get("http://" + address + "/metrics")
	require.NoError(t, err)
	defer response.Body.Close()
	families, err := new(expfmt.TextParser).TextToMetricFamilies(response.Body)
	require.NoError(t, err)
	values := map[string]float64{}
	for name, family := range families {
		for _, m := range family.GetMetric() {
			var labels []string
			for _, label := range m.GetLabel() {
				labels = append(labels, fmt.Sprintf("%s=%q", label.GetName(), label.GetValue()))
			}
			values[name+"{"+strings.Join(labels, ",")+"}"] = m.GetCounter().GetValue() + m.GetGauge().GetValue() + float64(m.GetHistogram().GetSampleCount())
		}
	}
	return values
}
