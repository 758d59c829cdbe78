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
func holds(ids ...string) (all []store.FollowUp) {
	for _, id := range ids {
		all = append(all, store.FollowUp{ID: id, Kind: store.FollowUpSpeech, Stage: store.StageFiled, Queue: "queue", CreatedAt: instant})
	}
	return all
}

func (s fixture) file(session string, followUps ...store.FollowUp) {
	require.NoError(s.t, s.FileFollowUps(s.ctx, session, followUps))
}

func (s fixture) followUp(id string) store.FollowUp {
	followUp, err := s.FollowUp(s.ctx, id)
	require.NoError(s.t, err)
	return followUp
}

func (s fixture) followUps(filter store.FollowUpFilter) []store.FollowUp {
	followUps, err := s.FollowUps(s.ctx, filter)
	require.NoError(s.t, err)
	return orNil(followUps)
}

// followUpIDs joins with spaces the ids of those that match.
func (s fixture) followUpIDs(filter store.FollowUpFilter) string {
	var ids []string
	for _, followUp := range s.followUps(filter) {
		ids = append(ids, followUp.ID)
	}
	return strings.Join(ids, " ")
}

func (s fixture) updateFollowUp(id string, change func(*store.FollowUp)) store.FollowUp {
	followUp, err := s.UpdateFollowUp(s.ctx, id, func(e *store.FollowUp) error {
		change(e)
		return nil
	})
	require.NoError(s.t, err)
	return followUp
}

