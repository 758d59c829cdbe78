// Package worker builds a Temporal worker that runs dormouse's workflows. It is where a program
// plugs in parts of its own, such as a model provider or a reviewer of speech. It embeds no
// Temporal server: give it a client of any.
package worker

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/interceptor"
	temporal "go.temporal.io/sdk/worker"

	"github.com/dormouse/dormouse/activities"
	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/tools/workbench"
	"github.com/dormouse/dormouse/workflows"
)

const (
	// drainTimeout is how long Stop lets activities finish before it lets go of them.
	drainTimeout = 5 * time.Second
	// maxActivities bounds the model calls and cells under way. Each heartbeats, and a small
	// Temporal falls behind on many more.
	maxActivities = 200
)

// Config says where a worker works. Only DataDir is required.
type Config struct {
	// DataDir holds the kernels and the workspaces.
	DataDir string
	// TaskQueue defaults to "dormouse".
	TaskQueue string
	// Model, as "provider/name", serves the sessions that name none. Without it, those fail.
	Model string
	// Python is the interpreter for cells. It defaults to the python3 on PATH.
	Python string
	// Sandbox confines cells, and is on by default. Name in its Hide the files that hold secrets,
	// such as a store outside DataDir.
	Sandbox workbench.Sandbox
	// MaxKernels caps the live Python kernels, which hibernate to make room. It defaults to 64.
	MaxKernels int
	// Logger defaults to [slog.Default].
	Logger *slog.Logger
}

// Worker polls a task queue, and does the work of the agents on it.
type Worker struct {
	temporal  temporal.Worker
	workbench *workbench.Workbench
}

// New returns a worker that has yet to start. The caller still owns c and s, and closes them after
// [Worker.Stop]. Where cells cannot be confined as cfg asks, the error is a [*workbench.SandboxError].
func New(c client.Client, s store.Store, cfg Config, options ...Option) (*Worker, error) {
	if cfg.DataDir == "" {
		return nil, errors.New("worker: set Config.DataDir to a folder for the kernels and workspaces")
	}
	parts, err := assemble(options)
	if err != nil {
		return nil, err
	}
	if cfg.Model != "" {
		if _, _, err := job.Resolve(parts.Providers, cfg.Model); err != nil {
			return nil, err
		}
	}
	parts.Store, parts.Model, parts.Logger = s, cfg.Model, cmp.Or(cfg.Logger, slog.Default())
	parts.Workbench, err = workbench.New(workbench.Config{
		Dir: cfg.DataDir, Python: cfg.Python, Sandbox: cfg.Sandbox, MaxKernels: cfg.MaxKernels, Logger: parts.Logger,
	})
	if err != nil {
		return nil, err
	}
	sandbox, err := parts.Workbench.CheckSandbox()
	if err != nil {
		return nil, err
	}
	for _, warning := range sandbox.Warnings {
		parts.Logger.Warn(warning)
	}

	w := temporal.New(c, cmp.Or(cfg.TaskQueue, api.DefaultTaskQueue), temporal.Options{
		Interceptors:                       []interceptor.WorkerInterceptor{workflows.Interceptor()},
		MaxHeartbeatThrottleInterval:       activities.HeartbeatInterval,
		MaxConcurrentActivityExecutionSize: maxActivities,
		WorkerStopTimeout:                  drainTimeout,
	})
	workflows.Register(w)
	w.RegisterActivity(activities.NewAgent(agent.New(parts)))
	return &Worker{temporal: w, workbench: parts.Workbench}, nil
}

// Start begins to poll, and returns.
func (w *Worker) Start() error {
	if err := w.temporal.Start(); err != nil {
		return fmt.Errorf("start the worker: %w", err)
	}
	return nil
}

// Stop ends polling, and gives the steps under way five seconds to finish. A cell that takes longer
// runs on in its kernel, and the next worker on this data folder collects its result.
func (w *Worker) Stop() {
	w.temporal.Stop()
	_ = w.workbench.Close() // It only hangs up, and ends the spare kernel.
}
