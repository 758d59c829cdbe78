package mongo

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

type hookKey struct{}

// hooked opens a store that calls a context's hook after each of that context's commands.
func hooked(t *testing.T, url string) *Store {
	t.Helper()
	monitor := &event.CommandMonitor{Succeeded: func(ctx context.Context, e *event.CommandSucceededEvent) {
		if hook, ok := ctx.Value(hookKey{}).(func(string)); ok {
			hook(e.CommandName)
		}
	}}
	return unqueued(openAt(t, url, options.Client().SetMonitor(monitor)))
}

// after returns a context in which then is called once n commands have been answered.
func after(ctx context.Context, n int, then func()) context.Context {
	return context.WithValue(ctx, hookKey{}, func(string) {
		if n--; n == 0 {
			then()
		}
	})
}

// long is too long for a root, and longer is too long for a record.
func long(text string) string   { return strings.Repeat(text, rootValueBytes/len(text)+1) }
func longer(text string) string { return strings.Repeat(text, recordValueBytes/len(text)+1) }

func said(text string) []store.Event {
	return []store.Event{{ID: "id", Body: store.UserMessage{Text: text}}, {ID: "usage", Body: store.RequestUsage{}}}
}

func snapshotOf(blob string) (store.Snapshot, [][]byte) {
	return store.Snapshot{Variables: store.Variables{Blobs: []string{store.BlobHash([]byte(blob))}}}, [][]byte{[]byte(blob)}
}

func setResult(text string) func(*store.Run) error {
	return func(run *store.Run) error {
		run.Chain.Tasks = []api.Task{{TemplateName: "t", Result: text}}
		return nil
	}
}

func errOf[T any](_ T, err error) error { return err }

var (
	fence = store.Fence{Session: "s", Run: "run", Head: 2}
	job   = store.RunKey{ID: "job"}
)

// fill keeps one of everything, each with parts, and leaves a tail that the next writer must file.
func fill(t *testing.T, s *Store) {
	t.Helper()
	ctx := t.Context()
	snapshot, blobs := snapshotOf("old")
	half := long("x")[:tailBytes*2/3]
	require.NoError(t, errors.Join(
		errOf(s.Claim(ctx, "s", "run", store.Profile{System: long("old")})),
		errOf(s.Append(ctx, store.Commit{Fence: store.Fence{Session: "s", Run: "run"}, Events: said(long("old"))})),
		s.FileFollowUps(ctx, "s", []store.FollowUp{hold("old", long("old"))}),
		s.Charge(ctx, "s", "child", api.Usage{Requests: 1}),
		errOf(s.Deliver(ctx, "s", []store.InboxMessage{{Key: "old", UserMessage: store.UserMessage{Text: long("old")}}})),
		errOf(s.BeginExecution(ctx, fence, store.Execution{ID: "x"})),
		errOf(s.RecordCall(ctx, "s", "x", store.Call{Seq: 1, Args: fmt.Appendf(nil, "%q", long("old"))})),
		s.SaveSnapshot(ctx, fence, snapshot, blobs),
		s.StartDraft(ctx, fence, store.Draft{ID: "d"}),
		s.ExtendDraft(ctx, "s", "d", []store.Chunk{{Text: half}}),
		s.ExtendDraft(ctx, "s", "d", []store.Chunk{{Text: half}}),
		errOf(s.UpdateRun(ctx, job, setResult(longer("old")))),
	))
}

// readers are calls that take several commands. Times and random ids are left out.
var readers = map[string]func(context.Context, *Store) (any, error){
	"Session": func(ctx context.Context, s *Store) (any, error) {
		session, err := s.Session(ctx, "s")
		session.ID, session.CreatedAt, session.UpdatedAt = "", time.Time{}, time.Time{}
		return session, err
	},
	"Events":    func(ctx context.Context, s *Store) (any, error) { return s.Events(ctx, "s", 0, math.MaxInt) },
	"Committed": func(ctx context.Context, s *Store) (any, error) { return s.Committed(ctx, "s", "op") },
	"Inbox":     func(ctx context.Context, s *Store) (any, error) { return s.Inbox(ctx, "s") },
	"Chunks":    func(ctx context.Context, s *Store) (any, error) { return s.Chunks(ctx, "s", "d", 0) },
	"Execution": func(ctx context.Context, s *Store) (any, error) { return s.Execution(ctx, "s", "x") },
	"FollowUps": func(ctx context.Context, s *Store) (any, error) { return s.FollowUps(ctx, store.FollowUpFilter{}) },
	"FollowUp":  func(ctx context.Context, s *Store) (any, error) { return s.FollowUp(ctx, "newer") },
	"Charged":   func(ctx context.Context, s *Store) (any, error) { return s.Charged(ctx, "s") },
	"Snapshot":  func(ctx context.Context, s *Store) (any, error) { return s.Snapshot(ctx, "s") },
	"Blob": func(ctx context.Context, s *Store) (any, error) {
		return s.Blob(ctx, "s", store.BlobHash([]byte("old")))
	},
	"Run": func(ctx context.Context, s *Store) (any, error) {
		run, err := s.Run(ctx, job)
		return run.Chain, err
	},
}

