package app

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent"
	"github.com/dormouse/dormouse/internal/app/config"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/store"
)

// ConnectFor fills in a turn's model, and then connects. Input that the worker would refuse, it refuses
// before it starts an engine.
func (a *App) ConnectFor(ctx context.Context, session string, f LocalFlags, in *api.TurnInput) (*Conn, error) {
	if err := limits.CheckName(session); err != nil {
		return nil, err
	}
	c, err := a.Look(ctx)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	row, err := c.Store.Session(ctx, session)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return nil, err
	}
	if err := a.prepareTurn(ctx, c, row, f, in); err != nil {
		return nil, err
	}
	working, err := a.Connect(ctx)
	if err == nil && a.embedded() { // A background engine warns only in its log.
		a.warnOfUnset(a.summary(working))
	}
	return working, err
}

// prepareTurn fills in a turn's model, and checks its input against what is known of the worker.
func (a *App) prepareTurn(ctx context.Context, c *Conn, row store.Session, f LocalFlags, in *api.TurnInput) error {
	if in.Budget.Per != 0 && in.Budget.Tokens == 0 && in.Budget.USD == 0 {
		return Invalidf("%s has nothing to renew: add --budget-tokens or --budget-usd", a.Settings.Source("budget-per"))
	}
	p, known, err := a.findProfile(ctx, c, cmp.Or(in.Agent, row.Agent))
	if err != nil {
		return err
	}
	if err := a.fillModel(ctx, row, f, p.Model != "" || !known, in); err != nil {
		return err
	}
	if err := in.Validate(); err != nil {
		return Invalid(err)
	}
	if !a.embedded() { // An outside worker's providers and prices are unknown here.
		return nil
	}
	if _, err := a.openSkills(cmp.Or(in.Agent, row.Agent, config.DefaultAgent)); err != nil { // A running engine would leave a broken one out.
		return err
	}
	settings := p.settings(*in, row, c.Engine.Model)
	remembered := in.Model == "" && in.DefaultModel == "" && settings.Model == row.Model
	if !remembered || !c.Embedded() {
		if err := a.CheckModel(ctx, c, settings.Model); err != nil {
			return err
		}
	}
	if in.Model == "" && settings.Model == p.Model {
		if err := a.PrepareListed(ctx, c, api.Template{Model: p.Model}); err != nil {
			return err
		}
	}
	if p.Warning != "" {
		a.Warnf("%s", p.Warning)
	}
	return a.checkPrices(c, p, settings)
}

// fillModel gives a turn the model of the settings, where that counts. A flag beats all else. A variable
// gives way to the profile's model, and the config file also to the one that the session remembers.
func (a *App) fillModel(ctx context.Context, row store.Session, f LocalFlags, profileHasOne bool, in *api.TurnInput) error {
	typed := a.Settings.GivenAsFlag("model") || a.localFlagTyped()
	beatsSession := row.Model == "" || a.Settings.Source("model") == "DORMOUSE_MODEL" || f.Given()
	if !typed && (profileHasOne || !beatsSession) {
		return nil
	}
	model, err := a.PickModel(ctx, f)
	if err != nil {
		return err
	}
	in.Model = model
	if !typed && (row.Model == "" || row.Model == model) { // The session must not remember a mere default.
		in.Model = ""
		in.DefaultModel = model
	}
	return nil
}

// admit refuses a turn that would fail on this process's own worker. Its errors are for the HTTP API, so
// they name keys of the request and no flags.
func (p *process) admit(ctx context.Context, row store.Session, in api.TurnInput) error {
	return p.latest().Quiet().admit(ctx, p.conn.Store, row, in)
}

func (a *App) admit(ctx context.Context, s store.Store, row store.Session, in api.TurnInput) error {
	own := a.newConn()
	own.Store = s
	name := cmp.Or(in.Agent, row.Agent)
	p, known, err := a.findProfile(ctx, own, name)
	if err != nil && !errors.Is(err, limits.ErrInvalid) {
		return err
	}
	if !known {
		return Invalidf("agent: there is no profile %.80q: name one that GET /v1/agents lists", name)
	}
	settings := p.settings(in, row, a.Settings.Model)
	if settings.Model == "" {
		return Invalidf("model: none is set: give a model, such as openai/gpt-6.2-sol, or an agent that has one")
	}
	if err := a.CheckModel(ctx, own, settings.Model); err != nil {
		return err
	}
	return a.checkPrices(own, p, settings)
}

// A workerSummary is what a command must know of the worker to refuse a turn that would fail there. An
// engine writes it in its state file, so it holds no secret.
type workerSummary struct {
	Profiles map[string]profile `json:"agents,omitempty"`
	// Priced names the models that have a price.
	Priced []string `json:"priced,omitempty"`
	// Unset names the variables that were unset, by the entry of the config file that reads them.
	Unset map[string][]string `json:"lacking,omitempty"`
}

