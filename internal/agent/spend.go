package agent

import (
	"context"

	"github.com/dormouse/dormouse/store"
)

// permit says whether the session may ask its model, as [budget.Meter.Permit] does.
func (s *session) permit(ctx context.Context) (bounded bool, _ error) {
	lineage, err := s.charge(ctx, s.row)
	if err != nil {
		return false, err
	}
	return s.Meter.Permit(ctx, lineage, s.row.Model)
}

// charge tells a session's ancestors what it has used, and returns its lineage.
func (a *Agent) charge(ctx context.Context, row store.Session) ([]store.Session, error) {
	lineage, err := a.Meter.Lineage(ctx, row)
	if err != nil {
		return nil, err
	}
	return lineage, a.Meter.Charge(ctx, lineage[1:], row.ID, row.Usage)
}

// chargeOrWarn is for just after a request, when siblings should learn of it but the step must go on.
func (s *session) chargeOrWarn(ctx context.Context) {
	if _, err := s.charge(ctx, s.row); err != nil {
		s.Logger.Warn("could not charge a child's request to its parent yet", "session", s.run.Session, "error", err)
	}
}
