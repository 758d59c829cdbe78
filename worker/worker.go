// Package worker builds a Temporal worker that runs dormouse's agents, chains and ReAct loops in your own program.
// It embeds no Temporal server, and reads no config file.
//
// Dial Temporal, open a store, give both to [New], and call [Worker.Start]. Each [Option] plugs in a part of your
// own, such as a profile ([WithAgent]), a function ([WithTool]), a model provider ([WithProvider]) or a reviewer of
// speech ([WithReviewer]). Package starter then sends the worker its work.
package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/interceptor"
	temporal "go.temporal.io/sdk/worker"

	"github.com/dormouse/dormouse/activities"
	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent"
	"github.com/dormouse/dormouse/internal/agent/followup"
	"github.com/dormouse/dormouse/internal/job/providers"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/react"
	"github.com/dormouse/dormouse/internal/telemetry"
	"github.com/dormouse/dormouse/internal/temporal/intercept"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/tools/knowledge"
	"github.com/dormouse/dormouse/workflows"
)

const (
	defaultDrain = 5 * time.Second
	// maxActivities bounds the model calls and cells under way. Each heartbeats, and a small
	// Temporal falls behind on many more.
	maxActivities = 200

	// What Stop may take beyond Config.Drain, which comes to 15 seconds.
	stopPollingTimeout = time.Second
	saveTimeout        = 10 * time.Second
	endTimeout         = 2 * time.Second // for the kernels, and again for the lease
)

// Sandbox is the type of [Config.Sandbox], which lists its fields.
type Sandbox = kernel.Sandbox

// Network says what a confined cell may connect to: "none", "web", "all", or a list of hosts with commas.
type Network = kernel.Network

// Config says where a worker works. Only DataDir is required.
type Config struct {
	// DataDir holds the kernels, the workspaces and, in its folder kb, the knowledge bases.
	DataDir string
	// TaskQueue defaults to "dormouse". The worker gets only what clients send to that queue.
	TaskQueue string
	// Model, as "provider/name", serves the sessions and templates that name none. Without it, those fail.
	Model string
	// Python is the interpreter for cells and for ResultModules. It defaults to the python3 on PATH.
	Python string
	// Sandbox confines cells. By default a cell reads the system and its Python, writes its own folders, and has no
	// network. Assign to its fields to change that, as in config.Sandbox.Network = "web":
	//
	//   - Network is "none", "web" (ports 80 and 443 of public addresses), "all", or hosts such as "api.github.com,*.python.org".
	//   - AllowRead and AllowWrite list more paths for cells.
	//   - Hide lists the paths that hold secrets, such as a store outside DataDir.
	//   - MaxMemory, MaxFileSize and MaxDisk are in bytes, and default to 8, 8 and 32 GiB. MaxProcesses defaults to 256.
	//   - Off gives cells all the rights of the worker's user.
	Sandbox Sandbox
	// MaxKernels caps the live Python kernels, which hibernate to make room. It defaults to 64.
	MaxKernels int
	// MinFreeMemory is the bytes that must be left for a kernel to start. It defaults to 256 MiB.
	MinFreeMemory int64
	// MaxJobTime is how long a process that a cell has left running may keep its kernel, before it is killed. It defaults to 24 hours.
	MaxJobTime time.Duration
	// Cluster says that workers with other data folders may share the store and the task queue. This one
	// then holds a lease in the store, and polls a second task queue for the cells of its own kernels.
	// Without it, a session whose kernel is elsewhere is taken to have lost it.
	Cluster bool
	// Drain is how long Stop lets the steps under way finish. It defaults to 5 seconds. A model call that takes
	// longer is made again by the next worker.
	Drain time.Duration
	// ResultModules are the Python modules that a task's Pydantic class may come from. They are
	// imported outside the sandbox, from ResultPath first. By default there are none.
	ResultModules []string
	ResultPath    []string
	// Scheduler, if set, has the worker keep a Scheduler workflow running, with these limits.
	// Unless some worker does, chains that are pending in the store stay so.
	Scheduler *api.SchedulerInput
	// Logger gets the worker's warnings. It defaults to [slog.Default].
	Logger *slog.Logger
}

// Worker polls a task queue, and does the work of the agents, chains and ReAct loops on it.
type Worker struct {
	client   client.Client
	store    store.Store
	config   Config // as New was given it, with its defaults filled in
	temporal temporal.Worker
	host     *host // nil on one machine

	// latest is what new work begins on. It is replaced under reconfiguring, which Start and Stop hold too.
	latest        atomic.Pointer[generation]
	reconfiguring sync.Mutex
	stopped       bool
	warned        sync.Map // the set of texts that warnOnce has logged

	builtin   map[string]llm.Provider
	turns     *activities.Agent
	recovery  *activities.Recovery
	knowledge *knowledge.Library
	recorder  *telemetry.Recorder // nil if nothing is recorded

	polling atomic.Bool
	fatal   atomic.Pointer[error] // why Temporal has refused the worker

	stopBackground func()
	stopCounting   func() // ends the metric of live kernels
	stopOnce       sync.Once
}

// New returns a worker that has yet to start. The caller still owns c and s, and closes them after
// [Worker.Stop]. It fails if a setting or an option cannot be used, or cells cannot be confined as cfg asks.
func New(c client.Client, s store.Store, cfg Config, options ...Option) (*Worker, error) {
	if cfg.DataDir == "" {
		return nil, errors.New("worker: set Config.DataDir to a folder for the kernels and workspaces")
	}
	builtin, err := providers.Defaults()
	if err != nil {
		return nil, err
	}
	cfg = cfg.withDefaults()
	w := &Worker{client: c, store: s, config: cfg, builtin: builtin, stopBackground: func() {}, stopCounting: func() {}}
	w.recovery = &activities.Recovery{Client: c, Store: s, Queue: cfg.TaskQueue, Logger: cfg.Logger, Agent: w.agent}
	w.knowledge = knowledge.New(filepath.Join(cfg.DataDir, "kb"))
	p, err := w.assemble(options)
	if err != nil {
		return nil, err
	}
	w.recorder, err = telemetry.New(p.telemetry)
	if err != nil {
		return nil, err
	}
	first, err := w.newGeneration(cfg, p, nil)
	if err != nil {
		return nil, err
	}
	w.latest.Store(first)
	if err := w.register(); err != nil {
		return nil, err
	}
	return w, nil
}

