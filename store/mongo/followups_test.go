package mongo

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

func hold(id, text string) store.FollowUp {
	return store.FollowUp{ID: id, Kind: store.FollowUpSpeech, Stage: store.StageFiled, Queue: "q", Text: text}
}

func finish(e *store.FollowUp) error {
	e.Stage = store.StageDone
	return nil
}

func idsMatching(ctx context.Context, t *testing.T, s *Store, filter store.FollowUpFilter) []string {
	t.Helper()
	followUps, err := s.FollowUps(ctx, filter)
	require.NoError(t, err)
	return idsOf(followUps)
}

// leaveFiling files follow-ups in session "s", as a writer does who is killed once it has committed.
func leaveFiling(t *testing.T, s *Store, followUps ...store.FollowUp) {
	t.Helper()
	ctx, kill := context.WithCancel(t.Context())
	defer kill()
	require.NoError(t, errOf(s.Claim(ctx, "s", "run", store.Profile{})))
	require.NoError(t, s.FileFollowUps(context.WithValue(ctx, hookKey{}, func(command string) {
		if command == "update" {
			kill()
		}
	}), "s", followUps))
	require.Zero(t, count(t, s.followUps))
}

func TestFollowUpsThatAKilledWriterLeftInTheRootAreLikeAnyOther(t *testing.T) {
	t.Parallel()
	s := hooked(t, emptyStore(t))
	leaveFiling(t, s, hold("a", long("a")), hold("b", ""))

	looking := context.WithValue(t.Context(), hookKey{}, func(command string) { assert.Equal(t, "find", command) })
	for want, filter := range map[string][]store.FollowUpFilter{
		"ab": {{}, {Session: "s"}, {Queue: "q", Stages: []store.Stage{store.StageFiled}, Kinds: []store.FollowUpKind{store.FollowUpSpeech}}},
		"a":  {{Limit: 1}},
		"": {
			{Session: "t"}, {Queue: "r"}, {Webhook: "w"}, {Stages: []store.Stage{store.StageDone}}, {Kinds: []store.FollowUpKind{store.FollowUpCall}},
		},
	} {
		for _, f := range filter {
			assert.Equal(t, want, strings.Join(idsMatching(looking, t, s, f), ""), "%+v", f)
		}
	}
	b, err := s.FollowUp(looking, "b")
	require.NoError(t, err)
	assert.Equal(t, store.FollowUp{ID: "b", Session: "s", Seq: 2, Kind: store.FollowUpSpeech, Stage: store.StageFiled, Queue: "q"}, b)

	ctx := t.Context()
	require.NoError(t, errors.Join(errOf(s.Claim(ctx, "t", "run", store.Profile{})), s.FileFollowUps(ctx, "t", []store.FollowUp{hold("b", "")})))
	assert.Empty(t, idsMatching(ctx, t, s, store.FollowUpFilter{Session: "t"}))

	require.NoError(t, errOf(s.UpdateFollowUp(ctx, "a", finish)))
	assert.Equal(t, []string{"b"}, idsMatching(ctx, t, s, store.FollowUpFilter{Stages: []store.Stage{store.StageFiled}}))
	assert.Zero(t, count(t, s.parts))
}

func TestAReaderOvertakenWhileFollowUpsSettleSeesEachOnce(t *testing.T) {
	t.Parallel()
	s := hooked(t, emptyStore(t))
	leaveFiling(t, s, hold("a", long("a")), hold("b", ""))
	rewind := rewinder(t, s)
	for _, look := range []func(context.Context){
		func(ctx context.Context) {
			assert.Equal(t, []string{"a", "b"}, idsMatching(ctx, t, s, store.FollowUpFilter{}))
		},
		func(ctx context.Context) { assert.NoError(t, errOf(s.FollowUp(ctx, "b"))) },
	} {
		for n, overtaken := 1, true; overtaken; n++ {
			rewind()
			overtaken = false
			look(after(t.Context(), n, func() { overtaken = assert.NoError(t, errOf(s.UpdateFollowUp(t.Context(), "a", finish))) }))
		}
	}
}

func TestWhatOutlivesItsSessionIsNotSeenAndHoldsNoID(t *testing.T) {
	t.Parallel()
	s, ctx := newStore(t), t.Context()
	old := sessionRef{Session: "s", Space: "old"}
	for _, id := range []string{"a", "b"} {
		orphan, err := followUpDocument(old, hold(id, "old"))
		require.NoError(t, err)
		require.NoError(t, errOf(s.followUps.InsertOne(ctx, orphan)))
	}
	require.NoError(t, errors.Join(
		errOf(s.charges.InsertOne(ctx, charge{Ref: old, Total: usage{Requests: 1}})),
		errOf(s.Claim(ctx, "s", "run", store.Profile{})),
		s.FileFollowUps(ctx, "s", []store.FollowUp{hold("c", "")}),
	))
	charged, err := s.Charged(ctx, "s")
	require.NoError(t, err)
	assert.Empty(t, charged)
	assert.Equal(t, []string{"c"}, idsMatching(ctx, t, s, store.FollowUpFilter{Session: "s", Limit: 1}))
	assert.ErrorIs(t, errOf(s.UpdateFollowUp(ctx, "a", finish)), store.ErrNotFound)

	require.NoError(t, s.FileFollowUps(ctx, "s", []store.FollowUp{hold("a", "new")}))
	assert.Equal(t, []string{"c", "a"}, idsMatching(ctx, t, s, store.FollowUpFilter{}))
}

