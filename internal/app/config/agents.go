package config

import (
	"encoding/json"
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/delivery"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/text/textfile"
)

// DefaultAgent is the profile of the sessions that name none, if the config file has it.
const DefaultAgent = "default"

// maxSystemSize is the same as for a turn's own system text.
const maxSystemSize = 256 << 10

// Agent is an entry under `agents` in the config file: a profile. docs/reference/profiles.md describes each key.
type Agent struct {
	System, Model, Python string
	Network               kernel.Network
	AllowRead, AllowWrite []string
	// Tools and Approval hold NAME or NAME/FUNCTION.
	Tools, Approval       []string
	Review                delivery.Policy
	Budget                api.Budget
	Options               api.ModelOptions
	Nudge, NoNudge        bool
	MaxSteps              int
	CellBudget            time.Duration
	Spawn                 []string
	MaxChildren, MaxDepth int
}

func (s *Settings) readAgents(agents node) error {
	s.Agents = map[string]Agent{}
	return agents.each(func(name string, n node) (err error) {
		if name == "" || name != strings.TrimSpace(name) {
			return n.errorf("a profile needs a name with no space around it: rename it")
		}
		s.Agents[name], err = readAgent(n)
		return err
	})
}

func readAgent(n node) (Agent, error) {
	var a Agent
	var filed string
	err := n.fields(map[string]reader{
		"system":       into(&a.System, node.text),
		"system_file":  into(&filed, node.systemFile),
		"model":        into(&a.Model, node.model),
		"python":       like(program(&a.Python, "")),
		"network":      into(&a.Network, node.network),
		"allow_read":   like((*paths)(&a.AllowRead)),
		"allow_write":  like((*paths)(&a.AllowWrite)),
		"tools":        a.readTools,
		"review":       into(&a.Review, node.review),
		"budget":       into(&a.Budget, node.budget),
		"options":      into(&a.Options, node.options),
		"nudge":        a.readNudge,
		"max_steps":    into(&a.MaxSteps, node.count),
		"cell_budget":  into(&a.CellBudget, node.duration),
		"spawn":        into(&a.Spawn, node.texts),
		"max_children": into(&a.MaxChildren, node.count),
		"max_depth":    into(&a.MaxDepth, node.count),
	})
	if err == nil && a.System != "" && filed != "" {
		err = n.errorf("system and system_file both give its instructions: keep one of them")
	}
	a.System += filed
	return a, err
}

func (a *Agent) readNudge(n node) (err error) {
	a.Nudge, err = n.boolean()
	a.NoNudge = !a.Nudge
	return err
}

// options reads them as a template's are read.
func (n node) options() (options api.ModelOptions, _ error) {
	data, err := json.Marshal(n.value)
	if err == nil {
		err = json.Unmarshal(data, &options)
	}
	if err != nil {
		return options, n.errorf("%w", err)
	}
	return options, nil
}

// like reads a key as the flag of the same name reads its value.
func like(flag pflag.Value) reader {
	return func(n node) error {
		return n.feed(flag, func(text string) error {
			if err := flag.Set(text); err != nil {
				return n.errorf("%w", err)
			}
			return nil
		})
	}
}

func (n node) network() (kernel.Network, error) {
	var word string
	err := like(choice(&word, "none", "web", "all"))(n)
	return kernel.Network(word), err
}

func (n node) systemFile() (string, error) {
	path, err := n.path()
	if err != nil {
		return "", err
	}
	text, err := n.encoding.Read(path, maxSystemSize)
	if errors.As(err, new(*textfile.EncodingError)) {
		return "", n.errorf("%w", err)
	}
	if err != nil {
		return "", n.errorf("%w: name a text file of up to %d KiB", err, maxSystemSize>>10)
	}
	if strings.TrimSpace(string(text)) == "" {
		return "", n.errorf("%s is empty: write the instructions in it, or leave the key out", path)
	}
	return string(text), nil
}

// model reads PROVIDER/NAME. A script's path starts at the config file's folder, as other paths do.
func (n node) model() (string, error) {
	var name string
	if err := like(model(&name))(n); err != nil {
		return "", err
	}
	if script, ok := strings.CutPrefix(name, "scripted/"); ok && !filepath.IsAbs(script) {
		path, err := n.locate(script)
		return "scripted/" + path, err
	}
	return name, nil
}

func (n node) budget() (api.Budget, error) {
	var (
		tokens int
		usd    *float64
		per    time.Duration
	)
	err := n.fields(map[string]reader{
		"tokens": into(&tokens, node.count),
		"usd":    into(&usd, node.dollars),
		"per":    into(&per, node.duration),
	})
	if err != nil {
		return api.Budget{}, err
	}
	budget := api.Budget{Tokens: int64(tokens), Per: api.Duration(per)}
	if usd != nil {
		if budget.USD = *usd; budget.USD == 0 {
			return budget, n.errorf("usd: 0 would mean no limit: give more than that, or leave the key out")
		}
	}
	if err := budget.Validate(); err != nil {
		return budget, n.errorf("%w", err)
	}
	return budget, nil
}

// checkProfileNames refuses a name that is no profile's, as it would match nothing, in silence.
func (s *Settings) checkProfileNames() error {
	lists := map[string][]string{}
	for name, agent := range s.Agents {
		lists["agents."+name+".spawn"] = agent.Spawn
	}
	for name, webhook := range s.Webhooks {
		lists["webhooks."+name+".agents"] = slices.DeleteFunc(slices.Clone(webhook.Agents), func(a string) bool { return a == DefaultAgent })
	}
	for _, key := range slices.Sorted(maps.Keys(lists)) {
		for _, name := range lists[key] {
			if _, known := s.Agents[name]; !known {
				return node{file: s.Config, key: key}.errorf("there is no profile %q: add it under agents, or take it off this list", name)
			}
		}
	}
	return nil
}