// digest stands for what a reader gets.
func digest(ctx context.Context, t *testing.T, s *Store, reader string) string {
	t.Helper()
	got, err := readers[reader](ctx, s)
	if errors.Is(err, store.ErrNotFound) {
		return "not found"
	}
	require.NoError(t, err, reader)
	data, err := json.Marshal(got)
	require.NoError(t, err)
	return store.BlobHash(data)[:8]
}

func survey(t *testing.T, s *Store) map[string]string {
	t.Helper()
	all := map[string]string{}
	for reader := range readers {
		all[reader] = digest(t.Context(), t, s, reader)
	}
	return all
}

var writers = map[string]func(context.Context, *Store) error{
	"Append": func(ctx context.Context, s *Store) error {
		events := append(said(long("new")), store.Event{ID: "d", Body: store.RequestUsage{}}) // It closes the draft.
		return errOf(s.Append(ctx, store.Commit{
			Fence: fence, Op: "op", Events: events, State: &api.State{Reason: long("new")}, ReadThrough: 1, CloseExecution: "x",
			FollowUps: []store.FollowUp{hold("new", long("new")), hold("old", ""), hold("newer", "")},
		}))
	},
	"Claim": func(ctx context.Context, s *Store) error {
		return errOf(s.Claim(ctx, "s", "next", store.Profile{System: long("new")}))
	},
	"Deliver": func(ctx context.Context, s *Store) error {
		return errOf(s.Deliver(ctx, "s", []store.InboxMessage{{Key: "a", UserMessage: store.UserMessage{Text: long("new")}}, {Key: "b"}}))
	},
	"SaveSnapshot": func(ctx context.Context, s *Store) error {
		snapshot, blobs := snapshotOf("new")
		return s.SaveSnapshot(ctx, fence, snapshot, blobs)
	},
	"DeleteSession": func(ctx context.Context, s *Store) error { return s.DeleteSession(ctx, "s") },
	"UpdateRun": func(ctx context.Context, s *Store) error {
		return errOf(s.UpdateRun(ctx, job, setResult(longer("new"))))
	},
}

// dump returns the documents of each of the store's collections.
func dump(t *testing.T, s *Store) [][]bson.Raw {
	t.Helper()
	saved := make([][]bson.Raw, len(s.collections()))
	for i, collection := range s.collections() {
		for raw, err := range find[bson.Raw](t.Context(), collection, bson.M{}, options.Find()) {
			require.NoError(t, err)
			saved[i] = append(saved[i], raw)
		}
	}
	return saved
}

func restore(t *testing.T, s *Store, saved [][]bson.Raw) {
	t.Helper()
	empty(t, s)
	for i, collection := range s.collections() {
		if len(saved[i]) > 0 {
			require.NoError(t, errOf(hasty(collection).InsertMany(t.Context(), saved[i])))
		}
	}
}

// rewinder returns a function that puts every document back as it is now.
func rewinder(t *testing.T, s *Store) func() {
	t.Helper()
	saved := dump(t, s)
	return func() { restore(t, s, saved) }
}

// A writer whose context has ended sends nothing more, which to the server is the same as kill -9.
func TestAWriterKilledAfterAnyCommandHasDoneAllOrNothing(t *testing.T) {
	t.Parallel()
	for name, write := range writers {
		t.Run(name, func(t *testing.T) {
			s := hooked(t, emptyStore(t))
			fill(t, s)
			rewind, before := rewinder(t, s), survey(t, s)
			var commands []string
			require.NoError(t, write(context.WithValue(t.Context(), hookKey{}, func(command string) { commands = append(commands, command) }), s))
			done := survey(t, s)
			require.NotEqual(t, before, done)
			require.Greater(t, len(commands), 2, "it takes several commands")

			for i, command := range commands {
				if command == "find" { // The server is as it was after the command before.
					continue
				}
				n := i + 1
				rewind()
				ctx, kill := context.WithCancel(t.Context())
				_ = write(after(ctx, n, kill), s)
				require.Error(t, ctx.Err(), "it is killed")
				kill()
				require.Contains(t, []map[string]string{before, done}, survey(t, s), "killed after %d", n)

				if err := write(t.Context(), s); name != "DeleteSession" || !errors.Is(err, store.ErrNotFound) {
					require.NoError(t, err)
				}
				require.Equal(t, done, survey(t, s), "retried after %d", n)
			}
		})
	}
}

