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

// agentConfig checks the profiles, and returns the parts of the generation's agent.
func (w *Worker) agentConfig(g *generation) (agent.Config, error) {
	workbench, err := g.workbench(g.config, nil)
	if err != nil {
		return agent.Config{}, err
	}
	profiles := agent.Profiles{}
	for _, name := range slices.Sorted(maps.Keys(g.profiles)) {
		profiles[name], err = g.newProfile(name, g.profiles[name])
		if err != nil {
			return agent.Config{}, err
		}
	}
	return agent.Config{
		Store:           w.store,
		Workbench:       workbench,
		Providers:       g.providers,
		Model:           g.config.Model,
		Profiles:        profiles,
		FindStored:      g.findStored(w.store),
		Reviewer:        g.reviewer,
		FollowUps:       g.followUps,
		Toolbox:         g.toolbox,
		Meter:           g.followUps.Meter,
		Now:             time.Now,
		BackgroundSaves: !g.config.Cluster,
		Recover:         w.recovery.Before,
		Chain:           g.repository.Chain,
		Latest:          w.agent,
		Logger:          g.config.Logger,
	}, nil
}

// newProfile checks a profile, and gives it the workbench for how its cells are confined.
func (g *generation) newProfile(name string, given Agent) (profile agent.Profile, err error) {
	profile = agent.Profile{
		System: given.System, Model: given.Model, Review: given.Review, Budget: given.Budget,
		Options: given.Options, Nudge: given.Nudge, NoNudge: given.NoNudge,
		Packages: given.Packages, Install: given.Install,
		Grant:    toolbox.Grant{Tools: given.Tools, Approval: given.Approval},
		Defaults: agent.Defaults{MaxSteps: given.MaxSteps, CellBudget: api.Duration(given.CellBudget)},
		Spawn:    given.Spawn, MaxChildren: given.MaxChildren, MaxDepth: given.MaxDepth,
	}
	if err := g.checkProfile(profile); err != nil {
		return profile, &job.InputError{Key: "agents." + name, Problem: err.Error()}
	}
	profile.Skills, err = skill.Open(given.Skills, g.config.Logger)
	if err != nil {
		return profile, &job.InputError{Key: "agents." + name + ".skills", Problem: err.Error()}
	}
	profile.Workbench, err = g.workbench(given.confine(g.config), profile.Skills)
	if err != nil {
		return profile, fmt.Errorf("agents.%s: %w", name, err)
	}
	return profile, nil
}

func (g *generation) checkProfile(profile agent.Profile) error {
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
		if _, _, err := job.Resolve(g.providers, model); err != nil {
			return err
		}
		if err := g.followUps.Meter.CheckPrice(profile.Budget, model); err != nil {
			return err
		}
	}
	for _, name := range profile.Spawn {
		if _, ok := g.profiles[name]; !ok {
			return fmt.Errorf("spawn: there is no profile %q: add it, or take it off the list", name)
		}
	}
	return g.toolbox.Check(profile.Grant)
}

// confine returns the worker's settings as the profile changes them.
func (a Agent) confine(cfg Config) Config {
	cfg.Python = cmp.Or(a.Python, cfg.Python)
	cfg.Sandbox.Network = cmp.Or(a.Network, cfg.Sandbox.Network)
	cfg.Sandbox.AllowRead = slices.Concat(cfg.Sandbox.AllowRead, a.AllowRead)
	cfg.Sandbox.AllowWrite = slices.Concat(cfg.Sandbox.AllowWrite, a.AllowWrite)
	return cfg
}
