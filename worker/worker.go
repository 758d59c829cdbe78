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
	"github.com/dormouse/dormouse/internal/agent/followup"
	"github.com/dormouse/dormouse/internal/chain"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/job/attachment"
	"github.com/dormouse/dormouse/internal/job/budget"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/react"
	"github.com/dormouse/dormouse/internal/schema/pydantic"
	"github.com/dormouse/dormouse/internal/toolbox"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/tools/knowledge"
	"github.com/dormouse/dormouse/workflows"
)

const (
	defaultDrain = 5 * time.Second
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
	Sandbox kernel.Sandbox
	// MaxKernels caps the live Python kernels, which hibernate to make room. It defaults to 64.
	MaxKernels int
	// MinFreeMemory is the bytes that must be left for a kernel to start. It defaults to 256 MiB.
	MinFreeMemory int64
	// Cluster says that workers with other data folders may share the store and the task queue. This one
	// then holds a lease in the store, and polls a second task queue for the cells of its own kernels.
	// Without it, a session whose kernel is elsewhere is taken to have lost it.
	Cluster bool
	// Drain is how long Stop lets the steps under way finish. It defaults to 5 seconds.
	Drain time.Duration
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
	client      client.Client
	temporal    temporal.Worker
	host        *host // nil on one machine
	agents      *agent.Agent
	turns       *activities.Agent
	workbenches []*kernel.Workbench
	followUps   *followup.Manager
	recovery    *activities.Recovery
	knowledge   *knowledge.Library
	vitals      vitals

	watcher      *watcher // nil if it keeps no scheduler
	stopWatching func()
	drain        time.Duration
	stopOnce     sync.Once
}

// New returns a worker that has yet to start. The caller still owns c and s, and closes them after
// [Worker.Stop]. Where cells cannot be confined as cfg asks, the error is a [*kernel.SandboxError].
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
	if p.chain.Repository == nil {
		p.chain.Repository = s
	}
	w := &Worker{client: c, knowledge: knowledge.New(filepath.Join(cfg.DataDir, "kb")), stopWatching: func() {}}
	for name, provider := range p.providers {
		p.providers[name] = attachment.Withholding(name, provider, p.models)
	}
	if w.vitals.recorder, err = p.newRecorder(); err != nil {
		return nil, err
	}
	if w.followUps, err = p.newFollowUps(c, s, cfg); err != nil {
		return nil, err
	}
	if w.agents, err = w.newAgent(p, cfg); err != nil {
		return nil, err
	}
	w.recovery = &activities.Recovery{Client: c, Store: s, Queue: cfg.TaskQueue, Logger: cfg.Logger}
	w.agents.Recover, w.turns = w.recovery.Before, activities.NewAgent(w.agents)
	chains := p.newRunner(w.followUps, cfg)
	loop := react.Config{Store: s, Providers: p.providers, Model: cfg.Model, Knowledge: w.knowledge, Toolbox: w.followUps.Toolbox}
	w.drain = cmp.Or(cfg.Drain, defaultDrain)
	tuning := temporal.Options{
		Interceptors:                       []interceptor.WorkerInterceptor{new(sealGuard), new(stallLog), workflows.Interceptor()},
		MaxHeartbeatThrottleInterval:       activities.HeartbeatInterval,
		MaxConcurrentActivityExecutionSize: maxActivities,
		WorkerStopTimeout:                  w.drain,
	}
	w.vitals.tune(&tuning)
	if cfg.Cluster {
		tuning.StickyScheduleToStartTimeout = stickyTimeout
		if w.host, err = w.newHost(cfg, tuning); err != nil {
			return nil, err
		}
	}
	w.temporal = temporal.New(c, cfg.TaskQueue, tuning)
	workflows.Register(w.temporal)
	w.temporal.RegisterActivity(w.turns)
	w.temporal.RegisterActivity(activities.NewFollowUps(w.followUps))
	w.temporal.RegisterActivity(activities.NewChain(chains))
	w.temporal.RegisterActivity(activities.NewReAct(&react.Loop{Config: loop}))
	if cfg.Scheduler != nil {
		w.watcher = &watcher{client: c, runner: chains, queue: cfg.TaskQueue, logger: cfg.Logger}
	}
	return w, nil
}

func (p parts) newFollowUps(c client.Client, s store.Store, cfg Config) (*followup.Manager, error) {
	box, err := toolbox.New(p.tools)
	if err != nil {
		return nil, &job.InputError{Key: "tools", Problem: err.Error()}
	}
	return &followup.Manager{
		Store: s, Workflows: activities.Workflows{Client: c}, Queue: cfg.TaskQueue, Webhooks: p.webhooks, Toolbox: box,
		Meter: &budget.Meter{Store: s, Models: p.models, Now: time.Now}, Now: time.Now, Logger: cfg.Logger,
	}, nil
}

func (p parts) newRunner(followUps *followup.Manager, cfg Config) *chain.Runner {
	c := p.chain
	c.Store, c.Providers, c.Model, c.Toolbox = followUps.Store, p.providers, cfg.Model, followUps.Toolbox
	c.Meter, c.Sponsor = followUps.Meter, followUps
	c.Python, c.ResultModules, c.ResultPath = cmp.Or(cfg.Python, "python3"), cfg.ResultModules, cfg.ResultPath
	c.Permits = pydantic.Permits(cfg.DataDir)
	if cfg.Scheduler != nil {
		c.Limits = *cfg.Scheduler
	}
	return chain.New(c)
}

// Start begins to poll, and returns.
func (w *Worker) Start() error {
	w.turns.Indexed = indexed(context.Background(), w.client, w.followUps.Logger)
	var err error
	if w.host != nil {
		err = w.host.start(w.agents)
	}
	if err == nil {
		err = w.temporal.Start()
	}
	if err == nil {
		err = w.vitals.start(w.agents.Workbench.Kept)
	}
	if err != nil {
		return fmt.Errorf("start the worker: %w", err)
	}
	jobs := []func(context.Context){w.followUps.Watch, w.recovery.Watch, w.refreshSchedules}
	if w.watcher != nil {
		jobs = append(jobs, w.watcher.watch)
	}
	w.stopWatching = inBackground(jobs...)
	return nil
}

// Stop ends polling, gives the steps under way Config.Drain to finish, and takes up to 15 seconds more
// to save what is not saved. A cell that takes longer runs on in its kernel, and the next worker on this
// data folder collects its result. In a cluster that one has a minute to come.
func (w *Worker) Stop() { w.stopOnce.Do(w.stop) }

func (w *Worker) stop() {
	defer w.vitals.stop()
	w.stopWatching()
	within(w.drain+letGoTimeout, func(context.Context) { // The SDK gives each kind of task that long, in turn.
		var draining sync.WaitGroup
		if w.host != nil {
			draining.Go(w.host.drain)
		}
		w.temporal.Stop()
		draining.Wait()
	})
	within(saveTimeout, w.agents.SaveAll)
	if bench := w.agents.Workbench; w.host != nil {
		within(endTimeout, func(ctx context.Context) { _ = bench.Hibernate(ctx) }) // A kernel that stays ends by itself.
		w.host.leave(bench.Kept())
	}
	w.followUps.Toolbox.Close()
	_ = w.knowledge.Close() // It was only read.
	for _, bench := range w.workbenches {
		_ = bench.Close() // It only hangs up, and ends the spare kernel.
	}
}
