package starter

import (
	"context"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

// Spend is all that a session and its children have ever used.
type Spend struct {
	// Tokens is what a budget counts: input and output, estimated where a provider gave no count.
	Tokens int64 `json:"tokens"`
	// USD is the cost of the requests whose model has a price.
	USD      float64 `json:"usd,omitempty"`
	Requests int     `json:"requests"`
	// Children is the part that the session's descendants used.
	Children api.Usage `json:"children,omitzero"`
	// Budget is nil if the session has none.
	Budget *Allowance `json:"-"`
}

// Allowance is a budget, and how much of it is spent in its turn or period.
type Allowance struct {
	Limit       api.Budget `json:"limit"`
	SpentTokens int64      `json:"spent_tokens"`
	SpentUSD    float64    `json:"spent_usd"`
	// Exhausted means that nothing is left.
	Exhausted bool `json:"exhausted"`
	// RenewsAt is the end of the period under way, or zero if none is.
	RenewsAt time.Time `json:"renews_at,omitzero"`
}

// Spend returns the spend of each of the sessions, by name.
func (c *Client) Spend(ctx context.Context, sessions ...store.Session) (map[string]Spend, error) {
	names := make([]string, len(sessions))
	for i, row := range sessions {
		names[i] = row.Name
	}
	charged, err := c.store.Charged(ctx, names...)
	if err != nil {
		return nil, err
	}
	spends := make(map[string]Spend, len(sessions))
	for _, row := range sessions {
		spends[row.Name] = spendOf(row, charged[row.Name], time.Now())
	}
	return spends, nil
}

func spendOf(row store.Session, children api.Usage, now time.Time) Spend {
	total := row.Usage
	total.Merge(children)
	spend := Spend{Tokens: total.Total(), USD: total.USD, Requests: total.Requests, Children: children}
	if settings := row.Settings; settings.Budget != (api.Budget{}) {
		spent := settings.Spent(total, now)
		spend.Budget = &Allowance{Limit: settings.Budget, SpentTokens: spent.Total(), SpentUSD: spent.USD, Exhausted: settings.Budget.SpentBy(spent)}
		if end := settings.RenewsAt(); end.After(now) {
			spend.Budget.RenewsAt = end.UTC()
		}
	}
	return spend
}
