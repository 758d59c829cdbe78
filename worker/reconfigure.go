package worker

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/dormouse/dormouse/activities"
	"github.com/dormouse/dormouse/internal/agent"
	"github.com/dormouse/dormouse/internal/agent/followup"
	"github.com/dormouse/dormouse/internal/agent/skill"
	"github.com/dormouse/dormouse/internal/chain"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/job/attachment"
	"github.com/dormouse/dormouse/internal/job/budget"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/react"
	"github.com/dormouse/dormouse/internal/telemetry"
	"github.com/dormouse/dormouse/internal/toolbox"
)

// Reconfigure replaces all that [New] was given, while the worker runs. It checks everything first, and changes
// nothing if it fails.
//
// A model request, a cell or a tool call that is under way ends on what it began with. The next has the new options,
// and so does the next tool call or speech of a cell that is running. Kernels, and connections to MCP servers, are
// kept unless their own settings have changed.
//
// DataDir, TaskQueue, MaxKernels, Cluster, Drain and whether there is a Scheduler must be as they were. The logger and
// the options for traces and metrics stay as New set them.
func (w *Worker) Reconfigure(cfg Config, options ...Option) error {
	w.reconfiguring.Lock()
	defer w.reconfiguring.Unlock()
	if w.stopped {
		return errors.New("worker: it has stopped: make another with New")
	}
	cfg.Logger = w.config.Logger
	cfg = cfg.withDefaults()
	if field := fixedChange(w.config, cfg); field != "" {
		return fmt.Errorf("worker: Config.%s cannot change: leave it as it was, or make another worker with New", field)
	}
	p, err := w.assemble(options)
	if err != nil {
		return err
	}
	previous := w.latest.Load()
	next, err := w.newGeneration(cfg, p, previous)
	if err != nil {
		return err
	}
	w.latest.Store(next)
	next.toolbox.DropOtherServers()
	next.benches.retireUnused()
	return nil
}

// warnOnce logs a warning that each reconfiguration would otherwise repeat.
func (w *Worker) warnOnce(text string) {
	if _, repeated := w.warned.LoadOrStore(text, true); !repeated {
		w.config.Logger.Warn(text)
	}
}

// fixedChange names a field that differs, of those that a worker keeps for life.
func fixedChange(old, cfg Config) string {
	switch {
	case cfg.DataDir != old.DataDir:
		return "DataDir"
	case cfg.TaskQueue != old.TaskQueue:
		return "TaskQueue"
	case cfg.MaxKernels != old.MaxKernels:
		return "MaxKernels"
	case cfg.Cluster != old.Cluster:
		return "Cluster"
	case cfg.Drain != old.Drain:
		return "Drain"
	case (cfg.Scheduler == nil) != (old.Scheduler == nil):
		return "Scheduler"
	}
	return ""
}

// A generation is all that one Config and one list of options have made. It never changes, and is not closed when
// the next replaces it: what it shares with that one lives on, and the rest ends once it is idle.
type generation struct {
	config Config
	parts
	warnOnce func(text string)

	toolbox   *toolbox.Box
	benches   workbenches
	built     programProfiles
	followUps *followup.Manager
	agent     *agent.Agent
	chains    *chain.Runner
	loop      *react.Loop
}

// newGeneration checks and makes the parts that do the work. It starts nothing. Previous is nil for the first.
func (w *Worker) newGeneration(cfg Config, p parts, previous *generation) (_ *generation, err error) {
	if cfg.Model != "" {
		if _, _, err := job.Resolve(p.providers, cfg.Model); err != nil {
			return nil, err
		}
	}
	for name, provider := range p.providers {
		provider = attachment.Withholding(name, provider, p.models)
		if w.recorder != nil {
			provider = telemetry.Provider(name, provider, p.models)
		}
		p.providers[name] = provider
	}

	g := &generation{config: cfg, parts: p, warnOnce: w.warnOnce}
	newToolbox, newAgent, newRunner := toolbox.New, agent.New, chain.New
	if previous != nil {
		newToolbox, newAgent, newRunner = previous.toolbox.With, previous.agent.With, previous.chains.With
		g.benches.inherited = previous.benches.all()
	}
	g.toolbox, err = newToolbox(p.tools)
	if err != nil {
		return nil, &job.InputError{Key: "tools", Problem: err.Error()}
	}
	g.followUps = &followup.Manager{
		Store: w.store, Workflows: activities.Workflows{Client: w.client}, Queue: cfg.TaskQueue, Webhooks: p.webhooks, HoldLink: p.holdLink,
		Meter: &budget.Meter{Store: w.store, Models: p.models, Now: time.Now}, Now: time.Now, Logger: cfg.Logger,
	}
	agentConfig, err := w.agentConfig(g)
	if err != nil {
		return nil, err
	}
	if previous != nil {
		agentConfig.Member, agentConfig.StoreID = previous.agent.Member, previous.agent.StoreID
	}
	g.agent = newAgent(agentConfig)
	g.chains = newRunner(w.chainConfig(g))
	g.loop = &react.Loop{Config: react.Config{Store: w.store, Providers: p.providers, Model: cfg.Model, Knowledge: w.knowledge, Toolbox: g.toolbox}}
	return g, nil
}

// workbenches has a generation's workbench for each way of running cells, by a text that describes that way.
type workbenches struct {
	mu   sync.Mutex
	used map[string]*kernel.Workbench
	// inherited are those of the generation before, until this one takes its place.
	inherited map[string]*kernel.Workbench
}

// workbench returns the one for cells that run as cfg says, and may read the skills. Many goroutines may call it.
func (g *generation) workbench(cfg Config, skills *skill.Set) (*kernel.Workbench, error) {
	b := &g.benches
	b.mu.Lock()
	defer b.mu.Unlock()
	key := fmt.Sprintf("%q %#v %d %d %q", cfg.Python, cfg.Sandbox, cfg.MinFreeMemory, cfg.MaxJobTime, skills.Listed())
	bench := cmp.Or(b.used[key], b.inherited[key])
	if bench == nil {
		var err error
		bench, err = g.newWorkbench(cfg, skills)
		if err != nil {
			return nil, err
		}
	}
	if b.used == nil {
		b.used = map[string]*kernel.Workbench{}
	}
	b.used[key] = bench
	return bench, bench.CheckSkills()
}

func (g *generation) newWorkbench(cfg Config, skills *skill.Set) (*kernel.Workbench, error) {
	bench, err := kernel.New(kernel.Config{
		Dir: cfg.DataDir, Python: cfg.Python, Sandbox: cfg.Sandbox, Skills: skills, Logger: cfg.Logger,
		MaxKernels: cfg.MaxKernels, MinFreeMemory: cfg.MinFreeMemory, MaxJobTime: cfg.MaxJobTime,
	})
	if err != nil {
		return nil, err
	}
	sandbox, err := bench.CheckSandbox()
	if err != nil {
		return nil, err
	}
	for _, warning := range sandbox.Warnings {
		g.warnOnce(warning)
	}
	return bench, nil
}

func (b *workbenches) all() map[string]*kernel.Workbench {
	b.mu.Lock()
	defer b.mu.Unlock()
	return maps.Clone(b.used)
}

// retireUnused retires those of the generation before that this one has had no use for.
func (b *workbenches) retireUnused() {
	b.mu.Lock()
	unused := b.inherited
	b.inherited = nil
	maps.DeleteFunc(unused, func(key string, _ *kernel.Workbench) bool { return b.used[key] != nil })
	b.mu.Unlock()
	for _, bench := range unused {
		bench.Retire()
	}
}
