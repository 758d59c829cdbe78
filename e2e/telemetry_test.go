package e2e_test

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/prometheus/common/expfmt"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	otlp "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	common "go.opentelemetry.io/proto/otlp/common/v1"
	trace "go.opentelemetry.io/proto/otlp/trace/v1"
	"go.temporal.io/sdk/client"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/server/monitor"
	"github.com/dormouse/dormouse/internal/testkit/mcptest"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

const observedConfig = `
models: {openai/agent: {price: {input: 1000, output: 2000}}}
mcp: {notes: {url: %q}}
agents: {clerk: {tools: [notes]}}
webhooks: {team: {format: slack, url: %q}}
`

// The keys must never be seen, and the private words only where content is asked for.
const (
	modelKey     = "sk-the-models-key"
	collectorKey = "the-collectors-key"
	observedCell = "import os; print(os.environ)\nawait local.send(str(await tools.notes.remember(value='private-code')))"
)

func observedModel(finish, release <-chan struct{}) func(modeltest.Request) modeltest.Reply {
	scripts := map[string][]modeltest.Reply{
		"agent":    {modeltest.Code(observedCell), modeltest.Code("1/0"), {Content: "private-reply", Hang: true, Release: finish}},
		"refuses":  {modeltest.Refusal(http.StatusUnauthorized, "private-error with "+modelKey)},
		"reasoner": {calculates, concludes},
		"task":     {{Calls: []modeltest.Call{{Name: "fail"}}}, ends},
		"slow":     {{Content: "late", Hang: true, Release: release}},
	}
	return func(r modeltest.Request) modeltest.Reply { return modeltest.Script(scripts[r.Model]...)(r) }
}