func fullFollowUp(id string) store.FollowUp {
	return store.FollowUp{
		ID: id, Kind: store.FollowUpCall, Stage: store.StageStarted, Queue: oddText, ExecutionID: "x", CreatedAt: instant.Add(1),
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

var followUpTests = []test{
	{"EveryFieldComesBackAndOddTextNamesADistinctFollowUp", func(t *testing.T, s fixture) {
		s.claim("alice", "run")
		var given []store.FollowUp
		for _, id := range oddTexts {
			given = append(given, fullFollowUp(id))
		}
		s.file("alice", given...)
		assert.Equal(t, fullFollowUp(oddTexts[0]), given[0], "the caller's are left as they were")

		got, last := s.followUps(store.FollowUpFilter{Session: "alice", Queue: oddText, Webhook: oddText}), int64(0)
		require.Len(t, got, len(given))
		for i, want := range given {
			assert.Greater(t, got[i].Seq, last)
			want.Session, want.Seq, last = "alice", got[i].Seq, got[i].Seq
			assert.Equal(t, want, got[i])
			assert.Equal(t, want, s.followUp(want.ID))
		}
	}},

	{"OnlyANewIDIsFiled", func(t *testing.T, s fixture) {
		s.claim("alice", "run")
		s.claim("bob", "run")
		s.file("alice", holds("a")...)
		first := s.followUp("a")
		s.file("alice", append(holds("c", "b"), fullFollowUp("a"), fullFollowUp("b"))...)
		s.file("bob", holds("a", "d")...)
		s.file("bob")

		assert.Equal(t, first, s.followUp("a"))
		assert.Equal(t, store.FollowUpSpeech, s.followUp("b").Kind)
		assert.Equal(t, "a c b", s.followUpIDs(store.FollowUpFilter{Session: "alice"}))
		assert.Equal(t, "d", s.followUpIDs(store.FollowUpFilter{Session: "bob"}))
	}},

	{"WhatIsMissingIsNotFound", func(t *testing.T, s fixture) {
		s.deliver("inbox", "an inbox is not a session")
		assert.ErrorIs(t, s.FileFollowUps(s.ctx, "inbox", holds("a")), store.ErrNotFound)
		assert.ErrorIs(t, s.FileFollowUps(s.ctx, "nothing", nil), store.ErrNotFound)
		_, err := s.FollowUp(s.ctx, "a")
		assert.ErrorIs(t, err, store.ErrNotFound)
		_, err = s.UpdateFollowUp(s.ctx, "a", func(*store.FollowUp) error { return nil })
		assert.ErrorIs(t, err, store.ErrNotFound)
	}},

	{"ADeletedSessionFreesItsIDs", func(t *testing.T, s fixture) {
		s.claim("alice", "run")
		s.claim("bob", "run")
		s.file("alice", holds("a", "b")...)
		require.NoError(t, s.DeleteSession(s.ctx, "alice"))
		s.file("bob", holds("a")...)
		assert.Equal(t, "a", s.followUpIDs(store.FollowUpFilter{}))
		assert.Equal(t, "bob", s.followUp("a").Session)
	}},

	{"ACommitFilesItsFollowUpsOnceAndOnlyIfItApplies", func(t *testing.T, s fixture) {
		fence := s.claim("alice", "run")
		stale := fence
		s.commit(&fence, store.Commit{Op: "op", Events: messages("one"), FollowUps: holds("won")})
		s.commit(&fence, store.Commit{FollowUps: holds("alone")})
		before := survey(s, "alice")

		_, err := s.Append(s.ctx, store.Commit{Fence: fence, Op: "op", FollowUps: holds("repeated")})
		require.NoError(t, err)
		_, err = s.Append(s.ctx, store.Commit{Fence: stale, FollowUps: holds("lost")})
		assert.ErrorIs(t, err, store.ErrConflict)
		bad := append(holds("good"), store.FollowUp{ID: "unreadable", Chain: &api.ChainInput{}})
		_, err = s.Append(s.ctx, store.Commit{Fence: fence, Events: messages("two"), FollowUps: bad})
		assert.Error(t, err)
		assert.Error(t, s.FileFollowUps(s.ctx, "alice", bad))

		assert.Equal(t, before, survey(s, "alice"))
		assert.Equal(t, "won alone", s.followUpIDs(store.FollowUpFilter{}))
	}},

	{"AFilterPicksAndOrders", func(t *testing.T, s fixture) {
		const filed, started, done = store.StageFiled, store.StageStarted, store.StageDone
		const speech, agent, delivery = store.FollowUpSpeech, store.FollowUpAgent, store.FollowUpDelivery
		s.claim("alice", "run")
		s.claim("bob", "run")
		at := func(second int) time.Time { return instant.Add(time.Duration(second) * time.Second) }
		s.file("alice",
			store.FollowUp{ID: "a", Kind: speech, Stage: started, Queue: "q", CreatedAt: at(4)},
			store.FollowUp{ID: "b", Kind: delivery, Stage: done, Queue: "q", CreatedAt: at(2), Delivery: &store.Delivery{Webhook: "w"}},
			store.FollowUp{ID: "c", Kind: delivery, Stage: filed, Queue: "r", CreatedAt: at(5), Delivery: &store.Delivery{Webhook: "v"}},
			store.FollowUp{ID: "d", Kind: delivery, Stage: filed, Queue: "q", CreatedAt: at(1), Delivery: &store.Delivery{Webhook: "w"}})
		s.file("bob", store.FollowUp{ID: "e", Kind: agent, Stage: started, Queue: "q", CreatedAt: at(3)})

		open := []store.Stage{filed, started}
		for want, filter := range map[string]store.FollowUpFilter{
			"d b e a c": {},
			"d b":       {Limit: 2},
			"a b c d":   {Session: "alice"},
			"a c d":     {Session: "alice", Stages: open},
			"a":         {Session: "alice", Stages: open, Limit: 1},
			"b":         {Session: "alice", Stages: []store.Stage{done}},
			"a b":       {Session: "alice", Stages: []store.Stage{done, started}},
			"b d":       {Session: "alice", Webhook: "w"},
			"d":         {Session: "alice", Stages: open, Kinds: []store.FollowUpKind{delivery}, Webhook: "w", Limit: 1},
			"a b d":     {Session: "alice", Queue: "q"},
			"d e a":     {Queue: "q", Stages: open},
			"c":         {Queue: "r"},
			"e":         {Queue: "q", Stages: open, Kinds: []store.FollowUpKind{speech, agent}, Limit: 1},
			"e a":       {Kinds: []store.FollowUpKind{speech, agent}},
			"d c":       {Kinds: []store.FollowUpKind{delivery}, Stages: []store.Stage{filed}},
			"":          {Session: "nobody"},
		} {
			assert.Equal(t, want, s.followUpIDs(filter), "%+v", filter)
		}
	}},

	{"AnUpdateChangesOnlyWhatMayChange", func(t *testing.T, s fixture) {
		s.claim("alice", "run")
		s.file("alice", holds("a", "b")...)
		want, other, full := s.followUp("a"), s.followUp("b"), fullFollowUp("another")
		want.Stage, want.Verdict, want.Outcome, want.Call, want.Delivery = full.Stage, full.Verdict, full.Outcome, full.Call, full.Delivery

		assert.Equal(t, want, s.updateFollowUp("a", func(e *store.FollowUp) { *e = full }))
		assert.Equal(t, []store.FollowUp{want}, s.followUps(store.FollowUpFilter{Stages: []store.Stage{store.StageStarted}}))
		assert.Equal(t, []store.FollowUp{other}, s.followUps(store.FollowUpFilter{Stages: []store.Stage{store.StageFiled}}))

		refusal := errors.New("no")
		_, err := s.UpdateFollowUp(s.ctx, "a", func(e *store.FollowUp) error {
			e.Stage = store.StageDone
			return refusal
		})
		assert.Same(t, refusal, err)
		assert.Equal(t, want, s.followUp("a"))
	}},

	{"ALargeFollowUpComesBackWhole", func(t *testing.T, s fixture) {
		fence, text := s.claim("alice", "run"), strings.Repeat("x", 1500_000)
		s.commit(&fence, store.Commit{FollowUps: []store.FollowUp{{ID: "a", Text: text}}})
		s.updateFollowUp("a", func(e *store.FollowUp) { e.Outcome = &store.Outcome{Error: text} })
		got := s.followUp("a")
		whole := got.Text == text && got.Outcome.Error == text
		assert.True(t, whole)
	}},

	{"OnlyTheWinningCommitsFollowUpsAreFiled", func(t *testing.T, s fixture) {
		fence := s.claim("alice", "run")
		race(func(racer int) ([]store.Event, error) {
			id := strconv.Itoa(racer)
			return s.Append(s.ctx, store.Commit{Fence: fence, Events: messages(id), FollowUps: holds(id)})
		})
		assert.Equal(t, s.transcript("alice")[0].Body.(store.UserMessage).Text, s.followUpIDs(store.FollowUpFilter{}))
	}},

	{"RacersFileAnIDOnceAndLoseNoUpdate", func(t *testing.T, s fixture) {
		sessions := []string{s.claim("alice", "run").Session, s.claim("bob", "run").Session}
		_, errs := race(func(racer int) (store.FollowUp, error) {
			followUps := append(holds(strconv.Itoa(racer)), store.FollowUp{ID: "shared", Delivery: &store.Delivery{}})
			if err := s.FileFollowUps(s.ctx, sessions[racer%2], followUps); err != nil {
				return store.FollowUp{}, err
			}
			return s.UpdateFollowUp(s.ctx, "shared", func(e *store.FollowUp) error {
				e.Delivery.Attempts++
				return nil
			})
		})
		require.NoError(t, errors.Join(errs...))
		assert.Len(t, s.followUps(store.FollowUpFilter{}), racers+1)
		assert.Equal(t, racers, s.followUp("shared").Delivery.Attempts)
	}},
}
