package chaos

import (
	"context"
	"crypto/rand"
	"database/sql"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/client"

	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

// What a user is told.
var (
	fullStore   = regexp.MustCompile(`store \S+store\.db: .*free (some )?space`)
	fullEngine  = regexp.MustCompile(`temporal: .*disk is full`)
	lockedStore = regexp.MustCompile(`store \S+store\.db: .*another process has kept it locked`)
)

// The two take turns, so that they do not keep the longest test waiting for its own.
func TestFullDiskIsReportedAndLosesNothing(t *testing.T) {
	t.Parallel()
	t.Run("under the store", fillUnderTheStore)
	t.Run("under the data folder", fillUnderTheDataFolder)
}

func fillUnderTheStore(t *testing.T) {
	disk := testenv.SmallDisk(t, "size=64m")
	r := newRig(t, setup{agents: 4, workers: 1, storeDir: disk})
	r.awaitRequests(20)

	free := testenv.FillDisk(t, disk)
	r.awaitWorkerLog(fullStore)
	free()

	r.awaitRequests(20)
	r.assertUnharmed()
}

func fillUnderTheDataFolder(t *testing.T) {
	disk := testenv.SmallDisk(t, "size=64m")
	r := newRig(t, setup{agents: 4, dataDir: filepath.Join(disk, "data")})
	r.awaitRequests(20)

	r.diskFilled = true
	free := testenv.FillDisk(t, disk)
	r.useUpJournals()
	refused := testenv.Run(t, r.engine.Env, "run", strings.Repeat("a long prompt ", 5000))
	assert.NotZero(t, refused.Code)
	assert.Regexp(t, fullStore, refused.Stderr)
	free()

	r.awaitRequests(20)
	r.assertUnharmed()
}

func TestLockedStoreIsReportedAndLosesNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t, setup{agents: 4, workers: 1})
	r.awaitRequests(20)

	unlock := lock(t, r.config.Store)
	r.awaitWorkerLog(lockedStore)
	unlock()

	r.awaitRequests(20)
	r.assertUnharmed()
}

// useUpJournals writes to the engine's database and to the store until each refuses. SQLite reuses
// its journal, so either could otherwise work on for a while, and be spared once the other stalls.
func (r *rig) useUpJournals() {
	padding := strings.Repeat("x", 32<<10)
	require.True(r, until(r.Context(), 0, func() bool {
		ctx, cancel := context.WithTimeout(r.Context(), 2*time.Second) // The client retries until then.
		defer cancel()
		_, err := r.temporal.ExecuteWorkflow(ctx, client.StartWorkflowOptions{TaskQueue: "nobody"}, "Padding", padding)
		return err != nil && logged(r.engine.Process, fullEngine)
	}), "the engine never said that its disk is full")
	for err := error(nil); err == nil; {
		_, err = r.store.PutBlob(r.Context(), "padding", []byte(rand.Text()+padding))
	}
}

// awaitRequests waits until the agents have made so many more.
func (r *rig) awaitRequests(more int) { r.model.Await(r, len(r.model.Requests())+more) }

func (r *rig) awaitWorkerLog(message *regexp.Regexp) {
	found := until(r.Context(), followInterval, func() bool { return logged(r.workers[0], message) })
	require.True(r, found, "the worker's log never matched %s", message)
}

func logged(p *testenv.Process, message *regexp.Regexp) bool {
	_, log := p.Output()
	return message.MatchString(log)
}

// assertUnharmed also rules out UNKNOWN, as the checker finds no killed kernel to blame for one.
func (r *rig) assertUnharmed() {
	v := r.finish().check()
	r.Logf("\n%s", v)
	assert.Empty(r, v.violations)
}

// lock does what a person does who leaves a transaction open in a sqlite3 shell.
func lock(t *testing.T, path string) (unlock func()) {
	t.Helper()
	db, err := sql.Open("sqlite", "file:"+path+"?_txlock=immediate&_pragma=busy_timeout(120000)")
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, db.Close()) })
	tx, err := db.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	return func() { require.NoError(t, tx.Rollback()) }
}