type profile struct {
	Model  string     `json:"model,omitempty"`
	Budget api.Budget `json:"budget,omitzero"`
	// Reviewer is the reviewing model, if that is not the session's.
	Reviewer string `json:"reviewer,omitempty"`
	// Warning is for whoever runs a turn under the profile.
	Warning string `json:"warning,omitempty"`
}

// summary describes the running engine's worker, or else the one that this command would start. For an
// outside worker that is a guess.
func (a *App) summary(c *Conn) (summary workerSummary) {
	if !c.Embedded() {
		return a.ownSummary()
	}
	_ = json.Unmarshal([]byte(c.Engine.Settings[summaryKey]), &summary) // The engine marshalled it.
	return summary
}

// ownSummary describes a worker that has this process's config file and variables.
func (a *App) ownSummary() workerSummary {
	summary := workerSummary{Profiles: map[string]profile{}, Unset: map[string][]string{}}
	for name, agent := range a.Settings.Agents {
		summary.Profiles[name] = a.summarizeProfile(name, agent)
	}
	for name, facts := range a.Settings.Models {
		if facts.Price != nil {
			summary.Priced = append(summary.Priced, name)
		}
	}
	for name, service := range a.Settings.HTTP {
		summary.Unset["http."+name] = config.Unset(service.Variables())
	}
	for name, webhook := range a.Settings.Webhooks {
		summary.Unset["webhooks."+name] = config.Unset(webhook.Variables())
	}
	maps.DeleteFunc(summary.Unset, func(_ string, unset []string) bool { return len(unset) == 0 })
	return summary
}

func (a *App) summarizeProfile(name string, agent config.Agent) profile {
	p := profile{Model: agent.Model, Budget: agent.Budget}
	if agent.Review.Model != nil {
		p.Reviewer = agent.Review.Model.Model
	}
	switch off := a.Settings.Sandbox().Off; {
	case agent.Network == "all" && !off:
		p.Warning = "agents." + name + " has network: all, so its cells reach this host's own ports, such as Temporal's"
	case agent.Network != "all" && agent.Network != "" && off:
		p.Warning = "agents." + name + " limits the network, but with the sandbox off nothing enforces that"
	}
	return p
}

// unsetLines says, in a line for each entry, which variables it lacks and what follows from that.
func (s workerSummary) unsetLines() (lines []string) {
	for _, entry := range slices.Sorted(maps.Keys(s.Unset)) {
		line := entry + " lacks " + strings.Join(s.Unset[entry], " and ")
		if strings.HasPrefix(entry, "webhooks.") {
			line += ", so its deliveries wait"
		}
		lines = append(lines, line)
	}
	return lines
}

// warnOfUnset gives no error, since this run may have no use for those entries.
func (a *App) warnOfUnset(summary workerSummary) {
	for _, line := range summary.unsetLines() {
		a.Warnf("%s: set what it lacks, and start the worker again", line)
	}
}

// findProfile returns the profile that a turn would run under, and whether that is known: an outside
// worker may have profiles that this command's config file does not.
func (a *App) findProfile(ctx context.Context, c *Conn, name string) (_ profile, known bool, _ error) {
	profiles := a.summary(c).Profiles
	if p, found := profiles[cmp.Or(name, config.DefaultAgent)]; found || name == "" {
		return p, true, nil
	}
	p, found, err := a.storedProfile(ctx, c.Store, name)
	switch _, listed := a.Settings.Agents[name]; {
	case found || err != nil:
		return p, found, err
	case !a.embedded():
		return p, false, nil
	case listed:
		return p, false, a.engineLacks(c.Engine, "agents."+name)
	case len(profiles) == 0:
		return p, false, Invalidf("there is no profile %q: add it under agents in the config file, which `dormouse init` writes", name)
	}
	return p, false, Invalidf("there is no profile %q: give --agent one of %s", name, strings.Join(slices.Sorted(maps.Keys(profiles)), ", "))
}

// settings returns what a worker would give a turn under this profile.
func (p profile) settings(in api.TurnInput, row store.Session, workerModel string) agent.Settings {
	return agent.SettingsFor(in, row, agent.Profile{Model: p.Model, Budget: p.Budget}, workerModel)
}

// checkPrices checks the price of the turn's model, and that of its reviewer's.
func (a *App) checkPrices(c *Conn, p profile, s agent.Settings) error {
	return cmp.Or(a.checkPrice(c, s.Model, s.Budget), a.checkPrice(c, cmp.Or(p.Reviewer, s.Model), s.Budget))
}

// checkPrice refuses a budget in dollars that the embedded worker could not count.
func (a *App) checkPrice(c *Conn, model string, budget api.Budget) error {
	switch {
	case budget.USD == 0 || slices.Contains(a.summary(c).Priced, model):
		return nil
	case a.Settings.Models[model].Price != nil:
		return a.engineLacks(c.Engine, "a price for "+model)
	}
	return Invalidf("a budget in dollars needs the price of %s: add models.%[1]q.price to the config file, or use --budget-tokens", model)
}
