package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/delivery"
	"github.com/dormouse/dormouse/internal/agent/skill"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/job/providers/scripted"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/schema"
	"github.com/dormouse/dormouse/internal/toolbox"
	"github.com/dormouse/dormouse/store"
)

// defaultProfile is the profile of the sessions that name none, if the worker has one of that name.
const defaultProfile = "default"

// Profile is what an agent is and may do. Package worker documents the fields.
type Profile struct {
	System, Model string
	// Workbench may be nil, for the worker's.
	Workbench      *kernel.Workbench
	Skills         *skill.Set
	Grant          toolbox.Grant
	Packages       []string
	Install        InstallPolicy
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

// Profiles holds a worker's profiles by name.
type Profiles map[string]Profile

// name returns the name of the profile that a session gets when it asks for this one.
func (p Profiles) name(asked string) string {
	if _, ok := p[defaultProfile]; ok {
		return cmp.Or(asked, defaultProfile)
	}
	return asked
}

// findProfile is the one place where a profile is looked up by its name. The result always has a Workbench. If there
// is no such profile, the error is one that [noProfile] knows. Beside any error, the result has no tools and holds all
// speech: a session must not escape its review by reaching a worker that lacks its profile.
func (a *Agent) findProfile(ctx context.Context, name string) (Profile, error) {
	profile, err := a.lookUpProfile(ctx, name)
	if errors.Is(err, store.ErrNotFound) {
		err = &job.InputError{Key: "agent", Problem: fmt.Sprintf(
			"the worker has no profile %.80q (it has: %s): add it under agents in the worker's config",
			name, cmp.Or(strings.Join(slices.Sorted(maps.Keys(a.Profiles)), ", "), "none"))}
	}
	if err != nil {
		profile = Profile{Review: delivery.Policy{Person: true}}
	}
	profile.Workbench = cmp.Or(profile.Workbench, a.Workbench)
	return profile, err
}

func (a *Agent) lookUpProfile(ctx context.Context, name string) (Profile, error) {
	switch profile, found := a.Profiles[a.Profiles.name(name)]; {
	case found:
		return profile, nil
	case name == "":
		return Profile{Grant: toolbox.Grant{AllFuncs: true}}, nil
	case a.FindStored == nil:
		return Profile{}, store.ErrNotFound
	}
	return a.FindStored(ctx, name)
}

// noProfile reports whether an error of [Agent.findProfile] says that there is no such profile. Any other is worth a retry.
func noProfile(err error) bool { return errors.As(err, new(*job.InputError)) }

// toolsOf is the [followup.Manager]'s Tools.
func (a *Agent) toolsOf(ctx context.Context, name string) (*toolbox.Box, toolbox.Grant, error) {
	profile, err := a.findProfile(ctx, name)
	if noProfile(err) {
		err = nil
	}
	return a.Toolbox, profile.Grant, err
}

// A Nudge says which turns are reminded to speak, if their input leaves that open.
type Nudge string

// The turns that are reminded.
const (
	NudgeNever    Nudge = "never"
	NudgePrompted Nudge = "prompted" // those that answer a prompt with prose alone
	NudgeAlways   Nudge = "always"
)

// nudge says which of the session's turns are reminded to speak. By default a child or a typed turn is not, as its
// answer is its output. Nor is a scripted model, which would spend one of its replies on the reminder.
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

// Settings are the model, the budget and the schema that a turn gets, however it was started.
type Settings struct {
	Model       string
	ModelSource store.ModelSource
	Budget      api.Budget
	// BudgetGiven means that the budget is from a turn's input, and not from the profile.
	BudgetGiven  bool
	ResultSchema api.Schema
	// dropsPackages means that those which an earlier turn left pending are not to be installed.
	dropsPackages bool
}

// SettingsFor returns the settings that an input will get, so that a client can refuse it early. Before is the
// session as it stands, and workerModel is the worker's default model.
func SettingsFor(in api.TurnInput, before store.Session, profile Profile, workerModel string) Settings {
	open := NewOpenInput(in)
	open.Turn = "next"
	if before.Status.Open() {
		open.Turn = before.Settings.Turn
	}
	return open.settings(before, profile, workerModel)
}

// settings is the one rule for what a turn is given.
func (in OpenInput) settings(before store.Session, profile Profile, workerModel string) Settings {
	var s Settings
	newProfileHasModel := in.Agent != "" && in.Agent != before.Agent && profile.Model != ""
	switch {
	case in.Model != "":
		s.Model, s.ModelSource = in.Model, store.ModelNamed
	case namedItsModel(before, cmp.Or(profile.Model, workerModel)) && !newProfileHasModel:
		s.Model, s.ModelSource = before.Model, store.ModelNamed
	default:
		s.Model, s.ModelSource = cmp.Or(profile.Model, before.Model, in.DefaultModel, workerModel), store.ModelDefault
	}

	last := before.Settings
	sameTurn := last.Turn == in.Turn
	switch {
	case in.Budget != api.Budget{}:
		s.Budget, s.BudgetGiven = in.Budget, true
	case last.Given && (sameTurn || in.SameBudget || last.Budget.Per > 0):
		s.Budget, s.BudgetGiven = last.Budget, true
	default:
		s.Budget = profile.Budget
	}

	s.ResultSchema = in.ResultSchema
	resumesLastTurn := !in.Prompted && before.Status != api.StatusCompleted
	if sameTurn || resumesLastTurn {
		s.ResultSchema = cmp.Or(in.ResultSchema, last.ResultSchema)
	}
	// Otherwise a package that breaks the installer would fail every later turn.
	s.dropsPackages = in.Prompted && before.Status == api.StatusFailed
	return s
}

// namedItsModel reports whether an input chose the session's model. Old sessions were stored without the model's
// source, and count as having named any model but the usual one.
func namedItsModel(row store.Session, usual string) bool {
	if row.ModelSource == "" {
		return row.Model != "" && row.Model != usual
	}
	return row.ModelSource == store.ModelNamed
}

// checkSettings refuses settings that no turn could run with. Only a new schema must spell its keywords right, so
// that an open turn or a stored schedule goes on.
func (a *Agent) checkSettings(settings Settings, schemaIsNew bool) error {
	if _, _, err := job.Resolve(a.Providers, settings.Model); err != nil {
		return err
	}
	var err error
	switch {
	case settings.ResultSchema == "":
	case schemaIsNew:
		err = schema.Validate([]byte(settings.ResultSchema))
	default:
		_, err = schema.Compile([]byte(settings.ResultSchema))
	}
	if err != nil {
		return &job.InputError{Key: "result_schema", Problem: err.Error()}
	}
	return a.Meter.CheckPrice(settings.Budget, settings.Model)
}

// storeSettings stores a turn's budget and schema, unless the store has them already.
func (s *session) storeSettings(ctx context.Context, in OpenInput, settings Settings) error {
	if settings.applyTo(s.row.Settings, in, s.Now().UTC(), api.Usage{}) == s.row.Settings {
		return nil
	}
	spent, err := s.Meter.Total(ctx, s.row)
	if err != nil {
		return err
	}
	s.row.Settings, err = s.Store.UpdateSettings(ctx, s.run.Session, func(stored *store.Settings) error {
		*stored = settings.applyTo(*stored, in, s.Now().UTC(), spent)
		return nil
	})
	return fenced(err)
}

// applyTo returns the stored settings as a turn leaves them. If its budget begins anew, that counts from now, and
// from what the session has spent so far.
func (s Settings) applyTo(old store.Settings, in OpenInput, now time.Time, spent api.Usage) store.Settings {
	var noBudget api.Budget
	next := store.Settings{ResultSchema: s.ResultSchema, SchemaSince: old.SchemaSince, Checkpoint: old.Checkpoint}
	next.Applied, next.AppliedAt = old.Applied, old.AppliedAt
	if !s.dropsPackages {
		next.PendingPackages = old.PendingPackages
	}
	newTurn := old.Turn != in.Turn
	if in.ResultSchema != "" && (newTurn && in.Prompted || old.ResultSchema == "") {
		next.SchemaSince = now
	}
	if s.ResultSchema != "" || s.Budget != noBudget {
		next.Turn = in.Turn
	}
	if s.Budget == noBudget {
		return next
	}
	next.Budget, next.Given = s.Budget, s.BudgetGiven
	next.Since, next.Base = old.Since, old.Base
	renewed := old.Budget.Per == 0 && (newTurn && !in.SameBudget || in.Budget != noBudget)
	if old.Budget == noBudget || old.Budget.Per != s.Budget.Per || renewed {
		next.Since, next.Base = now, spent
	}
	return next
}
