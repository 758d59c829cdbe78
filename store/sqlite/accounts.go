package sqlite

import (
	"cmp"
	"context"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

// UpdateTerms implements [store.Accounts].
func (s *Store) UpdateTerms(ctx context.Context, session string, change func(*store.Terms) error) (store.Terms, error) {
	var (
		terms   store.Terms
		refusal error
	)
	err := s.write(ctx, survivesPowerCut, func(c *conn) (err error) {
		terms, err = scanJSON[store.Terms](c.row(`SELECT terms FROM sessions LEFT JOIN terms USING (session) WHERE session = ?`, session))
		if err != nil {
			return orNotFound(err, "session", session)
		}
		if refusal = change(&terms); refusal != nil {
			return refusal
		}
		return c.exec(`INSERT INTO terms (session, terms) VALUES (?1, ?2) ON CONFLICT DO UPDATE SET terms = ?2`,
			session, readable[store.Terms]{terms})
	})
	if err != nil {
		return store.Terms{}, cmp.Or(refusal, err) // A refusal says nothing about the file.
	}
	return terms, nil
}

// Charge implements [store.Accounts].
func (s *Store) Charge(ctx context.Context, session, payer string, total api.Usage) error {
	return s.write(ctx, survivesPowerCut, func(c *conn) error {
		return c.exec(`
			INSERT INTO charges (session, payer, requests, total) SELECT session, ?2, ?3, ?4 FROM sessions WHERE session = ?1
			ON CONFLICT DO UPDATE SET requests = ?3, total = ?4 WHERE requests <= ?3`,
			session, payer, total.Requests, asJSON{total})
	})
}

// Charged implements [store.Accounts].
func (s *Store) Charged(ctx context.Context, sessions ...string) (map[string]api.Usage, error) {
	return read(ctx, s, func(c *conn) (map[string]api.Usage, error) {
		sums := map[string]api.Usage{}
		for _, session := range sessions {
			// Dollars are added in one order, so that the same charges always give the same sum.
			totals, err := collect(c, scanJSON[api.Usage], `SELECT total FROM charges WHERE session = ? ORDER BY payer`, session)
			if err != nil {
				return nil, err
			}
			var sum api.Usage
			for _, total := range totals {
				sum.Merge(total)
				sums[session] = sum
			}
		}
		return sums, nil
	})
}
