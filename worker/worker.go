// Package worker builds a Temporal worker that runs dormouse's workflows. It is where a program
// plugs in parts of its own, such as a model provider, a reviewer of speech or a finalizer. It
// embeds no Temporal server: give it a client of any.
package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"time"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/interceptor"
	temporal "go.temporal.io/sdk/worker"

	"github.com/dormouse/dormouse/activities"
	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent"
	"github.com/dormouse/dormouse/internal/chain"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/react"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/tools/knowledge"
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
	// DataDir holds the kernels, the workspaces and, in its folder kb, the knowledge bases.
	DataDir string
	// TaskQueue defaults to "dormouse".
	TaskQueue string
	// Model, as "provider/name", serves the sessions and templates that name none. Without it, those fail.
	Model string
	// Python is the interpreter for cells and for ResultModules. It defaults to the python3 on PATH.
	Python string
	// Sandbox confines cells, and is on by default. Name in its Hide the files that hold secrets,
	// such as a store outside DataDir.
	Sandbox workbench.Sandbox
	// MaxKernels caps the live Python kernels, which hibernate to make room. It defaults to 64.
	MaxKernels int
	// ResultModules are the Python modules that a task's Pydantic class may come from. They are
	// imported outside the sandbox, from ResultPath first. By default there are none.
	ResultModules []string
	ResultPath    []string
	// Scheduler, if set, has the worker keep a Scheduler workflow running, with these limits.
	// Unless some worker does, chains that are pending in the store stay so.
	Scheduler *api.SchedulerInput
	// Logger defaults to [slog.Default].
	Logger *slog.Logger
}

// Worker polls a task queue, and does the work of the agents, chains and ReAct loops on it.
type Worker struct {
	temporal  temporal.Worker
	workbench *workbench.Workbench
	toolsets  *job.Toolsets
	knowledge *knowledge.Library

	watcher      *watcher // nil if it keeps no scheduler
	stopWatching func()
}

// New returns a worker that has yet to start. The caller still owns c and s, and closes them after
// [Worker.Stop]. Where cells cannot be confined as cfg asks, the error is a [*workbench.SandboxError].
func New(c client.Client, s store.Store, cfg Config, options ...Option) (*Worker, error) {
	if cfg.DataDir == "" {
		return nil, errors.New("worker: set Config.DataDir to a folder for the kernels and workspaces")
	}
	p, err := assemble(options)
	if err != nil {
		return nil, err
	}
	if cfg.Model != "" {
		if _, _, err := job.Resolve(p.providers, cfg.Model); err != nil {
			return nil, err
		}
	}
	cfg.TaskQueue, cfg.Logger = cmp.Or(cfg.TaskQueue, api.DefaultTaskQueue), cmp.Or(cfg.Logger, slog.Default())
	agents, err := p.newAgent(s, cfg)
	if err != nil {
		return nil, err
	}

	w := &Worker{workbench: agents.Workbench, toolsets: p.toolsets, knowledge: knowledge.New(filepath.Join(cfg.DataDir, "kb")), stopWatching: func() {}}
	chains := p.newRunner(s, cfg)
	loop := react.Config{Store: s, Providers: p.providers, Model: cfg.Model, Knowledge: w.knowledge, Tools: p.tools, Toolsets: p.toolsets}
	w.temporal = temporal.New(c, cfg.TaskQueue, temporal.Options{
		Interceptors:                       []interceptor.WorkerInterceptor{workflows.Interceptor()},
		MaxHeartbeatThrottleInterval:       activities.HeartbeatInterval,
		MaxConcurrentActivityExecutionSize: maxActivities,
		WorkerStopTimeout:                  drainTimeout,
	})
	workflows.Register(w.temporal)
	w.temporal.RegisterActivity(activities.NewAgent(agents))
	w.temporal.RegisterActivity(activities.NewChain(chains))
	w.temporal.RegisterActivity(activities.NewReAct(&react.Loop{Config: loop}))
	w.temporal.RegisterActivity(activities.WakeSession)
	if cfg.Scheduler != nil {
		w.watcher = &watcher{client: c, runner: chains, queue: cfg.TaskQueue, logger: cfg.Logger}
	}
	return w, nil
}

func (p parts) newAgent(s store.Store, cfg Config) (*agent.Agent, error) {
	bench, err := workbench.New(workbench.Config{
		Dir: cfg.DataDir, Python: cfg.Python, Sandbox: cfg.Sandbox, MaxKernels: cfg.MaxKernels, Logger: cfg.Logger,
	})
	if err != nil {
		return nil, err
	}
	sandbox, err := bench.CheckSandbox()
	if err != nil {
		return nil, err
	}
	for _, warning := range sandbox.Warnings {
		cfg.Logger.Warn(warning)
	}
	a := p.agent
	a.Store, a.Workbench, a.Providers, a.Model, a.Logger = s, bench, p.providers, cfg.Model, cfg.Logger
	return agent.New(a), nil
}

func (p parts) newRunner(s store.Store, cfg Config) *chain.Runner {
	c := p.chain
	c.Store, c.Providers, c.Model, c.Toolsets = s, p.providers, cfg.Model, p.toolsets
	c.Python, c.ResultModules, c.ResultPath = cmp.Or(cfg.Python, "python3"), cfg.ResultModules, cfg.ResultPath
	if c.Repository == nil {
		c.Repository = s
	}
	if cfg.Scheduler != nil {
		c.Limits = *cfg.Scheduler
	}
	return chain.New(c)
}

// Start begins to poll, and returns.
func (w *Worker) Start() error {
	if err := w.temporal.Start(); err != nil {
		return fmt.Errorf("start the worker: %w", err)
	}
	if w.watcher != nil {
		ctx, cancel := context.WithCancel(context.Background())
		var watching sync.WaitGroup
		watching.Go(func() { w.watcher.watch(ctx) })
		w.stopWatching = func() { cancel(); watching.Wait() }
	}
	return nil
}

// Stop ends polling, and gives the steps under way five seconds to finish. A cell that takes longer
// runs on in its kernel, and the next worker on this data folder collects its result.
func (w *Worker) Stop() {
	w.stopWatching()
	w.temporal.Stop()
	w.toolsets.Close()
	_ = w.knowledge.Close() // It was only read.
	_ = w.workbench.Close() // It only hangs up, and ends the spare kernel.
}
