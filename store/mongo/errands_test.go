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

func hold(id, text string) store.Errand {
	return store.Errand{ID: id, Kind: store.ErrandSpeech, Stage: store.StageFiled, Queue: "q", Text: text}
}

func finish(e *store.Errand) error {
	e.Stage = store.StageDone
	return nil
}

func idsMatching(ctx context.Context, t *testing.T, s *Store, filter store.ErrandFilter) []string {
	t.Helper()
	errands, err := s.Errands(ctx, filter)
	require.NoError(t, err)
	return idsOf(errands)
}

// leaveFiling files errands in session "s", as a writer does who is killed once it has committed.
func leaveFiling(t *testing.T, s *Store, errands ...store.Errand) {
	t.Helper()
	ctx, kill := context.WithCancel(t.Context())
	defer kill()
	require.NoError(t, errOf(s.Claim(ctx, "s", "run", store.Profile{})))
	require.NoError(t, s.FileErrands(context.WithValue(ctx, hookKey{}, func(command string) {
		if command == "update" {
			kill()
		}
	}), "s", errands))
	require.Zero(t, count(t, s.errands))
}

func TestErrandsThatAKilledWriterLeftInTheRootAreLikeAnyOther(t *testing.T) {
	t.Parallel()
	s := hooked(t, emptyStore(t))
	leaveFiling(t, s, hold("a", long("a")), hold("b", ""))

	looking := context.WithValue(t.Context(), hookKey{}, func(command string) { assert.Equal(t, "find", command) })
	for want, filter := range map[string][]store.ErrandFilter{
		"ab": {{}, {Session: "s"}, {Queue: "q", Stages: []store.Stage{store.StageFiled}, Kinds: []store.ErrandKind{store.ErrandSpeech}}},
		"a":  {{Limit: 1}},
		"": {
			{Session: "t"}, {Queue: "r"}, {Webhook: "w"}, {Stages: []store.Stage{store.StageDone}}, {Kinds: []store.ErrandKind{store.ErrandCall}},
		},
	} {
		for _, f := range filter {
			assert.Equal(t, want, strings.Join(idsMatching(looking, t, s, f), ""), "%+v", f)
		}
	}
	b, err := s.Errand(looking, "b")
	require.NoError(t, err)
	assert.Equal(t, store.Errand{ID: "b", Session: "s", Seq: 2, Kind: store.ErrandSpeech, Stage: store.StageFiled, Queue: "q"}, b)

	ctx := t.Context()
	require.NoError(t, errors.Join(errOf(s.Claim(ctx, "t", "run", store.Profile{})), s.FileErrands(ctx, "t", []store.Errand{hold("b", "")})))
	assert.Empty(t, idsMatching(ctx, t, s, store.ErrandFilter{Session: "t"}))

	require.NoError(t, errOf(s.UpdateErrand(ctx, "a", finish)))
	assert.Equal(t, []string{"b"}, idsMatching(ctx, t, s, store.ErrandFilter{Stages: []store.Stage{store.StageFiled}}))
	assert.Zero(t, count(t, s.parts))
}

func TestAReaderOvertakenWhileErrandsSettleSeesEachOnce(t *testing.T) {
	t.Parallel()
	s := hooked(t, emptyStore(t))
	leaveFiling(t, s, hold("a", long("a")), hold("b", ""))
	rewind := rewinder(t, s)
	for _, look := range []func(context.Context){
		func(ctx context.Context) {
			assert.Equal(t, []string{"a", "b"}, idsMatching(ctx, t, s, store.ErrandFilter{}))
		},
		func(ctx context.Context) { assert.NoError(t, errOf(s.Errand(ctx, "b"))) },
	} {
		for n, overtaken := 1, true; overtaken; n++ {
			rewind()
			overtaken = false
			look(after(t.Context(), n, func() { overtaken = assert.NoError(t, errOf(s.UpdateErrand(t.Context(), "a", finish))) }))
		}
	}
}

