package config

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/delivery"
	"github.com/dormouse/dormouse/internal/agent"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/text/keyname"
	"github.com/dormouse/dormouse/internal/text/requirement"
	"github.com/dormouse/dormouse/internal/text/textfile"
	"github.com/dormouse/dormouse/internal/text/yamltext"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/worker"
)

// DefaultAgent is the profile of the sessions that name none, if the config file has it.
const DefaultAgent = "default"

// maxSystemSize is the same as for a turn's own system text.
const maxSystemSize = 256 << 10

// Agent is a profile.
type Agent = worker.Agent

type agentEntry struct {
	// Instructions for the system prompt; `--system` adds to them.
	System string `yaml:"system"`
	// A file that holds them instead, up to 256 KiB.
	SystemFile string `yaml:"system_file" is:"path"`
	// Its model. A local one must be under `local_models`. Default: the worker's
	Model string `yaml:"model" is:"model"`
	// As `--python`. Default: the worker's
	Python string `yaml:"python" is:"program"`
	// As `--network`, such as `[api.github.com, "*.python.org"]`. Default: the worker's
	Network network `yaml:"network"`
	// Python packages for its sessions, such as `pandas` or `httpx>=0.27`.
	Packages []string `yaml:"packages"`
	// What `runtime.install` does: `ask` a person, `allow`, `deny`, or allow only a list of names. Default: ask
	Install []string `yaml:"install"`
	// Paths beside the worker's `--allow-read`.
	AllowRead []string `yaml:"allow_read" is:"path"`
	// Paths beside the worker's `--allow-write`.
	AllowWrite []string `yaml:"allow_write" is:"path"`
	// Folders in the Agent Skills format, each a skill or a folder of skills.
	Skills []string `yaml:"skills" is:"path"`
	// What cells may call: a list of `NAME` or `NAME/FUNCTION`, or of items with these keys.
	Tools []toolEntry `yaml:"tools"`
	// Who reviews speech: `none`, `person`, or these keys.
	Review reviewEntry  `yaml:"review"`
	Budget *budgetEntry `yaml:"budget"`
	// The model's options, such as `reasoning_effort`.
	Options modelOptions `yaml:"options"`
	// Whether to remind the model once if a turn would end with nothing said. Default: after prose that answers a prompt
	Nudge *bool `yaml:"nudge"`
	// Model calls between two sleeps. Default: [defaults.MaxSteps]
	MaxSteps int `yaml:"max_steps"`
	// How long one cell may run. Default: [defaults.CellBudget]
	CellBudget time.Duration `yaml:"cell_budget"`
	// The profiles that its children may have, beside its own.
	Spawn []string `yaml:"spawn"`
	// Children that are open at once. Default: 10
	MaxChildren int `yaml:"max_children"`
	// Generations of children. Default: 3
	MaxDepth int `yaml:"max_depth"`
}

func (s *Settings) loadAgent(e agentEntry, name string, at *place) (_ Agent, err error) {
	if name == "" || name != strings.TrimSpace(name) {
		return Agent{}, at.errorf("a profile needs a name with no space around it: rename it")
	}
	a := Agent{
		Model: e.Model, Python: e.Python, Network: kernel.Network(e.Network), AllowRead: sortedSet(e.AllowRead), AllowWrite: sortedSet(e.AllowWrite),
		Review: e.Review.policy(), Options: api.ModelOptions(e.Options), Nudge: e.Nudge != nil && *e.Nudge, NoNudge: e.Nudge != nil && !*e.Nudge,
		Packages: e.Packages, Install: e.Install,
		MaxSteps: e.MaxSteps, CellBudget: e.CellBudget, Spawn: e.Spawn, MaxChildren: e.MaxChildren, MaxDepth: e.MaxDepth,
		Skills: e.Skills,
	}
	if err := requirement.Check(e.Packages...); err != nil {
		return Agent{}, at.child("packages").errorf("%w", err)
	}
	if e.Install != nil && len(e.Install) == 0 { // It lists no name, so it allows none.
		a.Install = []string{"deny"}
	}
	if err := agent.InstallPolicy(e.Install).Check(); err != nil {
		return Agent{}, at.child("install").errorf("%w", err)
	}
	for _, tool := range e.Tools {
		a.Tools = append(a.Tools, tool.Name)
		a.Approval = append(a.Approval, tool.Approval.under(tool.Name)...)
	}
	a.System, err = e.system(at, s.Encoding)
	if err == nil && e.Budget != nil {
		a.Budget, err = e.Budget.budget(at.child("budget"))
	}
	return a, err
}