func TestALargeFollowUpPastTheLimitIsRefusedBeforeItsCommit(t *testing.T) {
	t.Parallel()
	s, ctx := newStore(t), t.Context()
	require.NoError(t, errOf(s.Claim(ctx, "s", "run", store.Profile{})))
	assert.ErrorContains(t, s.FileFollowUps(ctx, "s", []store.FollowUp{hold("a", strings.Repeat("x", documentBytes))}), "over 15 MiB: shorten")
	assert.NoError(t, s.FileFollowUps(ctx, "s", []store.FollowUp{hold("a", "")}))
}

func TestLookingForOpenFollowUpsPassesOverNoneThatAreDone(t *testing.T) {
	t.Parallel()
	s, ctx := newStore(t), t.Context()
	var followUps []store.FollowUp
	for i := range 200 {
		followUps = append(followUps, store.FollowUp{ID: fmt.Sprint(i), Kind: store.FollowUpSpeech, Stage: store.StageDone, Queue: "q"})
	}
	require.NoError(t, errors.Join(errOf(s.Claim(ctx, "s", "run", store.Profile{})), s.FileFollowUps(ctx, "s", append(followUps, hold("open", "")))))
	var roots []root
	for i := range 200 {
		roots = append(roots, *blankRoot(fmt.Sprint(i)))
	}
	require.NoError(t, errOf(s.sessions.InsertMany(ctx, roots)))

	open, kinds := []store.Stage{store.StageFiled, store.StageStarted}, []store.FollowUpKind{store.FollowUpSpeech, store.FollowUpCall}
	keys, documents := examined(t, s, func() {
		for _, filter := range []store.FollowUpFilter{
			{Session: "s", Stages: open, Limit: 1}, {Session: "s", Stages: open, Kinds: kinds, Limit: 1},
			{Queue: "q", Stages: open}, {Queue: "q", Stages: open, Kinds: kinds}, {Stages: open, Kinds: kinds},
		} {
			assert.Equal(t, []string{"open"}, idsMatching(ctx, t, s, filter))
		}
		require.NoError(t, errOf(s.UpdateFollowUp(ctx, "open", finish)))
	})
	assert.Positive(t, documents)
	assert.Less(t, keys+documents, 60)
}

// examined returns how many index keys and documents the server reads for some calls.
func examined(t *testing.T, s *Store, calls func()) (keys, documents int) {
	t.Helper()
	db, ctx := s.runs.Database(), t.Context()
	profile := db.Collection("system.profile")
	require.NoError(t, errors.Join(profile.Drop(ctx), db.RunCommand(ctx, bson.M{"profile": 2}).Err()))
	calls()
	require.NoError(t, db.RunCommand(ctx, bson.M{"profile": 0}).Err())
	for op, err := range find[struct {
		Keys      int `bson:"keysExamined"`
		Documents int `bson:"docsExamined"`
	}](ctx, profile, bson.M{}, options.Find()) {
		require.NoError(t, err)
		keys, documents = keys+op.Keys, documents+op.Documents
	}
	return keys, documents
}

func TestAStoreOfFormatTwoOpensWhole(t *testing.T) {
	t.Parallel()
	current, url, ctx := newStore(t), newDatabase(t), t.Context()
	rows := rowsOf("job", 1)
	rows[0].Chain.Usage.Requests = 3
	fill(t, current)
	unset := func(keys ...string) bson.A { return bson.A{bson.M{"$unset": keys}} }
	require.NoError(t, errors.Join( // Leave only what format 2 had.
		current.AddRows(ctx, rows),
		errOf(current.sessions.UpdateMany(ctx, bson.M{}, unset("terms", "last_errand", "usage.estimated", "usage.usd"))),
		errOf(current.rows.UpdateMany(ctx, bson.M{}, unset("estimated", "usd"))),
		errOf(current.followUps.DeleteMany(ctx, bson.M{})), errOf(current.charges.DeleteMany(ctx, bson.M{})),
	))
	old, err := open(ctx, url, migrations[:2])
	require.NoError(t, err)
	restore(t, old, dump(t, current))
	require.NoError(t, old.Close())

	s := openAt(t, url)
	require.NoError(t, indexFollowUps(ctx, s), "it is safe to repeat")
	assert.Equal(t, survey(t, current), survey(t, s))
	tally, err := s.Tally(ctx, "job")
	require.NoError(t, err)
	assert.Equal(t, api.Tally{Rows: 1, Usage: api.Usage{Requests: 3}}, tally)
	require.NoError(t, writers["Append"](ctx, s))
	assert.Equal(t, []string{"new", "old", "newer"}, idsMatching(ctx, t, s, store.FollowUpFilter{Session: "s"}))
}
