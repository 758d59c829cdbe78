package storetest

import (
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

// holds makes held speech for each id.
func holds(ids ...string) (all []store.Errand) {
	for _, id := range ids {
		all = append(all, store.Errand{ID: id, Kind: store.ErrandSpeech, Stage: store.StageFiled, Queue: "queue", CreatedAt: instant})
	}
	return all
}

func (s fixture) file(session string, errands ...store.Errand) {
	require.NoError(s.t, s.FileErrands(s.ctx, session, errands))
}

func (s fixture) errand(id string) store.Errand {
	errand, err := s.Errand(s.ctx, id)
	require.NoError(s.t, err)
	return errand
}

func (s fixture) errands(filter store.ErrandFilter) []store.Errand {
	errands, err := s.Errands(s.ctx, filter)
	require.NoError(s.t, err)
	return orNil(errands)
}

// errandIDs joins with spaces the ids of those that match.
func (s fixture) errandIDs(filter store.ErrandFilter) string {
	var ids []string
	for _, errand := range s.errands(filter) {
		ids = append(ids, errand.ID)
	}
	return strings.Join(ids, " ")
}

func (s fixture) updateErrand(id string, change func(*store.Errand)) store.Errand {
	errand, err := s.UpdateErrand(s.ctx, id, func(e *store.Errand) error {
		change(e)
		return nil
	})
	require.NoError(s.t, err)
	return errand
}

func fullErrand(id string) store.Errand {
	return store.Errand{
		ID: id, Kind: store.ErrandCall, Stage: store.StageStarted, Queue: oddText, ExecutionID: "x", CreatedAt: instant.Add(1),
		Text: oddText, Reason: "why", ExpiresAt: instant.AddDate(1000, 0, 0),
		Call: &store.HeldCall{Name: "billing.refund", Arguments: []byte(oddJSON), StartedBy: "attempt"},
		Turn: &api.TurnInput{Prompt: oddText}, ResultClass: oddText,
		Chain: &api.ChainInput{Name: "digest", Vars: api.Vars{"$a.b\x00": oddText}},
		Delivery: &store.Delivery{
			Webhook: oddText, Event: "held", About: "hold", Agent: "agent", Text: "t", Reason: "r", By: "me", Attempts: 2, LastError: "502",
		},
		Verdict: &store.Verdict{Approved: true, Expired: true, Text: "edit", Reason: "r", By: "me", Token: "token", At: instant},
		Outcome: &store.Outcome{
			Status: "completed", Output: []byte(oddJSON), Error: "e", Said: []string{oddText}, Notes: "n", Usage: fullUsage, At: instant,
		},
	}
}

var errandTests = []test{
	{"EveryFieldComesBackAndOddTextNamesADistinctErrand", func(t *testing.T, s fixture) {
		s.claim("alice", "run")
		var given []store.Errand
		for _, id := range oddTexts {
			given = append(given, fullErrand(id))
		}
		s.file("alice", given...)
		assert.Equal(t, fullErrand(oddTexts[0]), given[0], "the caller's are left as they were")

		got, last := s.errands(store.ErrandFilter{Session: "alice", Queue: oddText, Webhook: oddText}), int64(0)
		require.Len(t, got, len(given))
		for i, want := range given {
			assert.Greater(t, got[i].Seq, last)
			want.Session, want.Seq, last = "alice", got[i].Seq, got[i].Seq
			assert.Equal(t, want, got[i])
			assert.Equal(t, want, s.errand(want.ID))
		}
	}},

	{"OnlyANewIDIsFiled", func(t *testing.T, s fixture) {
		s.claim("alice", "run")
		s.claim("bob", "run")
		s.file("alice", holds("a")...)
		first := s.errand("a")
		s.file("alice", append(holds("c", "b"), fullErrand("a"), fullErrand("b"))...)
		s.file("bob", holds("a", "d")...)
		s.file("bob")

		assert.Equal(t, first, s.errand("a"))
		assert.Equal(t, store.ErrandSpeech, s.errand("b").Kind)
		assert.Equal(t, "a c b", s.errandIDs(store.ErrandFilter{Session: "alice"}))
		assert.Equal(t, "d", s.errandIDs(store.ErrandFilter{Session: "bob"}))
	}},

	{"WhatIsMissingIsNotFound", func(t *testing.T, s fixture) {
		s.deliver("inbox", "an inbox is not a session")
		assert.ErrorIs(t, s.FileErrands(s.ctx, "inbox", holds("a")), store.ErrNotFound)
		assert.ErrorIs(t, s.FileErrands(s.ctx, "nothing", nil), store.ErrNotFound)
		_, err := s.Errand(s.ctx, "a")
		assert.ErrorIs(t, err, store.ErrNotFound)
		_, err = s.UpdateErrand(s.ctx, "a", func(*store.Errand) error { return nil })
		assert.ErrorIs(t, err, store.ErrNotFound)
	}},

	{"ADeletedSessionFreesItsIDs", func(t *testing.T, s fixture) {
		s.claim("alice", "run")
		s.claim("bob", "run")
		s.file("alice", holds("a", "b")...)
		require.NoError(t, s.DeleteSession(s.ctx, "alice"))
		s.file("bob", holds("a")...)
		assert.Equal(t, "a", s.errandIDs(store.ErrandFilter{}))
		assert.Equal(t, "bob", s.errand("a").Session)
	}},

	{"ACommitFilesItsErrandsOnceAndOnlyIfItApplies", func(t *testing.T, s fixture) {
		fence := s.claim("alice", "run")
		stale := fence
		s.commit(&fence, store.Commit{Op: "op", Events: messages("one"), Errands: holds("won")})
		s.commit(&fence, store.Commit{Errands: holds("alone")})
		before := survey(s, "alice")

		_, err := s.Append(s.ctx, store.Commit{Fence: fence, Op: "op", Errands: holds("repeated")})
		require.NoError(t, err)
		_, err = s.Append(s.ctx, store.Commit{Fence: stale, Errands: holds("lost")})
		assert.ErrorIs(t, err, store.ErrConflict)
		bad := append(holds("good"), store.Errand{ID: "unreadable", Chain: &api.ChainInput{}})
		_, err = s.Append(s.ctx, store.Commit{Fence: fence, Events: messages("two"), Errands: bad})
		assert.Error(t, err)
		assert.Error(t, s.FileErrands(s.ctx, "alice", bad))

		assert.Equal(t, before, survey(s, "alice"))
		assert.Equal(t, "won alone", s.errandIDs(store.ErrandFilter{}))
	}},

	{"AFilterPicksAndOrders", func(t *testing.T, s fixture) {
		const filed, started, done = store.StageFiled, store.StageStarted, store.StageDone
		const speech, agent, delivery = store.ErrandSpeech, store.ErrandAgent, store.ErrandDelivery
		s.claim("alice", "run")
		s.claim("bob", "run")
		at := func(second int) time.Time { return instant.Add(time.Duration(second) * time.Second) }
		s.file("alice",
			store.Errand{ID: "a", Kind: speech, Stage: started, Queue: "q", CreatedAt: at(4)},
			store.Errand{ID: "b", Kind: delivery, Stage: done, Queue: "q", CreatedAt: at(2), Delivery: &store.Delivery{Webhook: "w"}},
			store.Errand{ID: "c", Kind: delivery, Stage: filed, Queue: "r", CreatedAt: at(5), Delivery: &store.Delivery{Webhook: "v"}},
			store.Errand{ID: "d", Kind: delivery, Stage: filed, Queue: "q", CreatedAt: at(1), Delivery: &store.Delivery{Webhook: "w"}})
		s.file("bob", store.Errand{ID: "e", Kind: agent, Stage: started, Queue: "q", CreatedAt: at(3)})

		open := []store.Stage{filed, started}
		for want, filter := range map[string]store.ErrandFilter{
			"d b e a c": {},
			"d b":       {Limit: 2},
			"a b c d":   {Session: "alice"},
			"a c d":     {Session: "alice", Stages: open},
			"a":         {Session: "alice", Stages: open, Limit: 1},
			"b":         {Session: "alice", Stages: []store.Stage{done}},
			"a b":       {Session: "alice", Stages: []store.Stage{done, started}},
			"b d":       {Session: "alice", Webhook: "w"},
			"d":         {Session: "alice", Stages: open, Kinds: []store.ErrandKind{delivery}, Webhook: "w", Limit: 1},
			"a b d":     {Session: "alice", Queue: "q"},
			"d e a":     {Queue: "q", Stages: open},
			"c":         {Queue: "r"},
			"e":         {Queue: "q", Stages: open, Kinds: []store.ErrandKind{speech, agent}, Limit: 1},
			"e a":       {Kinds: []store.ErrandKind{speech, agent}},
			"d c":       {Kinds: []store.ErrandKind{delivery}, Stages: []store.Stage{filed}},
			"":          {Session: "nobody"},
		} {
			assert.Equal(t, want, s.errandIDs(filter), "%+v", filter)
		}
	}},

	{"AnUpdateChangesOnlyWhatMayChange", func(t *testing.T, s fixture) {
		s.claim("alice", "run")
		s.file("alice", holds("a", "b")...)
		want, other, full := s.errand("a"), s.errand("b"), fullErrand("another")
		want.Stage, want.Verdict, want.Outcome, want.Call, want.Delivery = full.Stage, full.Verdict, full.Outcome, full.Call, full.Delivery

		assert.Equal(t, want, s.updateErrand("a", func(e *store.Errand) { *e = full }))
		assert.Equal(t, []store.Errand{want}, s.errands(store.ErrandFilter{Stages: []store.Stage{store.StageStarted}}))
		assert.Equal(t, []store.Errand{other}, s.errands(store.ErrandFilter{Stages: []store.Stage{store.StageFiled}}))

		refusal := errors.New("no")
		_, err := s.UpdateErrand(s.ctx, "a", func(e *store.Errand) error {
			e.Stage = store.StageDone
			return refusal
		})
		assert.Same(t, refusal, err)
		assert.Equal(t, want, s.errand("a"))
	}},

	{"ALargeErrandComesBackWhole", func(t *testing.T, s fixture) {
		fence, text := s.claim("alice", "run"), strings.Repeat("x", 1500_000)
		s.commit(&fence, store.Commit{Errands: []store.Errand{{ID: "a", Text: text}}})
		s.updateErrand("a", func(e *store.Errand) { e.Outcome = &store.Outcome{Error: text} })
		got := s.errand("a")
		whole := got.Text == text && got.Outcome.Error == text
		assert.True(t, whole)
	}},

	{"OnlyTheWinningCommitsErrandsAreFiled", func(t *testing.T, s fixture) {
		fence := s.claim("alice", "run")
		race(func(racer int) ([]store.Event, error) {
			id := strconv.Itoa(racer)
			return s.Append(s.ctx, store.Commit{Fence: fence, Events: messages(id), Errands: holds(id)})
		})
		assert.Equal(t, s.transcript("alice")[0].Body.(store.UserMessage).Text, s.errandIDs(store.ErrandFilter{}))
	}},

	{"RacersFileAnIDOnceAndLoseNoUpdate", func(t *testing.T, s fixture) {
		sessions := []string{s.claim("alice", "run").Session, s.claim("bob", "run").Session}
		_, errs := race(func(racer int) (store.Errand, error) {
			errands := append(holds(strconv.Itoa(racer)), store.Errand{ID: "shared", Delivery: &store.Delivery{}})
			if err := s.FileErrands(s.ctx, sessions[racer%2], errands); err != nil {
				return store.Errand{}, err
			}
			return s.UpdateErrand(s.ctx, "shared", func(e *store.Errand) error {
				e.Delivery.Attempts++
				return nil
			})
		})
		require.NoError(t, errors.Join(errs...))
		assert.Len(t, s.errands(store.ErrandFilter{}), racers+1)
		assert.Equal(t, racers, s.errand("shared").Delivery.Attempts)
	}},
}