func TestServeIsObserved(t *testing.T) {
	t.Parallel()
	finish, release := make(chan struct{}), make(chan struct{})
	model, traces := modeltest.New(t, observedModel(finish, release)), newCollector(t)
	webhook := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	t.Cleanup(webhook.Close)
	e := testenv.Serve(t, testenv.Options{
		Args:   []string{"--log-format", "json", "--log-level", "debug", "--metrics-listen", "0", "--drain", "1m"},
		Config: fmt.Sprintf(observedConfig, mcptest.HTTP(t).URL, webhook.URL),
		Env: []string{
			"OPENAI_BASE_URL=" + model.URL, "OPENAI_API_KEY=" + modelKey,
			"OTEL_EXPORTER_OTLP_ENDPOINT=" + traces.httpURL, "OTEL_EXPORTER_OTLP_HEADERS=x-key=" + collectorKey,
			"OTEL_BSP_SCHEDULE_DELAY=3600000", // So spans come only with the flush at the end.
		},
	})
	u, address := user{t, e.Env, "alice"}, monitorOf(t, e.Process)
	health := user{t, e.Env.With("DORMOUSE_METRICS_LISTEN=" + strings.Replace(address, "127.0.0.1", "0.0.0.0", 1)), ""}
	assert.Equal(t, "ready\n", health.expect(0, "health").Stdout)

	turn := testenv.Start(t, e.Env, "run", "--session", "alice", "--agent", "clerk", "--model", "openai/agent", "private-prompt")
	model.Await(t, 3)
	assert.InDelta(t, 1, scrape(t, address)[`dormouse_kernels{}`], 1e-9)
	close(finish)
	require.Zero(t, turn.Wait(t).Code)
	u.expect(1, "run", "--session", "bob", "--model", "openai/refuses", "go")
	u.expect(0, "react", "--id", "dose", "--model", "openai/reasoner", "What dose?")
	chain := saveLines(t, filepath.Join(t.TempDir(), "chain.yaml"), "{name: c, tasks: [{template: {name: t, user_prompt_default: go, mcp_tools: notes}}]}")
	u.expect(0, "chain", "run", chain, "--id", "job", "--model", "openai/task")

	until(t, "both deliveries are counted", func() bool { return scrape(t, address)[`dormouse_deliveries_total{outcome="delivered"}`] == 2 })
	metrics := scrape(t, address)
	for series, want := range map[string]float64{
		`dormouse_model_requests_total{model="agent",provider="openai",status="ok"}`:          3,
		`dormouse_model_requests_total{model="refuses",provider="openai",status="permanent"}`: 1,
		`dormouse_model_tokens_total{model="agent",provider="openai",type="input"}`:           3 * modeltest.InputTokens,
		`dormouse_model_cost_usd_total{model="agent",provider="openai"}`:                      3 * (modeltest.InputTokens + 2*modeltest.OutputTokens) / 1e3,
		`dormouse_model_request_duration_seconds{model="agent",provider="openai"}`:            3,
		`dormouse_cells_total{status="completed"}`:                                            1,
		`dormouse_cell_duration_seconds{status="error"}`:                                      1,
		`dormouse_tool_calls_total{status="completed",tool="notes.remember"}`:                 1,
		`dormouse_tool_calls_total{status="completed",tool="calculator"}`:                     1,
		`dormouse_tool_calls_total{status="error",tool="fail"}`:                               1,
		`dormouse_turns_total{status="completed"}`:                                            1,
		`dormouse_turns_total{status="failed"}`:                                               1,
	} {
		assert.InDelta(t, want, metrics[series], 1e-9, series)
	}
	assert.Contains(t, metrics, `dormouse_cells_total{status="unknown"}`, "an alert needs the zero")
	assert.Regexp(t, `temporal_workflow_completed_total\{[^}]*workflow_type="AgentTurn"`, fmt.Sprint(metrics))
	assert.NotContains(t, fmt.Sprint(metrics), "alice")

	// A query replays the turn, which must not end it a second time.
	temporal, err := client.Dial(client.Options{HostPort: e.Address, Logger: testenv.Silent})
	require.NoError(t, err)
	defer temporal.Close()
	_, err = temporal.QueryWorkflow(t.Context(), "alice", "", api.QueryStatus)
	require.NoError(t, err)
	assert.Equal(t, 1.0, scrape(t, address)[`dormouse_turns_total{status="completed"}`])

	// A request that hangs holds the drain open.
	asked := len(model.Requests())
	u.expect(0, "run", "--session", "carol", "--model", "openai/slow", "--detach", "go")
	model.Await(t, asked+1)
	e.Process.Signal(t, syscall.SIGTERM)
	until(t, "it is not ready", func() bool {
		return strings.Contains(testenv.Run(t, health.env, "health").Stderr, "not ready: draining")
	})
	health.expect(0, "health", "--live")
	close(release)
	log := e.Process.Wait(t)
	require.Zero(t, log.Code, log)
	assert.Contains(t, health.expect(1, "health").Stderr, "no answer")

	assert.Equal(t, []string{
		"invoke_agent clerk", " chat agent", " execute_tool python", "  execute_tool notes.remember", " chat agent", " execute_tool python !error", " chat agent",
	}, traces.tree(t, "alice"))
	assert.Equal(t, []string{"invoke_agent !" + api.ErrorModel, " chat refuses !permanent"}, traces.tree(t, "bob"))
	assert.Equal(t, []string{"invoke_agent ReAct", " chat reasoner", " execute_tool calculator", " chat reasoner"}, traces.tree(t, "dose"))
	assert.Equal(t, []string{"invoke_workflow Chain", " chat task", " execute_tool fail !error", " chat task"}, traces.tree(t, "job"))
	assert.Subset(t, traces.first(t, "chat agent"), map[string]string{
		"gen_ai.operation.name": "chat", "gen_ai.provider.name": "openai", "gen_ai.request.model": "agent", "server.address": "127.0.0.1",
		"gen_ai.usage.input_tokens": fmt.Sprint(modeltest.InputTokens), "gen_ai.usage.output_tokens": fmt.Sprint(modeltest.OutputTokens),
		"gen_ai.response.finish_reasons": "[tool_calls]",
	})
	assert.Subset(t, traces.first(t, "invoke_agent clerk"), map[string]string{
		"gen_ai.operation.name": "invoke_agent", "gen_ai.provider.name": "dormouse", "gen_ai.agent.name": "clerk", "dormouse.status": "completed",
	})
	assert.NotRegexp(t, "private-|"+modelKey+"|"+collectorKey, traces.String())

	var ofBob bool
	for line := range strings.Lines(log.Stderr) {
		entry := parse[object](t, line)
		assert.Subset(t, sortedKeys(entry), []string{"time", "level", "msg"})
		ofBob = ofBob || entry["level"] == "ERROR" && entry["session"] == "bob" && entry["run"] != nil
	}
	assert.True(t, ofBob, "no line tells of bob's failure")
	assert.NotRegexp(t, modelKey+"|"+collectorKey, log.Stderr)

	t.Run("with content, over gRPC", func(t *testing.T) {
		traces := newCollector(t)
		e.Env = e.Env.With("OTEL_EXPORTER_OTLP_ENDPOINT="+traces.grpcURL, "OTEL_EXPORTER_OTLP_PROTOCOL=grpc", "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=true")
		require.NoError(t, e.Restart())
		u := user{t, e.Env, "dave"}
		u.expect(0, "run", "--session", "dave", "--agent", "clerk", "--model", "openai/agent", "private-prompt")
		u.expect(1, "run", "--session", "erin", "--model", "openai/refuses", "go")
		require.NoError(t, e.Stop())

		assert.Len(t, traces.tree(t, "dave"), 7)
		chat := traces.first(t, "chat agent")
		input := parse[[]object](t, chat["gen_ai.input.messages"])
		assert.Equal(t, object{"role": "user", "parts": []any{object{"type": "text", "content": "private-prompt"}}}, input[len(input)-1])
		assert.Contains(t, chat["gen_ai.output.messages"], "private-code")
		assert.Contains(t, traces.first(t, "execute_tool python")["gen_ai.tool.call.result"], "PATH")
		assert.JSONEq(t, `{"value": "private-code"}`, traces.first(t, "execute_tool notes.remember")["gen_ai.tool.call.arguments"])
		assert.Contains(t, traces.String(), "private-error")
		assert.NotRegexp(t, modelKey+"|"+collectorKey, traces.String())
	})
}