// system returns the profile's instructions, from its system_file if it has one.
func (e agentEntry) system(at *place, encoding textfile.Encoding) (string, error) {
	if e.SystemFile == "" {
		return e.System, nil
	}
	switch text, err := encoding.Read(e.SystemFile, maxSystemSize); {
	case e.System != "":
		return "", at.errorf("system and system_file both give its instructions: keep one of them")
	case errors.As(err, new(*textfile.EncodingError)):
		return "", at.child("system_file").errorf("%w", err)
	case err != nil:
		return "", at.child("system_file").errorf("%w: name a text file of up to %d KiB", err, maxSystemSize>>10)
	case strings.TrimSpace(string(text)) == "":
		return "", at.child("system_file").errorf("%s is empty: write the instructions in it, or leave the key out", e.SystemFile)
	default:
		return string(text), nil
	}
}

// checkProfileNames refuses a name that is no profile's, as it would match nothing, in silence.
func (s *Settings) checkProfileNames(top *place) error {
	check := func(at *place, names []string, allowed ...string) error {
		for _, name := range names {
			if _, known := s.Agents[name]; !known && !slices.Contains(allowed, name) {
				return at.errorf("there is no profile %q: add it under agents, or take it off this list, which cannot name a program's agent", name)
			}
		}
		return nil
	}
	var first error
	for _, name := range slices.Sorted(maps.Keys(s.Agents)) {
		first = cmp.Or(first, check(top.child("agents").child(name).child("spawn"), s.Agents[name].Spawn))
	}
	for _, name := range slices.Sorted(maps.Keys(s.Webhooks)) {
		first = cmp.Or(first, check(top.child("webhooks").child(name).child("agents"), s.Webhooks[name].Agents, DefaultAgent))
	}
	return first
}

// modelOptions are read as a template's are.
type modelOptions api.ModelOptions

func (o *modelOptions) UnmarshalYAML(node *yaml.Node) error {
	document := yamltext.JSON(node, func(path []string) yamltext.Place {
		if len(path) == 0 || keyname.Fold(path[0]) == "stop" {
			return yamltext.Text
		}
		return yamltext.Data
	})
	return json.Unmarshal(document, (*api.ModelOptions)(o))
}

type toolEntry struct {
	// An entry under `mcp` or `http`, or one of its functions.
	Name string `yaml:"name"`
	// `required`, or a list of the functions whose calls wait for a person.
	Approval approval `yaml:"approval"`
}

// UnmarshalYAML also takes the name alone.
func (t *toolEntry) UnmarshalYAML(node *yaml.Node) error {
	type keys toolEntry
	if node.Kind != yaml.MappingNode {
		t.Name = node.Value
	} else if err := node.Decode((*keys)(t)); err != nil {
		return err
	}
	switch server, function, narrow := strings.Cut(t.Name, "/"); {
	case server == "" || narrow && function == "" || strings.Contains(t.Name, ","):
		return fmt.Errorf("%q is not a tool: write NAME or NAME/FUNCTION, in a list such as [crm, billing/refund]", t.Name)
	case narrow && t.Approval.some != nil:
		return fmt.Errorf("%s is one function: write approval: required", t.Name)
	}
	return nil
}

type budgetEntry struct {
	// The most tokens that the agent and its children may use.
	Tokens int `yaml:"tokens"`
	// The most dollars that they may spend.
	USD *float64 `yaml:"usd"`
	// The period after which the budget renews.
	Per time.Duration `yaml:"per"`
}

func (e budgetEntry) budget(at *place) (api.Budget, error) {
	budget := api.Budget{Tokens: int64(e.Tokens), Per: api.Duration(e.Per)}
	if e.USD != nil {
		budget.USD = *e.USD
	}
	if e.USD != nil && budget.USD == 0 {
		return budget, at.errorf("usd: 0 would mean no limit: give more than that, or leave the key out")
	}
	if err := budget.Validate(); err != nil {
		return budget, at.errorf("%w", err)
	}
	return budget, nil
}

