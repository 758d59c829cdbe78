package sqlite

import (
	"cmp"
	"context"
	"database/sql"
	"errors"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

// UpdateSettings implements [store.Accounts].
func (s *Store) UpdateSettings(ctx context.Context, session string, change func(*store.Settings) error) (store.Settings, error) {
	var (
		settings store.Settings
		refusal  error
	)
	err := s.write(ctx, survivesPowerCut, func(c *conn) (err error) {
		settings, err = scanJSON[store.Settings](c.row(`SELECT terms FROM sessions LEFT JOIN terms USING (session) WHERE session = ?`, session))
		if err != nil {
			return orNotFound(err, "session", session)
		}
		refusal = change(&settings)
		if refusal != nil {
			return refusal
		}
		return c.exec(`INSERT INTO terms (session, terms) VALUES (?1, ?2) ON CONFLICT DO UPDATE SET terms = ?2`,
			session, readable[store.Settings]{settings})
	})
	if err != nil {
		return store.Settings{}, cmp.Or(refusal, err) // A refusal says nothing about the file.
	}
	return settings, nil
}

// everyone is the payer whose row holds the sum of the others, so that reading it costs the same
// however many children a session has had.
const everyone = ""

// Charge implements [store.Accounts].
func (s *Store) Charge(ctx context.Context, session, payer string, total api.Usage) error {
	return s.write(ctx, survivesPowerCut, func(c *conn) error {
		old, err := c.charge(session, payer)
		if err != nil || old.Requests > total.Requests || old == total {
			return err
		}
		sum, err := c.charge(session, everyone)
		if err != nil {
			return err
		}
		sum.Merge(total)
		sum.Merge(negated(old))
		const put = `INSERT OR REPLACE INTO charges (session, payer, total) SELECT session, ?, ? FROM sessions WHERE session = ?`
		if err := c.exec(put, payer, asJSON{total}, session); err != nil {
			return err
		}
		return c.exec(put, everyone, asJSON{sum}, session)
	})
}

// Charged implements [store.Accounts].
func (s *Store) Charged(ctx context.Context, sessions ...string) (map[string]api.Usage, error) {
	return read(ctx, s, func(c *conn) (map[string]api.Usage, error) {
		sums := map[string]api.Usage{}
		for _, session := range sessions {
			sum, err := c.charge(session, everyone)
			if err != nil {
				return nil, err
			}
			if sum != (api.Usage{}) {
				sums[session] = sum
			}
		}
		return sums, nil
	})
}

// charge is zero for a payer that has none.
func (c *conn) charge(session, payer string) (total api.Usage, _ error) {
	err := c.row(`SELECT total FROM charges WHERE session = ? AND payer = ?`, session, payer).Scan(asJSON{&total})
	if errors.Is(err, sql.ErrNoRows) {
		return total, nil
	}
	return total, err
}

func negated(u api.Usage) api.Usage {
	return api.Usage{
		Tokens: api.Tokens{
			InputTokens: -u.InputTokens, CachedTokens: -u.CachedTokens, CacheWriteTokens: -u.CacheWriteTokens,
			OutputTokens: -u.OutputTokens, ReasoningTokens: -u.ReasoningTokens,
		},
		Requests: -u.Requests, Unreported: -u.Unreported, EstimatedTokens: -u.EstimatedTokens, USD: -u.USD,
	}
}
