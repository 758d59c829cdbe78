package main

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent"
	"github.com/dormouse/dormouse/internal/app/config"
	"github.com/dormouse/dormouse/store"
)

// rosterKey is where an engine publishes its roster, among its settings.
const rosterKey = "roster"

// A roster is what a command must know of the worker to refuse a turn that would fail there. It
// holds no secret.
type roster struct {
	Profiles map[string]profile `json:"agents,omitempty"`
	Priced   []string           `json:"priced,omitempty"`
	// Lacking names the variables that were unset, by the entry that reads them.
	Lacking map[string][]string `json:"lacking,omitempty"`
}

type profile struct {
	Model  string     `json:"model,omitempty"`
	Budget api.Budget `json:"budget,omitzero"`
	// Reviewer is the reviewing model, if that is not the session's.
	Reviewer string `json:"reviewer,omitempty"`
	// Warning is for whoever runs a turn under it.
	Warning string `json:"warning,omitempty"`
}

// ownRoster is that of a worker that has this command's config file and variables.
func (a *cli) ownRoster() roster {
	r := roster{Profiles: map[string]profile{}, Lacking: map[string][]string{}}
	for name, agent := range a.settings.Agents {
		r.Profiles[name] = a.outline(name, agent)
	}
	for name, facts := range a.settings.Models {
		if facts.Price != nil {
			r.Priced = append(r.Priced, name)
		}
	}
	for name, service := range a.settings.HTTP {
		r.Lacking["http."+name] = config.Unset(service.Variables())
	}
	for name, webhook := range a.settings.Webhooks {
		r.Lacking["webhooks."+name] = config.Unset(webhook.Variables())
	}
	maps.DeleteFunc(r.Lacking, func(_ string, unset []string) bool { return len(unset) == 0 })
	return r
}

func (a *cli) outline(name string, agent config.Agent) profile {
	p := profile{Model: agent.Model, Budget: agent.Budget}
	if agent.Review.Model != nil {
		p.Reviewer = agent.Review.Model.Model
	}
	switch off := a.settings.Sandbox().Off; {
	case agent.Network == "all" && !off:
		p.Warning = "agents." + name + " has network: all, so its cells reach this host's own ports, such as Temporal's"
	case agent.Network != "all" && agent.Network != "" && off:
		p.Warning = "agents." + name + " limits the network, but with the sandbox off nothing enforces that"
	}
	return p
}

// roster is the running engine's, or else that of the one that this command would start. For an
// outside worker it is a guess.
func (a *cli) roster(c *connection) (r roster) {
	if c.settings == nil {
		return a.ownRoster()
	}
	_ = json.Unmarshal([]byte(c.settings[rosterKey]), &r) // An older engine has none.
	return r
}

// lacks says, a line for each entry, what follows from the variables that are unset.
func (r roster) lacks() (lines []string) {
	for _, entry := range slices.Sorted(maps.Keys(r.Lacking)) {
		line := entry + " lacks " + strings.Join(r.Lacking[entry], " and ")
		if strings.HasPrefix(entry, "webhooks.") {
			line += ", so its deliveries wait"
		}
		lines = append(lines, line)
	}
	return lines
}

func (a *cli) warnOfLacks(r roster) {
	for _, line := range r.lacks() {
		a.notef("warning: %s: set what it lacks, and start the worker again", line)
	}
}

// findProfile returns the profile that a turn would run under, and whether that is known: an
// outside worker may have profiles that this command's config file does not.
func (a *cli) findProfile(c *connection, name string) (_ profile, known bool, _ error) {
	profiles := a.roster(c).Profiles
	p, found := profiles[cmp.Or(name, config.DefaultAgent)]
	switch _, listed := a.settings.Agents[name]; {
	case found || name == "":
		return p, true, nil
	case a.settings.Address != "":
		return p, false, nil
	case listed:
		return p, false, usagef("the running engine was started without agents.%s: run `dormouse stop`, and the next one will have it", name)
	case len(profiles) == 0:
		return p, false, usagef("there is no profile %q: add it under agents in the config file, which `dormouse init` writes", name)
	}
	return p, false, usagef("there is no profile %q: give --agent one of %s", name, strings.Join(slices.Sorted(maps.Keys(profiles)), ", "))
}

// settings are those that a worker would give a turn under this profile.
func (p profile) settings(in api.TurnInput, row store.Session, workerModel string) agent.Settings {
	return agent.SettingsFor(in, row, agent.Profile{Model: p.Model, Budget: p.Budget}, workerModel)
}

// checkPrices checks that of the turn's model, and that of its reviewer's.
func (a *cli) checkPrices(c *connection, p profile, s agent.Settings) error {
	return cmp.Or(a.checkPrice(c, s.Model, s.Budget), a.checkPrice(c, cmp.Or(p.Reviewer, s.Model), s.Budget))
}

// checkPrice refuses a budget in dollars that the embedded worker could not count.
func (a *cli) checkPrice(c *connection, model string, budget api.Budget) error {
	switch {
	case budget.USD == 0 || slices.Contains(a.roster(c).Priced, model):
		return nil
	case a.settings.Models[model].Price != nil:
		return usagef("the running engine was started without a price for %s: run `dormouse stop`, and the next one will have it", model)
	}
	return usagef("a budget in dollars needs the price of %s: add models.%[1]q.price to the config file, or use --budget-tokens", model)
}
