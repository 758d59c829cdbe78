package agent

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/job/defaults"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/text/requirement"
	"github.com/dormouse/dormouse/store"
)

// abilities tells of the calls that only a session with a profile or with tools is offered.
//
//go:embed abilities.md
var abilities string

const (
	toolsLead = "`tools` needs no import either. These run outside your sandbox, and raise `tools.Error` if they fail:\n"
	childLead = "Another agent gave you this task, and nobody else is listening. Give it your answer with " +
		"`await runtime.finish(value)`, where value is anything that JSON can hold."
	schemaLead = "End your turn with `await runtime.finish(value)`. The value must fit this JSON Schema:\n"
)

// usualBriefing is that of a session whose settings are all the defaults. It is stored as an empty one, so most
// sessions need no event for it.
var usualBriefing = limits{}.describe()

// recordBriefing records what the profile, its tools and the turn add to the system prompt, if that has changed.
// Requests are made from the record, so their start stays the same from one worker to the next.
func (s *session) recordBriefing(ctx context.Context, in GenerateInput) error {
	tools, err := s.Toolbox.Describe(ctx, s.profile.Grant)
	switch {
	case errors.As(err, new(*job.DependencyError)) && s.briefing.Tools != "":
		tools = s.briefing.Tools // A server that is down must not end a session that knows its tools.
	case err != nil:
		return err
	}
	var parts []string
	if s.row.Agent != "" || tools != "" {
		parts = append(parts, abilities)
	}
	if len(s.profile.Spawn) > 0 {
		parts = append(parts, "`runtime.spawn(prompt, agent=NAME)` can start these agents: "+strings.Join(s.profile.Spawn, ", ")+".")
	}
	if tools != "" {
		parts = append(parts, toolsLead+tools)
	}
	parts = append(parts, s.profile.Skills.Briefing(), s.limits(in).describe(), describeFolder(s.folder), s.profile.System)
	if s.row.Parent != "" {
		parts = append(parts, childLead)
	}
	if schema := s.row.Settings.ResultSchema; schema != "" {
		parts = append(parts, schemaLead+string(schema))
	}
	briefing := store.Briefing{Text: paragraphs(parts...), Tools: tools}
	if briefing.Text == usualBriefing {
		briefing.Text = ""
	}
	if briefing == s.briefing {
		return nil
	}
	event := store.Event{ID: job.DerivedID("brf", s.row.ID, s.head), At: s.Now(), Body: briefing}
	_, err = s.commit(ctx, store.Commit{Events: []store.Event{event}})
	return err
}

// limits are those that the model is told of. A field that is zero has its default. None changes from step to step,
// which would cost the provider's cache of the whole transcript.
type limits struct {
	cellBudget api.Duration
	jobTime    time.Duration
	steps      int
	network    kernel.Network
	// packages are those of the profile and the turns. The model knows of those that it has installed itself.
	packages []string
	install  InstallPolicy
}

func (s *session) limits(in GenerateInput) limits {
	return limits{
		cellBudget: in.CellBudget, jobTime: s.bench.MaxJobTime(), steps: in.MaxSteps, network: s.bench.Network(),
		packages: requirement.Merge(s.profile.Packages, s.packages.Given), install: s.profile.Install,
	}
}

func (l limits) describe() string {
	const form = "Your limits:\n" +
		"- A cell is stopped after %s. For a longer command, use `job = workspace.start(command)` and " +
		"`await runtime.wait(until=job)`. A job is killed after %s, or when your turn ends.\n" +
		"- You have %d steps between sleeps. Each reply is one.\n" +
		"- Cells can reach %s.\n" +
		"- %s"
	packages := l.install.Advice()
	if len(l.packages) > 0 {
		packages = "These packages are installed for you: " + list(l.packages) + ". " + packages
	}
	return fmt.Sprintf(form,
		cmp.Or(l.cellBudget, defaults.CellBudget), cmp.Or(l.jobTime, kernel.DefaultMaxJobTime),
		cmp.Or(l.steps, defaults.MaxSteps), cmp.Or(l.network, kernel.NetworkNone).Describe(), packages)
}

// The model is warned when it has lastSteps left: one to speak, and one to end its turn.
const (
	lastSteps     = 2
	lastStepsNote = "You have 2 steps left. If you have not sent your answer, send it in the next one, and say what is unfinished."
)
