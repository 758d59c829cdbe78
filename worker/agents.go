package worker

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/delivery"
	"github.com/dormouse/dormouse/internal/agent"
	"github.com/dormouse/dormouse/internal/agent/skill"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/text/requirement"
	"github.com/dormouse/dormouse/internal/toolbox"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/tools/service"
)

// Agent is a profile: what a session that names it is, and may do. A session remembers only the name,
// so a change to the profile reaches it at its next step, and its limits at its next turn. Every field may be left out.
type Agent struct {
	// System goes in the system prompt, ahead of the session's own.
	System string
	// Model serves a new session that names none. It defaults to the worker's.
	Model string
	// Python and Network replace the worker's. AllowRead and AllowWrite add to its lists.
	Python                string
	Network               Network
	AllowRead, AllowWrite []string
	// Skills are folders in the Agent Skills format, each a skill or a folder of skills. They are read anew at each step.
	Skills []string
	// Packages are installed over Python's own, such as "pandas" or "httpx[http2]>=0.27". A session keeps the versions
	// that it first got, and also a package that is later taken off this list.
	Packages []string
	// Install says what runtime.install may do. By default it waits for a person. The one word "allow" or "deny" decides
	// for every package, and any other list names those that are allowed.
	Install []string
	// Tools names the MCP servers, services and Go functions that cells may call, as "NAME" or
	// "NAME/FUNCTION". By default there are none. A call of one that Approval names waits for a person.
	Tools, Approval []string
	// Review applies to all speech that the worker's own reviewer confirms.
	Review delivery.Policy
	// These apply where a turn's input does not set them. [api.TurnInput] describes each.
	Budget         api.Budget
	Options        api.ModelOptions
	Nudge, NoNudge bool
	MaxSteps       int
	CellBudget     time.Duration
	// Spawn names the other profiles that it may start as children. It may always start its own.
	Spawn []string
	// MaxChildren is how many may be open at once, 10 by default. MaxDepth is how many generations
	// there may be below it, 3 by default.
	MaxChildren, MaxDepth int
}

// WithAgent lets workflow input pick a profile. One called "default" serves the sessions that pick none.
// Without that, those have every Go function as a tool, and no other.
func WithAgent(name string, profile Agent) Option {
	return Option{func(p *parts) { p.profiles[name] = profile }}
}

// WithModel gives the price, the context window and the other facts of the model "provider/name". A budget
// in dollars needs a price.
func WithModel(name string, facts llm.Facts) Option {
	return Option{func(p *parts) { p.models[name] = facts }}
}

// WithService lets a profile's Tools name an HTTP service. No cell can call it until one does.
func WithService(name string, s service.Service) Option {
	return Option{func(p *parts) { p.tools.Services[name] = s }}
}

// WithWebhook has speech and events posted to a webhook, at least once each. Without one, they are only stored.
func WithWebhook(name string, webhook delivery.Webhook) Option {
	return Option{func(p *parts) { p.webhooks[name] = webhook }}
}

func (w *Worker) newAgent(p parts) (*agent.Agent, error) {
	workbench, err := w.newWorkbench(w.config, nil)
	if err != nil {
		return nil, err
	}
	profiles := agent.Profiles{}
	for _, name := range slices.Sorted(maps.Keys(p.profiles)) {
		profiles[name], err = w.newProfile(p, name)
		if err != nil {
			return nil, err
		}
	}
	w.followUps.Grant = profiles.Grant
	return agent.New(agent.Config{
		Store:           w.store,
		Workbench:       workbench,
		Providers:       p.providers,
		Model:           w.config.Model,
		Profiles:        profiles,
		Reviewer:        p.reviewer,
		FollowUps:       w.followUps,
		Toolbox:         w.followUps.Toolbox,
		Meter:           w.followUps.Meter,
		Now:             time.Now,
		BackgroundSaves: !w.config.Cluster,
		Recover:         w.recovery.Before,
		Chain:           p.repository.Chain,
		Logger:          w.config.Logger,
	}), nil
}

