package storetest

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

func (s fixture) setSettings(session string, settings store.Settings) store.Settings {
	set, err := s.UpdateSettings(s.ctx, session, func(t *store.Settings) error {
		*t = settings
		return nil
	})
	require.NoError(s.t, err)
	return set
}

func (s fixture) charge(session, payer string, total api.Usage) {
	require.NoError(s.t, s.Charge(s.ctx, session, payer, total))
}

// charged gives nil if none of the sessions has a charge.
func (s fixture) charged(sessions ...string) map[string]api.Usage {
	sums, err := s.Charged(s.ctx, sessions...)
	require.NoError(s.t, err)
	if len(sums) == 0 {
		return nil
	}
	return sums
}

var accountTests = []test{
	{"TermsComeWithTheSessionAndChangeNothingElse", func(t *testing.T, s fixture) {
		fill(s, "alice")
		want := survey(s, "alice")
		outlast(want.Session.UpdatedAt)
		for _, schema := range []string{`{"type":"object","maximum":1.0,"description":"<&>"}`, `{"title":"` + strings.Repeat("x", 20_000) + `"}`} {
			settings := store.Settings{
				Budget: api.Budget{Tokens: 1 << 40, USD: 0.1, Per: api.Duration(time.Hour)}, Given: true, Since: instant, Base: fullUsage,
				Turn: oddText, ResultSchema: api.Schema(schema), Checkpoint: 7,
			}
			assert.Equal(t, settings, s.setSettings("alice", settings))
			want.Session.Settings = settings
			assert.Equal(t, want, survey(s, "alice"))
		}

		all, err := s.Sessions(s.ctx)
		require.NoError(t, err)
		assert.Equal(t, []store.Session{want.Session}, all)
		claimed, err := s.Claim(s.ctx, "alice", "next", store.Profile{})
		require.NoError(t, err)
		assert.Equal(t, want.Session.Settings, claimed.Settings)
	}},

	{"AChangeOfTermsThatFailsWritesNothing", func(t *testing.T, s fixture) {
		fill(s, "alice")
		before, refusal := s.session("alice"), errors.New("no")
		_, err := s.UpdateSettings(s.ctx, "alice", func(settings *store.Settings) error {
			settings.Turn = "changed"
			return refusal
		})
		assert.Same(t, refusal, err)
		_, err = s.UpdateSettings(s.ctx, "alice", func(settings *store.Settings) error {
			settings.Budget.Tokens = -1
			return nil
		})
		assert.ErrorContains(t, err, "tokens: ", "the session could not be read again")
		assert.Equal(t, before, s.session("alice"))
	}},

	{"TermsAndChargesNeedASession", func(t *testing.T, s fixture) {
		s.deliver("inbox", "an inbox is not a session")
		for _, name := range []string{"inbox", "nothing"} {
			_, err := s.UpdateSettings(s.ctx, name, func(*store.Settings) error { return nil })
			assert.ErrorIs(t, err, store.ErrNotFound)
			s.charge(name, "child", fullUsage)
		}
		assert.ErrorIs(t, s.DeleteSession(s.ctx, "nothing"), store.ErrNotFound)
		s.claim("inbox", "run")
		assert.Empty(t, s.charged("inbox", "nothing"))
	}},

	{"AChargeReplacesItsPayersUnlessItIsStale", func(t *testing.T, s fixture) {
		s.claim("alice", "run")
		for _, step := range []struct{ given, want api.Usage }{
			{api.Usage{Requests: 2, USD: 1}, api.Usage{Requests: 2, USD: 1}},
			{api.Usage{Requests: 1, USD: 9}, api.Usage{Requests: 2, USD: 1}},
			{api.Usage{Requests: 2, USD: 2}, api.Usage{Requests: 2, USD: 2}},
			{fullUsage, fullUsage},
		} {
			s.charge("alice", "child", step.given)
			assert.Equal(t, map[string]api.Usage{"alice": step.want}, s.charged("alice"))
		}
	}},

	{"ChargedSumsThePayersOfEachSessionAskedFor", func(t *testing.T, s fixture) {
		for _, name := range []string{"alice", "bob", "carol", "dave"} {
			s.claim(name, "run")
		}
		var sum api.Usage
		for _, payer := range oddTexts {
			s.charge("alice", payer, fullUsage)
			sum.Merge(fullUsage)
		}
		s.charge("bob", "a", fullUsage)
		s.charge("dave", "a", fullUsage)
		assert.Equal(t, map[string]api.Usage{"alice": sum, "bob": fullUsage}, s.charged("alice", "bob", "carol", "nobody", "alice"))
		assert.Empty(t, s.charged())
		assert.Zero(t, s.session("alice").Usage, "a charge is not the session's own usage")
	}},

	{"RacingChildrenLoseNoChangeAndNoCharge", func(t *testing.T, s fixture) {
		s.claim("alice", "run")
		_, errs := race(func(racer int) (store.Settings, error) {
			if err := s.Charge(s.ctx, "alice", "child", api.Usage{Requests: racer + 1}); err != nil {
				return store.Settings{}, err
			}
			return s.UpdateSettings(s.ctx, "alice", func(settings *store.Settings) error {
				settings.Checkpoint++
				return nil
			})
		})
		require.NoError(t, errors.Join(errs...))
		assert.EqualValues(t, racers, s.session("alice").Settings.Checkpoint)
		assert.Equal(t, racers, s.charged("alice")["alice"].Requests)
	}},
}
