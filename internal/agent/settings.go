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
		open.Turn = before.Terms.Turn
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

	last, sameTurn := before.Terms, before.Terms.Turn == in.Turn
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

// setTerms stores a turn's budget and schema, and begins the budget's count if that is due.
func (s *session) setTerms(ctx context.Context, in OpenInput, settings Settings) error {
	var total api.Usage
	next := func(terms store.Terms) store.Terms {
		newTurn, old := terms.Turn != in.Turn, terms.Budget
		if in.ResultSchema != "" && (newTurn && in.Prompted || terms.ResultSchema == "") {
			terms.SchemaSince = s.now().UTC()
		}
		terms.Budget, terms.Given, terms.ResultSchema = settings.Budget, settings.BudgetGiven, settings.ResultSchema
		switch {
		case terms.Budget == api.Budget{}:
			terms = store.Terms{ResultSchema: terms.ResultSchema, SchemaSince: terms.SchemaSince, Checkpoint: terms.Checkpoint}
		case old == api.Budget{}, old.Per != terms.Budget.Per, old.Per == 0 && (newTurn && !in.SameBudget || in.Budget != api.Budget{}):
			terms.Since, terms.Base = s.now().UTC(), total
		}
		if terms.Turn = ""; terms.ResultSchema != "" || terms.Budget != (api.Budget{}) {
			terms.Turn = in.Turn
		}
		return terms
	}
	if next(s.row.Terms) == s.row.Terms {
		return nil
	}
	var err error
	if total, err = s.Errands.Meter.Total(ctx, s.row); err != nil {
		return err
	}
	s.row.Terms, err = s.Store.UpdateTerms(ctx, s.run.Session, func(terms *store.Terms) error {
		*terms = next(*terms)
		return nil
	})
	return fenced(err)
}

// followProfile gives a session that has slept through a change of its profile the model that it has now.
func (s *session) followProfile() {
	model := OpenInput{}.settings(s.row, s.profile, s.Model).Model
	s.row.Model, s.outdated = model, model != s.row.Model || s.row.ModelSource == ""
}