func (cfg Config) withDefaults() Config {
	cfg.TaskQueue = cmp.Or(cfg.TaskQueue, api.DefaultTaskQueue)
	cfg.Drain = cmp.Or(cfg.Drain, defaultDrain)
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	return cfg
}

// agent returns the one that has the newest options.
func (w *Worker) agent() *agent.Agent { return w.latest.Load().agent }

// register makes Temporal's workers, and gives them the workflows and the activities.
func (w *Worker) register() (err error) {
	w.turns = activities.NewAgent(w.agent)
	options := temporal.Options{
		Interceptors:                       []interceptor.WorkerInterceptor{new(sealGuard), new(stallLog), workflows.Interceptor()},
		MaxHeartbeatThrottleInterval:       activities.HeartbeatInterval,
		MaxConcurrentActivityExecutionSize: max(maxActivities, 2*w.config.MaxKernels), // Each kernel may have one that watches its jobs.
		WorkerStopTimeout:                  w.config.Drain,
		OnFatalError:                       func(err error) { w.fatal.Store(&err) },
	}
	if w.recorder != nil {
		options.Interceptors = append(options.Interceptors, intercept.New(w.recorder))
	}
	if w.config.Cluster {
		options.StickyScheduleToStartTimeout = stickyTimeout
		w.host, err = w.newHost(options)
		if err != nil {
			return err
		}
	}

	w.temporal = temporal.New(w.client, w.config.TaskQueue, options)
	workflows.Register(w.temporal)
	w.temporal.RegisterActivity(w.turns)
	w.temporal.RegisterActivity(activities.NewFollowUps(func() *followup.Manager { return w.latest.Load().followUps }))
	w.temporal.RegisterActivity(activities.NewChain(w.chainRunner))
	w.temporal.RegisterActivity(activities.NewReAct(func() *react.Loop { return w.latest.Load().loop }))
	return nil
}

// Start begins to poll, and returns. The work goes on in the background until [Worker.Stop].
func (w *Worker) Start() error {
	w.reconfiguring.Lock()
	defer w.reconfiguring.Unlock()
	if err := w.startPolling(); err != nil {
		return fmt.Errorf("start the worker: %w", err)
	}
	w.polling.Store(true)
	g := w.latest.Load() // These jobs only start and signal workflows, which no option bears on.
	jobs := []func(context.Context){g.followUps.Watch, w.recovery.Watch, w.refreshSchedules}
	if w.config.Scheduler != nil {
		watcher := &backlogWatcher{client: w.client, runner: g.chains, queue: w.config.TaskQueue, logger: w.config.Logger}
		jobs = append(jobs, watcher.watch)
	}
	w.stopBackground = inBackground(jobs...)
	return nil
}

func (w *Worker) startPolling() error {
	w.turns.Indexed = indexed(context.Background(), w.client, w.config.Logger)
	if w.host != nil {
		if err := w.host.start(w.agent()); err != nil {
			return err
		}
	}
	if err := w.temporal.Start(); err != nil || w.recorder == nil {
		return err
	}
	stop, err := w.recorder.WatchKernels(func() int { return w.agent().Workbench.Kept() })
	if err != nil {
		return err
	}
	w.stopCounting = stop
	return nil
}

// Polling returns nil from [Worker.Start] to [Worker.Stop], unless Temporal has refused the worker for
// good, as it does when the namespace is deleted.
func (w *Worker) Polling() error {
	if fatal := w.fatal.Load(); fatal != nil {
		return *fatal
	}
	if !w.polling.Load() {
		return errors.New("it has not started, or has stopped")
	}
	return nil
}

// Stop ends polling, gives the steps under way Config.Drain to finish, and takes up to 15 seconds more
// to save what is not saved. A cell that takes longer runs on in its kernel, and the next worker on this
// data folder collects its result. In a cluster that one has a minute to come.
func (w *Worker) Stop() { w.stopOnce.Do(w.stop) }

func (w *Worker) stop() {
	w.reconfiguring.Lock()
	defer w.reconfiguring.Unlock()
	w.stopped = true
	g := w.latest.Load()
	defer w.stopCounting()
	defer w.polling.Store(false)
	w.stopBackground()
	within(w.config.Drain+stopPollingTimeout, func(context.Context) { // The SDK gives each kind of task that long, in turn.
		var draining sync.WaitGroup
		if w.host != nil {
			draining.Go(w.host.drain)
		}
		w.temporal.Stop()
		draining.Wait()
	})
	within(saveTimeout, g.agent.SaveAll)
	if bench := g.agent.Workbench; w.host != nil {
		within(endTimeout, func(ctx context.Context) { _ = bench.Hibernate(ctx) }) // A kernel that stays ends by itself.
		w.host.leave(bench.Kept())
	}
	g.toolbox.Close()
	_ = w.knowledge.Close() // It was only read.
	for _, bench := range g.benches.all() {
		_ = bench.Close() // It only hangs up, and ends the spare kernel.
	}
}

// within waits for a job, but no longer than limit.
func within(limit time.Duration, job func(context.Context)) {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	go func() {
		defer cancel()
		job(ctx)
	}()
	<-ctx.Done()
}
