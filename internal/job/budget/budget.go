// Package budget prices model requests, and says whether a session, its child or a batch may make another.
// It may not import Temporal.
package budget

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/job/tokens"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

// maxLineage ends a walk up the parents, which reused names could make endless.
const maxLineage = 32

// Meter counts what any number of sessions spend.
type Meter struct {
	Store store.Store
	// Models holds the facts of each model, by "provider/name".
	Models map[string]llm.Facts
	Now    func() time.Time
}

// SpentError means that a budget leaves no room for a request.
type SpentError struct {
	// Session is the one whose budget it is: the payer, or one of its ancestors. It is empty for a batch's.
	Session  string
	Settings store.Settings
}

func (e *SpentError) Error() string {
	if e.Session == "" {
		return fmt.Sprintf("the batch has spent its budget of %s", e.Settings.Budget)
	}
	spent := fmt.Sprintf("session %q has spent its budget of %s", e.Session, e.Settings.Budget)
	if renewal := e.Settings.RenewsAt(); !renewal.IsZero() {
		return spent + ", which renews at " + renewal.UTC().Format(time.RFC3339)
	}
	return spent
}

// Lineage returns a session and then its ancestors, as far as they still exist.
func (m *Meter) Lineage(ctx context.Context, row store.Session) ([]store.Session, error) {
	lineage := []store.Session{row}
	for row.Parent != "" && len(lineage) < maxLineage {
		parent, err := m.Store.Session(ctx, row.Parent)
		if errors.Is(err, store.ErrNotFound) {
			break
		} else if err != nil {
			return nil, err
		}
		lineage = append(lineage, parent)
		row = parent
	}
	return lineage, nil
}

// Charge tells each of a payer's ancestors of all that it has used. As that is a total, a charge can be
// repeated, and the next makes up for one that a crash lost.
func (m *Meter) Charge(ctx context.Context, ancestors []store.Session, payer string, total api.Usage) error {
	if total.Requests == 0 {
		return nil
	}
	for _, ancestor := range ancestors {
		if err := m.Store.Charge(ctx, ancestor.Name, payer, total); err != nil {
			return err
		}
	}
	return nil
}

// Permit returns a [*SpentError] if any budget in a lineage is spent. Bounded means that the lineage has a budget.
func (m *Meter) Permit(ctx context.Context, lineage []store.Session, model string) (bounded bool, _ error) {
	for _, row := range lineage {
		if row.Settings.Budget == (api.Budget{}) {
			continue
		}
		bounded = true
		if err := m.CheckPrice(row.Settings.Budget, model); err != nil {
			return false, err
		}
		total, err := m.Total(ctx, row)
		if err != nil {
			return false, err
		}
		settings, err := m.renew(ctx, row, total)
		if err != nil {
			return false, err
		}
		if settings.Budget.SpentBy(settings.Spent(total, m.Now())) {
			return false, &SpentError{row.Name, settings}
		}
	}
	return bounded, nil
}

// PermitBatch returns a [*SpentError] if a batch's budget is spent.
func PermitBatch(batch store.Run) error {
	if batch.Budget.SpentBy(batch.Spent) {
		return &SpentError{Settings: store.Settings{Budget: batch.Budget}}
	}
	return nil
}

// CheckPrice refuses a budget in dollars for a model whose requests could not be counted against it.
func (m *Meter) CheckPrice(budget api.Budget, model string) error {
	if budget.USD > 0 && m.Models[model].Price == nil {
		return &job.InputError{Key: "budget", Problem: fmt.Sprintf(
			"usd needs the price of %.80q: give it under models in the worker's config, or set a budget in tokens", model)}
	}
	return nil
}

// Total is all that a session and its descendants have used.
func (m *Meter) Total(ctx context.Context, row store.Session) (api.Usage, error) {
	charged, err := m.Store.Charged(ctx, row.Name)
	row.Usage.Merge(charged[row.Name])
	return row.Usage, err
}

// renew begins the current period, if the last has ended. Every request is permitted first, so none of
// the total can have been spent in the current period.
func (m *Meter) renew(ctx context.Context, row store.Session, total api.Usage) (store.Settings, error) {
	now := m.Now()
	due := func(s store.Settings) bool { return s.Budget.Per > 0 && !now.Before(s.RenewsAt()) }
	if !due(row.Settings) {
		return row.Settings, nil
	}
	return m.Store.UpdateSettings(ctx, row.Name, func(s *store.Settings) error {
		if due(*s) {
			s.Since = s.Since.Add(now.Sub(s.Since).Truncate(time.Duration(s.Budget.Per)))
			s.Base = total
		}
		return nil
	})
}

// Count fills in what a request used and cost. With estimate, one that reported no usage is counted
// by its size, or else a server that reports none would never use up a budget.
func (m *Meter) Count(record *store.RequestUsage, model string, request llm.Request, response llm.Response, estimate bool) {
	record.Usage, record.UsageReported = (*api.Tokens)(response.Usage), response.Usage != nil
	var used llm.Usage
	if response.Usage != nil {
		used = *response.Usage
	} else if estimate {
		used = llm.Usage{InputTokens: int64(tokens.Prompt(request)), OutputTokens: int64(tokens.Message(response.Message))}
		record.EstimatedTokens = used.InputTokens + used.OutputTokens
	}
	if price := m.Models[model].Price; price != nil {
		record.USD = price.Of(used)
	}
}