func TestReadinessFollowsTemporalAndTheStore(t *testing.T) {
	t.Parallel()
	database, e := testenv.Mongo(t), testenv.Serve(t, testenv.Options{})
	env := testenv.NewEnv(t)
	worker := testenv.Start(t, env, "worker", "--address", e.Address, "--task-queue", "watched", "--store", database.URL+"/watched",
		"--metrics-listen", "0", "--log-format", "json", "--log-level", "info")
	address := monitorOf(t, worker)
	becomes := func(want string) {
		t.Helper()
		until(t, "/readyz says "+want, func() bool {
			answer, good, err := monitor.Ask(t.Context(), address, monitor.ReadyPath)
			require.NoError(t, err)
			return strings.HasPrefix(answer, want) && good == (want == "ready")
		})
	}

	becomes("ready")
	e.Process.Signal(t, syscall.SIGSTOP) // Silence is harder to notice than a closed port.
	t.Cleanup(func() { e.Process.Signal(t, syscall.SIGCONT) })
	becomes("temporal: ")
	e.Process.Signal(t, syscall.SIGCONT)
	becomes("ready")
	require.NoError(t, database.Close())
	becomes("store: ")
	user{t, env, ""}.expect(0, "health", "--metrics-listen", address, "--live")

	worker.Kill()
	_, log := worker.Output()
	for line := range strings.Lines(log) {
		assert.Contains(t, parse[object](t, line), "msg")
	}
}

func TestWorkerRefusesBadTelemetryBeforeItStarts(t *testing.T) {
	t.Parallel()
	env := testenv.NewEnv(t).With("DORMOUSE_LOG_FORMAT=json")
	for variable, want := range map[string]string{
		"DORMOUSE_LOG_LEVEL=loud":               "want one of",
		"DORMOUSE_METRICS_LISTEN=localhost":     "want a port",
		"OTEL_EXPORTER_OTLP_ENDPOINT=host:4318": "is not a URL",
	} {
		refusal := parse[object](t, user{t, env.With(variable), ""}.expect(2, "worker").Stderr)
		assert.Equal(t, "ERROR", refusal["level"])
		assert.Contains(t, refusal["msg"], want)
	}
}

// monitorOf finds the address of --metrics-listen in a JSON log.
func monitorOf(t *testing.T, p *testenv.Process) string {
	t.Helper()
	const said = `"serving metrics and health","address":`
	p.WaitFor(t, said)
	_, log := p.Output()
	return regexp.MustCompile(said + `"(127\.0\.0\.1:\d+)"`).FindStringSubmatch(log)[1]
}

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
