package engine

import (
	"context"
	"database/sql"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/log"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"
	"go.temporal.io/server/common/dynamicconfig"
	"go.temporal.io/server/common/log/tag"

	dataretention "github.com/dormouse/dormouse/internal/data/retention"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

func newConfig(t testing.TB) Config {
	t.Helper()
	return Config{
		DataDir: t.TempDir(), Port: testenv.FreePort(t), UIPort: testenv.FreePort(t),
		Namespace: "agents", Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
	}
}

func start(t testing.TB, cfg Config) (*Engine, client.Client) {
	t.Helper()
	e, err := Start(t.Context(), cfg)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, e.Stop()) })
	c, err := client.Dial(client.Options{
		HostPort: cfg.Address(), Namespace: cfg.Namespace, Logger: log.NewStructuredLogger(slog.New(slog.DiscardHandler)),
		ConnectionOptions: client.ConnectionOptions{GrpcCompression: &client.GrpcCompressionNone{}},
	})
	require.NoError(t, err)
	t.Cleanup(c.Close)
	return e, c
}

func nothing(context.Context) error { return nil }

// steps runs n empty activities, and returns whether the server then suggests continue-as-new.
func steps(ctx workflow.Context, n int) (bool, error) {
	ctx = workflow.WithActivityOptions(ctx, workflow.ActivityOptions{StartToCloseTimeout: testenv.Timeout})
	for range n {
		if err := workflow.ExecuteActivity(ctx, nothing).Get(ctx, nil); err != nil {
			return false, err
		}
	}
	return workflow.GetInfo(ctx).GetContinueAsNewSuggested(), nil
}

func startWorker(t testing.TB, c client.Client) {
	t.Helper()
	w := worker.New(c, "test", worker.Options{})
	w.RegisterWorkflow(steps)
	w.RegisterActivity(nothing)
	require.NoError(t, w.Start())
	t.Cleanup(w.Stop)
}

func runSteps(t testing.TB, c client.Client, n int) (suggested bool) {
	t.Helper()
	run, err := c.ExecuteWorkflow(t.Context(), client.StartWorkflowOptions{TaskQueue: "test"}, steps, n)
	require.NoError(t, err)
	require.NoError(t, run.Get(t.Context(), &suggested))
	return suggested
}

func BenchmarkEmptyActivity(b *testing.B) {
	_, c := start(b, newConfig(b))
	startWorker(b, c)
	runSteps(b, c, 1)
	b.ResetTimer()
	runSteps(b, c, b.N)
	b.StopTimer()
}

func TestRunningEngine(t *testing.T) {
	cfg := newConfig(t)
	cfg.DataDir = filepath.Join(cfg.DataDir, "100% odd? #1")
	require.NoError(t, os.Mkdir(cfg.DataDir, 0o700))
	cfg.Overrides = map[string]any{"limit.historyCount.suggestContinueAsNew": uint64(20)}
	e, c := start(t, cfg)

	t.Run("obeys an override", func(t *testing.T) {
		startWorker(t, c)
		assert.False(t, runSteps(t, c, 1))
		assert.True(t, runSteps(t, c, 5))
	})

	t.Run("has the namespace", func(t *testing.T) {
		ns, err := c.WorkflowService().DescribeNamespace(t.Context(), &workflowservice.DescribeNamespaceRequest{Namespace: "agents"})
		require.NoError(t, err)
		assert.Equal(t, retention, ns.GetConfig().GetWorkflowExecutionRetentionTtl().AsDuration())
	})

	t.Run("has the search attributes", func(t *testing.T) {
		_, err := c.CountWorkflow(t.Context(), &workflowservice.CountWorkflowExecutionsRequest{Query: "DormouseStatus = 'a' AND DormouseAgent = 'b'"})
		require.NoError(t, err)
	})

	t.Run("tells from its file whether it has schedules", func(t *testing.T) {
		assert.False(t, dataretention.MayHaveSchedules(t.Context(), t.TempDir()))
		assert.False(t, dataretention.MayHaveSchedules(t.Context(), cfg.DataDir))
		_, err := c.ScheduleClient().Create(t.Context(), client.ScheduleOptions{ID: "s", Action: &client.ScheduleWorkflowAction{Workflow: "w", TaskQueue: "q"}})
		require.NoError(t, err)
		require.Eventually(t, func() bool { return dataretention.MayHaveSchedules(t.Context(), cfg.DataDir) }, testenv.Timeout, 20*time.Millisecond)
	})

	t.Run("keeps its files private", func(t *testing.T) {
		for _, name := range []string{"temporal.db", "temporal.db-wal"} {
			info, err := os.Stat(filepath.Join(cfg.DataDir, name))
			require.NoError(t, err)
			assert.Equal(t, os.FileMode(0o600), info.Mode())
		}
	})

	for name, tt := range map[string]struct {
		method, host, path string
		status             int
		body               string
	}{
		"serves the page":        {http.MethodGet, "localhost:1", "/", http.StatusOK, "<html"},
		"serves the API":         {http.MethodGet, "127.0.0.1", "/api/v1/namespaces/agents", http.StatusOK, `"agents"`},
		"fetches no news":        {http.MethodGet, "[::1]:1", "/api/v1/settings", http.StatusOK, `"DisableNewsFetch":true`},
		"refuses a foreign host": {http.MethodGet, "localhost.example", "/api/v1/namespaces", http.StatusForbidden, "only to localhost"},
		"refuses a forged write": {http.MethodPost, "localhost", "/api/v1/namespaces/agents/workflows/w", http.StatusBadRequest, "csrf"},
	} {
		t.Run("Web UI "+name, func(t *testing.T) {
			request, err := http.NewRequestWithContext(t.Context(), tt.method, cfg.UIURL()+tt.path, nil)
			require.NoError(t, err)
			request.Host = tt.host
			before := e.LastVisit()
			response, err := http.DefaultClient.Do(request)
			require.NoError(t, err)
			defer response.Body.Close()
			body, err := io.ReadAll(response.Body)
			require.NoError(t, err)
			assert.Equal(t, tt.status, response.StatusCode)
			assert.Contains(t, string(body), tt.body)
			assert.Equal(t, tt.status != http.StatusForbidden, e.LastVisit().After(before))
		})
	}
}

