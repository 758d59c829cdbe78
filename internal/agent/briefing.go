package agent

import (
	"context"
	_ "embed"
	"errors"
	"strings"

	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/store"
)

//go:embed abilities.md
var abilities string

const (
	toolsLead = "`tools` needs no import either. These run outside your sandbox, and raise `tools.Error` if they fail:\n"
	childLead = "Another agent gave you this task, and nobody else is listening. Give it your answer with " +
		"`await runtime.finish(value)`, where value is anything that JSON can hold."
	schemaLead = "End your turn with `await runtime.finish(value)`. The value must fit this JSON Schema:\n"
)

// brief records what the profile, its tools and the turn add to the system prompt, if that has changed.
// Requests are made from the record, so their start stays the same from one worker to the next.
func (s *session) brief(ctx context.Context) error {
	tools, err := s.Toolbox.Describe(ctx, s.profile.Grant)
	if errors.As(err, new(*job.DependencyError)) && s.briefing.Tools != "" {
		tools, err = s.briefing.Tools, nil // A server that is down must not end a session that knows its tools.
	}
	if err != nil {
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
	parts = append(parts, s.profile.System)
	if s.row.Parent != "" {
		parts = append(parts, childLead)
	}
	if schema := s.row.Settings.ResultSchema; schema != "" {
		parts = append(parts, schemaLead+string(schema))
	}
	briefing := store.Briefing{Text: paragraphs(parts...), Tools: tools}
	if briefing == s.briefing {
		return nil
	}
	event := store.Event{ID: job.DerivedID("brf", s.row.ID, s.head), At: s.Now(), Body: briefing}
	_, err = s.commit(ctx, store.Commit{Events: []store.Event{event}})
	return err
}
