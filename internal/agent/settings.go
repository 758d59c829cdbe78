package agent

import (
	"cmp"
	"context"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

// Settings are the model, the budget and the schema that a turn gets, however it was started.
type Settings struct {
	Model       string
	ModelSource store.ModelSource
	Budget      api.Budget
	// BudgetGiven means that the budget is from a turn's input, and not from the profile.
	BudgetGiven  bool
	ResultSchema api.Schema
}

// SettingsFor lets a client foresee what an input will get, and so refuse it early. Before is the session as
// it stands, and workerModel the model of a worker.
func SettingsFor(in api.TurnInput, before store.Session, profile Profile, workerModel string) Settings {
	open := NewOpenInput(in)
	if open.Turn = "next"; before.Status.Open() {
		open.Turn = before.Settings.Turn
	}
	return open.settings(before, profile, workerModel)
}

// settings is the one rule for what a turn is given.
func (in OpenInput) settings(before store.Session, profile Profile, workerModel string) Settings {
	var s Settings
	moved := in.Agent != "" && in.Agent != before.Agent && profile.Model != "" // Another profile brings its own model.
	switch {
	case in.Model != "":
		s.Model, s.ModelSource = in.Model, store.ModelNamed
	case namedItsModel(before, cmp.Or(profile.Model, workerModel)) && !moved:
		s.Model, s.ModelSource = before.Model, store.ModelNamed
	default:
		s.Model, s.ModelSource = cmp.Or(profile.Model, before.Model, in.DefaultModel, workerModel), store.ModelDefault
	}

	last, sameTurn := before.Settings, before.Settings.Turn == in.Turn
	switch {
	case in.Budget != api.Budget{}:
		s.Budget, s.BudgetGiven = in.Budget, true
	case last.Given && (sameTurn || in.SameBudget || last.Budget.Per > 0):
		s.Budget, s.BudgetGiven = last.Budget, true
	default:
		s.Budget = profile.Budget
	}

	s.ResultSchema = in.ResultSchema
	if sameTurn || !in.Prompted && before.Status != api.StatusCompleted { // It goes on with the last one.
		s.ResultSchema = cmp.Or(in.ResultSchema, last.ResultSchema)
	}
	return s
}

// namedItsModel has to tell from the model itself, for a session that was stored with no word of its source.
func namedItsModel(row store.Session, usual string) bool {
	if row.ModelSource == "" {
		return row.Model != "" && row.Model != usual
	}
	return row.ModelSource == store.ModelNamed
}

// setSettings stores a turn's budget and schema, and begins the budget's count if that is due.
func (s *session) setSettings(ctx context.Context, in OpenInput, settings Settings) error {
	var total api.Usage
	next := func(stored store.Settings) store.Settings {
		newTurn, old := stored.Turn != in.Turn, stored.Budget
		if in.ResultSchema != "" && (newTurn && in.Prompted || stored.ResultSchema == "") {
			stored.SchemaSince = s.Now().UTC()
		}
		stored.Budget, stored.Given, stored.ResultSchema = settings.Budget, settings.BudgetGiven, settings.ResultSchema
		switch {
		case stored.Budget == api.Budget{}:
			stored = store.Settings{ResultSchema: stored.ResultSchema, SchemaSince: stored.SchemaSince, Checkpoint: stored.Checkpoint}
		case old == api.Budget{}, old.Per != stored.Budget.Per, old.Per == 0 && (newTurn && !in.SameBudget || in.Budget != api.Budget{}):
			stored.Since, stored.Base = s.Now().UTC(), total
		}
		if stored.Turn = ""; stored.ResultSchema != "" || stored.Budget != (api.Budget{}) {
			stored.Turn = in.Turn
		}
		return stored
	}
	if next(s.row.Settings) == s.row.Settings {
		return nil
	}
	var err error
	if total, err = s.Meter.Total(ctx, s.row); err != nil {
		return err
	}
	s.row.Settings, err = s.Store.UpdateSettings(ctx, s.run.Session, func(stored *store.Settings) error {
		*stored = next(*stored)
		return nil
	})
	return fenced(err)
}

// followProfile gives a session that has slept through a change of its profile the model that it has now.
func (s *session) followProfile() {
	model := OpenInput{}.settings(s.row, s.profile, s.Model).Model
	s.row.Model, s.outdated = model, model != s.row.Model || s.row.ModelSource == ""
}
