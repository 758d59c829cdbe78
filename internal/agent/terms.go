package agent

import (
	"cmp"
	"context"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

// setTerms fixes the budget and the result's schema, for a turn that begins or is given new ones.
// Before is the session as it was found.
func (s *session) setTerms(ctx context.Context, in OpenInput, before store.Session) error {
	var total api.Usage
	next := func(terms store.Terms) store.Terms {
		newTurn := terms.Turn != in.Turn
		if newTurn && (in.Prompted || before.Status == api.StatusCompleted) { // Or it goes on with the last one.
			terms.ResultSchema = ""
		}
		newTurn = newTurn && !in.SameBudget
		terms.ResultSchema = cmp.Or(in.ResultSchema, terms.ResultSchema)

		old, given := terms.Budget, in.Budget != api.Budget{}
		switch {
		case given:
			terms.Budget, terms.Given = in.Budget, true
		case !terms.Given || newTurn && old.Per == 0:
			terms.Budget, terms.Given = s.profile.Budget, false
		}
		switch {
		case terms.Budget == api.Budget{}:
			terms = store.Terms{ResultSchema: terms.ResultSchema, Checkpoint: terms.Checkpoint}
		case old == api.Budget{}, old.Per != terms.Budget.Per, old.Per == 0 && (newTurn || given):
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

// permit says whether the session may ask its model, as [budget.Meter.Permit] does.
func (s *session) permit(ctx context.Context) (bounded bool, _ error) {
	lineage, err := s.charge(ctx, s.row)
	if err != nil {
		return false, err
	}
	return s.Errands.Meter.Permit(ctx, lineage, s.row.Model)
}

// charge tells a session's ancestors what it has used, and returns its lineage.
func (a *Agent) charge(ctx context.Context, row store.Session) ([]store.Session, error) {
	lineage, err := a.Errands.Meter.Lineage(ctx, row)
	if err != nil {
		return nil, err
	}
	return lineage, a.Errands.Meter.Charge(ctx, lineage[1:], row.ID, row.Usage)
}

// chargeOrWarn is for just after a request, when siblings should learn of it but the step must go on.
func (s *session) chargeOrWarn(ctx context.Context) {
	if _, err := s.charge(ctx, s.row); err != nil {
		s.Logger.Warn("could not charge a child's request to its parent yet", "session", s.run.Session, "error", err)
	}
}