// newProfile checks a profile, and gives it a workbench of its own if its cells are confined in another way.
func (w *Worker) newProfile(p parts, name string) (profile agent.Profile, err error) {
	given := p.profiles[name]
	profile = agent.Profile{
		System: given.System, Model: given.Model, Review: given.Review, Budget: given.Budget,
		Options: given.Options, Nudge: given.Nudge, NoNudge: given.NoNudge,
		Packages: given.Packages, Install: given.Install,
		Grant:    toolbox.Grant{Tools: given.Tools, Approval: given.Approval},
		Defaults: agent.Defaults{MaxSteps: given.MaxSteps, CellBudget: api.Duration(given.CellBudget)},
		Spawn:    given.Spawn, MaxChildren: given.MaxChildren, MaxDepth: given.MaxDepth,
	}
	if err := w.checkProfile(p, profile); err != nil {
		return profile, &job.InputError{Key: "agents." + name, Problem: err.Error()}
	}
	profile.Skills, err = skill.Open(given.Skills, w.config.Logger)
	if err != nil {
		return profile, &job.InputError{Key: "agents." + name + ".skills", Problem: err.Error()}
	}
	if own, differs := given.confine(w.config); differs || profile.Skills != nil {
		profile.Workbench, err = w.newWorkbench(own, profile.Skills)
		if err != nil {
			return profile, fmt.Errorf("agents.%s: %w", name, err)
		}
	}
	return profile, nil
}

func (w *Worker) checkProfile(p parts, profile agent.Profile) error {
	input := api.TurnInput{
		Model: profile.Model, Budget: profile.Budget, MaxSteps: profile.MaxSteps, CellBudget: profile.CellBudget,
		Nudge: profile.Nudge, NoNudge: profile.NoNudge,
	}
	if err := input.Validate(); err != nil {
		return err
	}
	if err := requirement.Check(profile.Packages...); err != nil {
		return fmt.Errorf("packages: %w", err)
	}
	if err := profile.Install.Check(); err != nil {
		return fmt.Errorf("install: %w", err)
	}
	models := []string{profile.Model}
	if reviewer := profile.Review.Model; reviewer != nil {
		models = append(models, reviewer.Model)
	}
	for _, model := range models {
		if model == "" {
			continue
		}
		if _, _, err := job.Resolve(p.providers, model); err != nil {
			return err
		}
		if err := w.followUps.Meter.CheckPrice(profile.Budget, model); err != nil {
			return err
		}
	}
	for _, name := range profile.Spawn {
		if _, ok := p.profiles[name]; !ok {
			return fmt.Errorf("spawn: there is no profile %q: add it, or take it off the list", name)
		}
	}
	return w.followUps.Toolbox.Check(profile.Grant)
}

// confine returns the worker's settings as the profile changes them, and whether it does.
func (a Agent) confine(cfg Config) (_ Config, differs bool) {
	cfg.Python = cmp.Or(a.Python, cfg.Python)
	cfg.Sandbox.Network = cmp.Or(a.Network, cfg.Sandbox.Network)
	cfg.Sandbox.AllowRead = slices.Concat(cfg.Sandbox.AllowRead, a.AllowRead)
	cfg.Sandbox.AllowWrite = slices.Concat(cfg.Sandbox.AllowWrite, a.AllowWrite)
	return cfg, a.Python != "" || a.Network != "" || len(a.AllowRead)+len(a.AllowWrite) > 0
}

func (w *Worker) newWorkbench(cfg Config, skills *skill.Set) (*kernel.Workbench, error) {
	bench, err := kernel.New(kernel.Config{
		Dir: cfg.DataDir, Python: cfg.Python, Sandbox: cfg.Sandbox, MaxKernels: cfg.MaxKernels, MinFreeMemory: cfg.MinFreeMemory, Logger: cfg.Logger,
		MaxJobTime: cfg.MaxJobTime,
		Skills:     skills,
	})
	if err != nil {
		return nil, err
	}
	w.workbenches = append(w.workbenches, bench)
	sandbox, err := bench.CheckSandbox()
	if err != nil {
		return nil, err
	}
	for _, warning := range sandbox.Warnings {
		cfg.Logger.Warn(warning)
	}
	return bench, bench.CheckSkills()
}
