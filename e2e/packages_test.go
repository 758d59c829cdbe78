package e2e_test

import (
	"context"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/indextest"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store/sqlite"
)

func TestRunningEngineTakesAPackageWhichChildrenAndForksKeep(t *testing.T) {
	t.Parallel()
	index := indextest.New(t, indextest.Package{Name: "jam", Version: "1.0"})
	model := modeltest.New(t, takesDictation)
	u := user{t, testenv.NewEnv(t).With(index.Env()...).With("OPENAI_BASE_URL="+model.URL, "DORMOUSE_MODEL=openai/m"), "s"}
	u.expect(0, "run", "-s", "asleep", "--detach", dictate("await runtime.wait()"))

	assert.Contains(t, u.expect(2, "run", "-s", u.session, "--package", "jelly", "hi").Stderr, "jelly was not found")
	first := u.expect(0, "run", "-s", u.session, "--package", "jam", "--step-timeout", "1h", dictate("import jam"))
	assert.Contains(t, first.Stderr, "packages · jam==1.0")

	index.Add(indextest.Package{Name: "jam", Version: "2.0"})
	const child = `h = await runtime.spawn("Run these:\nimport jam; await runtime.finish(jam.__version__)\n# end"); await runtime.wait()`
	u.expect(0, "run", "-s", u.session, dictate(child))
	assert.Contains(t, u.expect(0, "show", u.session).Stdout, `Its output: "1.0"`)

	fork := u.fork("-fork")
	assert.Equal(t, "1.0\n", fork.expect(0, "run", "-s", fork.session, dictate("await local.send(jam.__version__)")).Stdout)
	assert.Equal(t, []any{"jam==1.0"}, parse[object](t, fork.expect(0, "show", fork.session, "--json").Stdout)["packages"])

	u.session = "scheduled"
	u.expect(0, "schedule", "add", u.session, "--id", u.session, "--every", "1d", "--package", "jam", dictate("import jam; await local.send(jam.__version__)"))
	u.fire(engineClient(t, u.env.Address()))
	assert.Equal(t, []any{"2.0"}, u.show().values("speech", "text"))
}

func TestPackageOfATurnOutlastsACancelAndAKill(t *testing.T) {
	t.Parallel()
	index := indextest.New(t, indextest.Package{Name: "jam", Version: "1.0"})
	model := modeltest.New(t, takesDictation)
	e := testenv.Serve(t, testenv.Options{Env: append(index.Env(), "OPENAI_BASE_URL="+model.URL, "DORMOUSE_MODEL=openai/m")})
	u := user{t, e.Env, "s"}
	stalled, release := context.WithCancel(t.Context())
	// stallIn starts a turn, and returns once that waits for the index.
	stallIn := func(args ...string) {
		asked, ask := context.WithCancel(t.Context())
		defer ask()
		index.OnDownload(func(string) {
			ask()
			<-stalled.Done()
		})
		u.expect(0, append([]string{"run", "-s", u.session, "--detach"}, args...)...)
		until(t, "the download begins", func() bool { return asked.Err() != nil })
	}

	stallIn("--package", "jam", dictate("await local.send(__import__('jam').__version__)"))
	assert.Equal(t, "resolving jam", progressSeen(t, e, u.session, starter.Options{Progress: true}))
	assert.Empty(t, progressSeen(t, e, u.session, starter.Options{}), "a follower that has not asked may take it for an event")
	u.expect(0, "cancel", u.session)
	until(t, "the turn has ended", func() bool { return u.show().Status == "cancelled" })

	stallIn("go on")
	e.Kill()
	release()
	require.NoError(t, e.Restart())
	until(t, "the turn has ended", func() bool { return u.show().Status != "running" })
	assert.Equal(t, []any{"1.0"}, u.show().values("speech", "text"))
}

// progressSeen returns what a Go program is told of the install that is under way.
func progressSeen(t *testing.T, e *testenv.Engine, session string, options starter.Options) (progress string) {
	db, err := sqlite.Open(t.Context(), filepath.Join(e.DataDir, "store.db"))
	require.NoError(t, err)
	defer func() { assert.NoError(t, db.Close()) }()
	ctx, caughtUp := context.WithCancel(t.Context())
	defer caughtUp()
	err = starter.New(nil, db, options).Watch(ctx, session, 0, func(update starter.Update) {
		progress += update.Progress
		if update.State != nil {
			caughtUp()
		}
	})
	require.ErrorIs(t, err, context.Canceled)
	return progress
}
