package app_test

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/app"
	"github.com/dormouse/dormouse/internal/app/apptest"
	"github.com/dormouse/dormouse/internal/app/backend"
	"github.com/dormouse/dormouse/internal/engine/daemon"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

// withConfig is [apptest.New] with a config file and a command line of words.
func withConfig(t *testing.T, file, args string) (*app.App, *[]string) {
	t.Helper()
	path := apptest.Save(t, filepath.Join(t.TempDir(), "config.yaml"), file)
	return apptest.New(t, append([]string{"--config", path}, strings.Fields(args)...)...)
}

// refused checks that an error is the user's bad input, and what it says.
func refused(t *testing.T, err error, want string) {
	t.Helper()
	require.ErrorIs(t, err, starter.ErrInvalid)
	assert.Regexp(t, want, err.Error())
}

func TestLookingCreatesNothingAndOpeningCreatesTheStore(t *testing.T) {
	a, _ := apptest.New(t)
	c, err := a.Reach(t.Context(), "nobody", func(store.Session) bool { return true })
	require.NoError(t, err)
	assert.Nil(t, c.Temporal)
	scratch := c.Location.File()
	c.Close()
	assert.NoFileExists(t, scratch)
	assert.NoDirExists(t, a.Settings.DataDir)

	c, err = a.Open(t.Context())
	require.NoError(t, err)
	c.Close()
	assert.FileExists(t, a.Settings.Store.File())
}

func TestStoreThatHasMovedOpensOnlyIfAFlagNamesIt(t *testing.T) {
	moved := filepath.Join(t.TempDir(), "store.db")
	require.NoError(t, backend.Location(moved).MarkMoved("mongodb://db/agents"))

	a, _ := withConfig(t, "store: "+moved, "")
	_, err := a.Look(t.Context())
	refused(t, err, "was migrated to mongodb://db/agents")

	a, notes := apptest.New(t, "--store", moved)
	require.NoError(t, a.CheckNotMoved(a.Settings.Store))
	assert.Regexp(t, "^warning: .* was migrated", strings.Join(*notes, "\n"))
}

func TestCommandTakesTheRunningEnginesSettingsUnlessItAsksForOthers(t *testing.T) {
	engine, _ := apptest.New(t, "--namespace", "agents", "--store", "own.db", "--model", "ollama/qwen3")
	claim, err := engine.Folder().Claim(app.EngineState(engine, app.Embedded{Address: "127.0.0.1:1"}, true))
	require.NoError(t, err)
	defer func() { assert.NoError(t, claim.Release()) }()
	require.NoError(t, claim.Publish(daemon.Ready))

	a, _ := apptest.New(t, "--data-dir", engine.Settings.DataDir)
	c, err := a.FindEngine(t.Context())
	require.NoError(t, err)
	defer c.Close()
	assert.Equal(t, []any{"127.0.0.1:1", "agents", engine.Settings.Store, "ollama/qwen3"}, []any{c.Address, c.Namespace, c.Location, c.Engine.Model})

	a, _ = apptest.New(t, "--data-dir", engine.Settings.DataDir, "--namespace", "other")
	_, err = a.FindEngine(t.Context())
	refused(t, err, "^--namespace asks for other, but the running engine has --namespace agents")
}

func TestRunningWorkersOtherSettingsAreRefusedOrWarnedOf(t *testing.T) {
	const started = "agents: {a: {system: one}}\nmax_kernels: 3"
	engine, _ := withConfig(t, started, "")
	running := app.EngineState(engine, app.Embedded{}, true)
	for name, tt := range map[string]struct{ file, refusal, warning string }{
		"the same":          {file: started},
		"a worker's limit":  {file: "max_kernels: 4", refusal: "asks for 4, but the running engine has --max-kernels 3"},
		"a changed profile": {file: "agents: {a: {system: two}}", warning: "was started with another agents.a"},
		"a dropped profile": {file: "json: true", warning: "has agents.a, which"},
	} {
		t.Run(name, func(t *testing.T) {
			a, notes := withConfig(t, tt.file, "")
			err := app.CheckEngineWorker(a, running)
			if tt.refusal != "" {
				refused(t, err, tt.refusal)
				return
			}
			require.NoError(t, err)
			// What this system's sandbox lacks is warned of too.
			warnings := strings.Join(slices.DeleteFunc(*notes, func(note string) bool { return !strings.Contains(note, "running engine") }), "\n")
			assert.Contains(t, warnings, tt.warning)
			assert.Equal(t, tt.warning == "", warnings == "")
		})
	}
}

func TestEditThatNeedsARestartIsWarnedOfUnlessWorkWouldGoAstray(t *testing.T) {
	for edit, refusal := range map[string]string{
		"port: 1234":      "",
		"sandbox: off":    "asks for off, but the running engine has --sandbox on",
		"store: other.db": "but the running engine has --store",
	} {
		t.Run(edit, func(t *testing.T) {
			engine, _ := withConfig(t, "max_kernels: 3", "")
			apptest.Save(t, engine.Settings.Config, edit)
			var err error
			engine.Settings, err = engine.Settings.Reread(false)
			require.NoError(t, err)

			a, notes := apptest.New(t, "--config", engine.Settings.Config, "--data-dir", engine.Settings.DataDir)
			err = app.CheckEngineWorker(a, app.EngineState(engine, app.Embedded{}, true))
			if refusal != "" {
				refused(t, err, refusal)
				return
			}
			require.NoError(t, err)
			assert.Contains(t, strings.Join(*notes, "\n"), "the change to max-kernels and port in "+a.Settings.Config+" needs a restart")
		})
	}
}

func TestWorkersFlagIsRefusedForAnOutsideWorker(t *testing.T) {
	a, _ := apptest.New(t, "--address", "127.0.0.1:1", "--max-kernels", "2")
	_, err := a.Connect(t.Context())
	refused(t, err, "^--max-kernels belongs to the worker")
}

func TestPeersAgreeIfEachHasTheKeyThatTheOtherEncryptsWith(t *testing.T) {
	assert.Empty(t, app.CompareKeys(nil, nil))
	assert.Empty(t, app.CompareKeys([]string{"new", "old"}, []string{"old", "new"}))
	assert.Contains(t, app.CompareKeys(nil, []string{"k"}), "encrypts with payload key k")
	assert.Contains(t, app.CompareKeys([]string{"new", "old"}, []string{"old"}), "lacks payload key new")
}