func TestWhatOutlivesItsSessionIsNotSeenAndHoldsNoID(t *testing.T) {
	t.Parallel()
	s, ctx := newStore(t), t.Context()
	old := home{Session: "s", Space: "old"}
	for _, id := range []string{"a", "b"} {
		orphan, err := errandDocument(old, hold(id, "old"))
		require.NoError(t, err)
		require.NoError(t, errOf(s.errands.InsertOne(ctx, orphan)))
	}
	require.NoError(t, errors.Join(
		errOf(s.charges.InsertOne(ctx, charge{Home: old, Total: usage{Requests: 1}})),
		errOf(s.Claim(ctx, "s", "run", store.Profile{})),
		s.FileErrands(ctx, "s", []store.Errand{hold("c", "")}),
	))
	charged, err := s.Charged(ctx, "s")
	require.NoError(t, err)
	assert.Empty(t, charged)
	assert.Equal(t, []string{"c"}, idsMatching(ctx, t, s, store.ErrandFilter{Session: "s", Limit: 1}))
	assert.ErrorIs(t, errOf(s.UpdateErrand(ctx, "a", finish)), store.ErrNotFound)

	require.NoError(t, s.FileErrands(ctx, "s", []store.Errand{hold("a", "new")}))
	assert.Equal(t, []string{"c", "a"}, idsMatching(ctx, t, s, store.ErrandFilter{}))
}

func TestALargeErrandPastTheLimitIsRefusedBeforeItsCommit(t *testing.T) {
	t.Parallel()
	s, ctx := newStore(t), t.Context()
	require.NoError(t, errOf(s.Claim(ctx, "s", "run", store.Profile{})))
	assert.ErrorContains(t, s.FileErrands(ctx, "s", []store.Errand{hold("a", strings.Repeat("x", documentBytes))}), "over 15 MiB: shorten")
	assert.NoError(t, s.FileErrands(ctx, "s", []store.Errand{hold("a", "")}))
}

func TestLookingForOpenErrandsPassesOverNoneThatAreDone(t *testing.T) {
	t.Parallel()
	s, ctx := newStore(t), t.Context()
	var errands []store.Errand
	for i := range 200 {
		errands = append(errands, store.Errand{ID: fmt.Sprint(i), Kind: store.ErrandSpeech, Stage: store.StageDone, Queue: "q"})
	}
	require.NoError(t, errors.Join(errOf(s.Claim(ctx, "s", "run", store.Profile{})), s.FileErrands(ctx, "s", append(errands, hold("open", "")))))
	var roots []root
	for i := range 200 {
		roots = append(roots, *blankRoot(fmt.Sprint(i)))
	}
	require.NoError(t, errOf(s.sessions.InsertMany(ctx, roots)))

	open, kinds := []store.Stage{store.StageFiled, store.StageStarted}, []store.ErrandKind{store.ErrandSpeech, store.ErrandCall}
	keys, documents := examined(t, s, func() {
		for _, filter := range []store.ErrandFilter{
			{Session: "s", Stages: open, Limit: 1}, {Session: "s", Stages: open, Kinds: kinds, Limit: 1},
			{Queue: "q", Stages: open}, {Queue: "q", Stages: open, Kinds: kinds}, {Stages: open, Kinds: kinds},
		} {
			assert.Equal(t, []string{"open"}, idsMatching(ctx, t, s, filter))
		}
		require.NoError(t, errOf(s.UpdateErrand(ctx, "open", finish)))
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
		errOf(current.errands.DeleteMany(ctx, bson.M{})), errOf(current.charges.DeleteMany(ctx, bson.M{})),
	))
	old, err := open(ctx, url, migrations[:2])
	require.NoError(t, err)
	restore(t, old, dump(t, current))
	require.NoError(t, old.Close())

	s := openAt(t, url)
	require.NoError(t, indexErrands(ctx, s), "it is safe to repeat")
	assert.Equal(t, survey(t, current), survey(t, s))
	tally, err := s.Tally(ctx, "job")
	require.NoError(t, err)
	assert.Equal(t, api.Tally{Rows: 1, Usage: api.Usage{Requests: 3}}, tally)
	require.NoError(t, writers["Append"](ctx, s))
	assert.Equal(t, []string{"new", "old", "newer"}, idsMatching(ctx, t, s, store.ErrandFilter{Session: "s"}))
}