type reviewEntry struct {
	// A list. Each item has one of the next three keys, and a reject beats a hold.
	Rules []ruleEntry `yaml:"rules"`
	// A reviewing model: its instructions alone, or these keys.
	Model *reviewerEntry `yaml:"model"`
	// `true` holds every message that gets this far.
	Person bool `yaml:"person"`
	// How long until a hold, of speech or a call, is rejected. Default: for ever
	Expire time.Duration `yaml:"expire"`
}

// UnmarshalYAML also takes the words none and person.
func (r *reviewEntry) UnmarshalYAML(node *yaml.Node) error {
	type keys reviewEntry
	if node.Kind == yaml.MappingNode {
		return node.Decode((*keys)(r))
	}
	word := strings.ToLower(node.Value)
	if word != "none" && word != "person" {
		return errors.New("it is not a policy: use none, person, or the keys rules, model, person and expire")
	}
	r.Person = word == "person"
	return nil
}

func (r reviewEntry) policy() delivery.Policy {
	p := delivery.Policy{Model: (*delivery.ModelReview)(r.Model), Person: r.Person, Expire: r.Expire}
	for _, e := range r.Rules {
		rule := delivery.Rule{Match: e.Reject.Regexp, Status: store.SpeechRejected, MaxLength: e.MaxLength, Reason: e.Reason}
		if e.Hold.Regexp != nil {
			rule.Match = e.Hold.Regexp
			rule.Status = store.SpeechHeld
		}
		p.Rules = append(p.Rules, rule)
	}
	return p
}

type ruleEntry struct {
	// Speech that matches this regular expression is rejected.
	Reject pattern `yaml:"reject"`
	// Speech that matches this one waits for a person.
	Hold pattern `yaml:"hold"`
	// Speech of more characters than this is rejected.
	MaxLength int `yaml:"max_length"`
	// The reason that the verdict gives.
	Reason string `yaml:"reason"`
}

func (e *ruleEntry) UnmarshalYAML(node *yaml.Node) error {
	type keys ruleEntry
	if node.Kind == yaml.MappingNode {
		if err := node.Decode((*keys)(e)); err != nil {
			return err
		}
	}
	tests := slices.DeleteFunc([]bool{e.Reject.Regexp != nil, e.Hold.Regexp != nil, e.MaxLength > 0}, func(given bool) bool { return !given })
	return unless(len(tests) == 1, "a rule has one of reject, hold and max_length: write each as an item of its own, such as - hold: refund")
}

type pattern struct{ *regexp.Regexp }

func (p *pattern) UnmarshalYAML(node *yaml.Node) (err error) {
	if node.Value == "" || strings.Contains(node.Value, "\b") { // In double quotes, YAML makes a backspace of \b.
		return errors.New(`it takes a regular expression: write it in single quotes, such as '(?i)\brefund'`)
	}
	p.Regexp, err = regexp.Compile(node.Value)
	if err != nil {
		return fmt.Errorf("%w: write it in RE2's syntax, which has no look-around or back-reference", err)
	}
	return nil
}

type reviewerEntry struct {
	// The model that reviews. Default: the session's
	Model string `yaml:"model" is:"model"`
	// What to hold or reject.
	Instructions string `yaml:"instructions"`
}

var looksLikeModel = regexp.MustCompile(`^\S+/\S+$`)

// UnmarshalYAML also takes the instructions alone.
func (r *reviewerEntry) UnmarshalYAML(node *yaml.Node) error {
	type keys reviewerEntry
	if node.Kind != yaml.MappingNode {
		r.Instructions = node.Value
	} else if err := node.Decode((*keys)(r)); err != nil {
		return err
	}
	if strings.TrimSpace(r.Instructions) == "" || looksLikeModel.MatchString(r.Instructions) {
		return errors.New("the reviewer has no instructions: write {model: PROVIDER/NAME, instructions: what to hold or reject}")
	}
	return nil
}
