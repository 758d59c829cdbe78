package app_test

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/app"
	"github.com/dormouse/dormouse/internal/app/apptest"
	"github.com/dormouse/dormouse/internal/app/backend"
	"github.com/dormouse/dormouse/internal/data/retention"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

// withEndedWork returns an app whose store has the session alice and the ReAct run r1. No engine has run.
func withEndedWork(t *testing.T) *app.App {
	t.Helper()
	a, _ := apptest.New(t)
	c, err := a.Open(t.Context())
	require.NoError(t, err)
	defer c.Close()
	_, err = c.Store.Claim(t.Context(), "alice", "run", store.Profile{})
	require.NoError(t, err)
	_, err = c.Store.Append(t.Context(), store.Commit{Fence: store.Fence{Session: "alice", Run: "run"}, State: &api.State{Status: api.StatusCompleted}})
	require.NoError(t, err)
	_, err = c.Store.UpdateTrajectory(t.Context(), "r1", func(run *store.Trajectory) error {
		run.Status = api.StatusCompleted
		return nil
	})
	require.NoError(t, err)
	return a
}

func TestRemoveTakesASessionOrElseAReActRunWithoutAnEngine(t *testing.T) {
	a := withEndedWork(t)
	for name, want := range map[string]bool{"alice": true, "r1": false} {
		wasSession, err := a.Remove(t.Context(), name)
		require.NoError(t, err)
		assert.Equal(t, want, wasSession)
		_, err = a.Remove(t.Context(), name)
		assert.ErrorIs(t, err, store.ErrNotFound)
	}
	assert.False(t, a.HasHistories())
}

func TestARestoreHasWhatWasPrunedAfterTheBackup(t *testing.T) {
	a, archive := withEndedWork(t), filepath.Join(t.TempDir(), "backup.tar.gz")
	_, err := a.Backup(t.Context(), archive)
	require.NoError(t, err)
	report, err := a.Prune(t.Context(), retention.Policy{OlderThan: time.Hour, Now: time.Now().Add(2 * time.Hour)})
	require.NoError(t, err)
	assert.Equal(t, []string{"alice"}, report.Sessions)
	assert.ErrorIs(t, a.CheckSession(t.Context(), "alice"), store.ErrNotFound)

	_, err = a.Restore(t.Context(), archive)
	assert.ErrorIs(t, err, starter.ErrInvalid, "the folder is not empty")
	elsewhere, _ := apptest.New(t)
	_, err = elsewhere.Restore(t.Context(), archive)
	require.NoError(t, err)
	assert.NoError(t, elsewhere.CheckSession(t.Context(), "alice"))
}

func TestMigrateRefusesBeforeItConnects(t *testing.T) {
	for target, want := range map[backend.Location]string{"other.db": "--to mongodb://", "mongodb://db.invalid/x": "there is no store at"} {
		a, _ := apptest.New(t)
		_, err := a.Migrate(t.Context(), target)
		assert.ErrorIs(t, err, starter.ErrInvalid)
		assert.ErrorContains(t, err, want)
	}
}

func TestASchemaIsGivenInPlaceOrInAFile(t *testing.T) {
	t.Chdir(t.TempDir())
	apptest.Save(t, "s.yaml", "type: integer\n")
	apptest.Save(t, "empty.yaml", "")
	for _, text := range []string{` {"type": "integer"}`, "s.yaml"} {
		schema, err := app.ReadSchema(text, "")
		require.NoError(t, err)
		assert.JSONEq(t, `{"type": "integer"}`, string(schema))
	}
	for text, want := range map[string]string{"integer": "or give the schema itself", "empty.yaml": "it is empty", `{"type": "whole"}`: "type"} {
		_, err := app.ReadSchema(text, "")
		assert.ErrorContains(t, err, want)
	}
}