func TestKeywordsLeaveTheUsersOwnAlone(t *testing.T) {
	taken := map[string]string{"Keyword01": "Customer", "Keyword07": "B"}
	assert.Equal(t, map[string]string{"Keyword01": "Customer", "Keyword02": "A", "Keyword07": "B"}, withKeywords(taken, "A", "B"))
}

func TestStartSaysWhatToFix(t *testing.T) {
	take := func(t *testing.T, port int) {
		listener, err := net.Listen("tcp", hostPort(port))
		require.NoError(t, err)
		t.Cleanup(func() { listener.Close() })
	}
	for name, tt := range map[string]struct {
		spoil func(*testing.T, *Config)
		want  string
	}{
		"taken port":    {func(t *testing.T, c *Config) { take(t, c.Port) }, `is taken .* --port$`},
		"taken UI port": {func(t *testing.T, c *Config) { take(t, c.UIPort) }, `is taken .* --ui-port$`},
		"one port":      {func(_ *testing.T, c *Config) { c.UIPort = c.Port }, `--port and --ui-port`},
		"unknown override": {
			func(_ *testing.T, c *Config) { c.Overrides = map[string]any{"no.such": 1} }, `engine.no.such .* unregistered`,
		},
		"mistyped override": {
			func(_ *testing.T, c *Config) { c.Overrides = map[string]any{"frontend.rps": "many"} }, `engine.frontend.rps .* of its type$`,
		},
		"newer database": {func(t *testing.T, c *Config) {
			db, err := sql.Open("sqlite", filepath.Join(c.DataDir, "temporal.db"))
			require.NoError(t, err)
			_, err = db.Exec("PRAGMA user_version = 1000")
			require.NoError(t, errors.Join(err, db.Close()))
		}, `a newer dormouse wrote it: upgrade`},
		"damaged database": {func(t *testing.T, c *Config) {
			require.NoError(t, os.WriteFile(filepath.Join(c.DataDir, "temporal.db"), []byte("not a database"), 0o600))
		}, `temporal.db: .* --data-dir$`},
	} {
		t.Run(name, func(t *testing.T) {
			cfg := newConfig(t)
			tt.spoil(t, &cfg)
			_, err := Start(t.Context(), cfg)
			require.Error(t, err)
			assert.Regexp(t, tt.want, err.Error())
		})
	}
}

func TestServersFatalErrorIsReturned(t *testing.T) {
	e := &Engine{log: newServerLog(slog.New(slog.DiscardHandler))}
	err := e.await(t.Context(), func() error {
		e.log.Fatal("cannot listen", tag.Error(errors.New("no room")))
		return nil
	})
	assert.EqualError(t, err, "temporal: cannot listen: no room")
}

func TestComposeHasTheSameTuning(t *testing.T) {
	file, err := os.ReadFile("../../deploy/dynamicconfig.yaml")
	require.NoError(t, err)
	deployed := dynamicconfig.LoadYamlFile(file)
	require.NoError(t, deployed.Err())
	embedded, err := dynamicConfig(nil)
	require.NoError(t, err)

	assert.Len(t, deployed.Map, len(agentTuning))
	for name := range agentTuning {
		key := dynamicconfig.MakeKey(name)
		assert.Equal(t, embedded.GetValue(key), deployed.Map[key], name)
	}
}