func TestAReaderOvertakenAfterAnyCommandSeesTheOldOrTheNew(t *testing.T) {
	t.Parallel()
	s := hooked(t, emptyStore(t))
	fill(t, s)
	require.NoError(t, errOf(s.Claim(t.Context(), "s", "run", store.Profile{})), "this files the tail")
	rewind, before := rewinder(t, s), survey(t, s)
	for _, race := range [][2]string{
		{"Session", "Claim"}, {"Inbox", "Append"}, {"Chunks", "Append"}, {"Execution", "Append"},
		{"Events", "DeleteSession"}, {"Snapshot", "SaveSnapshot"}, {"Run", "UpdateRun"},
		{"FollowUps", "Append"}, {"FollowUps", "DeleteSession"}, {"Charged", "DeleteSession"},
	} {
		reader, write := race[0], writers[race[1]]
		for n, overtaken := 1, true; overtaken; n++ {
			rewind()
			overtaken = false
			got := digest(after(t.Context(), n, func() { overtaken = assert.NoError(t, write(t.Context(), s)) }), t, s, reader)
			assert.Contains(t, []string{before[reader], digest(t.Context(), t, s, reader)}, got, "%v after %d", race, n)
		}
	}
}

func TestALateSweepSparesABlobThatTheNextSnapshotNeeds(t *testing.T) {
	t.Parallel()
	s := hooked(t, emptyStore(t))
	fill(t, s)
	rewind := rewinder(t, s)
	old, blobs := snapshotOf("old")
	for n, overtaken := 1, true; overtaken; n++ {
		rewind()
		overtaken = false
		ctx := after(t.Context(), n, func() { overtaken = assert.NoError(t, s.SaveSnapshot(t.Context(), fence, old, blobs)) })
		require.NoError(t, writers["SaveSnapshot"](ctx, s))

		standing, err := s.Snapshot(t.Context(), "s")
		require.NoError(t, err)
		assert.NoError(t, errOf(s.Blob(t.Context(), "s", standing.Variables.Blobs[0])), "overtaken after %d", n)
	}
}

func TestWhatIsReplacedOrDeletedLeavesNoParts(t *testing.T) {
	t.Parallel()
	s, ctx := hooked(t, emptyStore(t)), t.Context()
	fill(t, s)
	for _, name := range []string{"SaveSnapshot", "Append", "Claim"} {
		require.NoError(t, writers[name](ctx, s))
	}
	killed, kill := context.WithCancel(ctx)
	require.Error(t, writers["UpdateRun"](after(killed, 3, kill), s), "it dies with its parts written")
	require.NoError(t, errOf(s.UpdateRun(ctx, job, setResult("short"))))
	assert.Equal(t, 5, count(t, s.parts), "two commits, the profile, the state and the snapshot")
	assert.Equal(t, 1, count(t, s.blobs))

	require.NoError(t, errors.Join(
		s.PutTemplate(ctx, api.Template{Name: "t", Description: longer("t")}), s.DeleteTemplate(ctx, "t"),
		s.PutChain(ctx, api.Chain{Name: "c", Description: longer("c")}), s.DeleteChain(ctx, "c"),
		s.AddRows(ctx, []store.Run{{RunKey: store.RunKey{ID: "job", Row: 1}, Vars: api.Vars{"text": longer("row")}}}),
		writers["UpdateRun"](ctx, s), s.DeleteRun(ctx, "job"), s.DeleteSession(ctx, "s"),
	))
	for _, collection := range s.collections() {
		assert.Zero(t, count(t, collection), collection.Name())
	}
}

func TestALongTranscriptComesInPagesAndCostsAnAppendNothing(t *testing.T) {
	t.Parallel()
	s := hooked(t, emptyStore(t))
	require.NoError(t, errOf(s.Claim(t.Context(), "s", "run", store.Profile{})))
	var all []store.Event
	for step := range 60 {
		commands := 0
		ctx := context.WithValue(t.Context(), hookKey{}, func(string) { commands++ })
		at := store.Fence{Session: "s", Run: "run", Head: int64(len(all))}
		events, err := s.Append(ctx, store.Commit{Fence: at, Op: fmt.Sprint(step), Events: said(long("x")[:2000])[:step%3]})
		require.NoError(t, err)
		all = append(all, events...)

		assert.LessOrEqual(t, commands, 4)
		root, err := s.sessions.FindOne(t.Context(), bson.M{}).Raw()
		require.NoError(t, err)
		assert.Less(t, len(root), tailBytes+4000)
	}
	require.Greater(t, count(t, s.entries), 40)
	for start := range all {
		page, err := s.Events(t.Context(), "s", int64(start), 5)
		require.NoError(t, err)
		assert.Equal(t, all[start:min(start+5, len(all))], page)
	}
	again, err := s.Append(t.Context(), store.Commit{Fence: fence, Op: "1", Events: said("again")})
	require.NoError(t, err)
	assert.Equal(t, all[:1], again, "a filed operation commits once")
}

func TestAValueThatHasLostAPartIsDamaged(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	fill(t, s)
	require.NoError(t, errOf(s.parts.DeleteMany(t.Context(), bson.M{})))
	assert.ErrorIs(t, errOf(s.Snapshot(t.Context(), "s")), store.ErrDamaged)
	assert.ErrorIs(t, errOf(s.Run(t.Context(), job)), store.ErrDamaged)
	assert.NoError(t, errors.Join(s.DeleteRun(t.Context(), "job"), s.DeleteSession(t.Context(), "s")))
}
