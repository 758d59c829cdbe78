package agent

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/delivery"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/providers/scripted"
	"github.com/dormouse/dormouse/internal/toolbox"
)

// defaultProfile serves the sessions that name none, if there is one of that name.
const defaultProfile = "default"

// Profile is what an agent is and may do. Package worker documents the fields.
type Profile struct {
	System, Model string
	// Workbench is nil where the worker's own serves.
	Workbench      *kernel.Workbench
	Grant          toolbox.Grant
	Review         delivery.Policy
	Budget         api.Budget
	Options        api.ModelOptions
	Nudge, NoNudge bool
	Defaults
	Spawn                 []string
	MaxChildren, MaxDepth int
}

// Defaults are a profile's values for the settings that a turn's input leaves out.
type Defaults struct {
	MaxSteps   int          `json:"max_steps,omitempty"`
	CellBudget api.Duration `json:"cell_budget,omitempty"`
	// Nudge is set only in histories from before [OpenResult.Nudge], which must replay as they ran.
	Nudge bool `json:"nudge,omitempty"`
}

// A Nudge says which turns are reminded to speak, where their input does not.
type Nudge string

// The turns that are reminded.
const (
	NudgeNever    Nudge = "never"
	NudgePrompted Nudge = "prompted" // those that answer a prompt with prose alone
	NudgeAlways   Nudge = "always"
)

// nudge is the session's. By default a child or a typed turn is not reminded, as its answer is its
// output, and neither is a script, which would lose a reply to the reminder.
func (s *session) nudge() Nudge {
	route, _ := s.route() // The model has been admitted.
	switch {
	case s.profile.Nudge:
		return NudgeAlways
	case s.profile.NoNudge, s.row.Parent != "", s.row.Settings.ResultSchema != "", route.URL == scripted.URL:
		return NudgeNever
	default:
		return NudgePrompted
	}
}

// Profiles is by name.
type Profiles map[string]Profile

// name returns the name of the profile that serves a session which asks for this one.
func (p Profiles) name(asked string) string {
	if _, ok := p[defaultProfile]; ok {
		return cmp.Or(asked, defaultProfile)
	}
	return asked
}

// find returns, beside an error, a profile that has no tools and holds all speech: a session must
// not get out of its review by reaching a worker that lacks its profile.
func (p Profiles) find(name string) (Profile, error) {
	profile, ok := p[p.name(name)]
	switch {
	case ok:
		return profile, nil
	case name == "":
		return Profile{Grant: toolbox.Grant{AllFuncs: true}}, nil
	}
	return Profile{Review: delivery.Policy{Person: true}}, &job.InputError{Key: "agent", Problem: fmt.Sprintf(
		"the worker has no profile %.80q (it has: %s): add it under agents in the worker's config",
		name, cmp.Or(strings.Join(slices.Sorted(maps.Keys(p)), ", "), "none"))}
}

// Grant returns the tools that a profile may use.
func (p Profiles) Grant(name string) toolbox.Grant {
	profile, _ := p.find(name)
	return profile.Grant
}
