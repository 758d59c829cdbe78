package chaos

import (
	"database/sql"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testenv"
)

func TestFullDiskUnderTheStoreIsReportedAndLosesNothing(t *testing.T) {
	t.Parallel()
	disk := mountDisk(t)
	r := newRig(t, setup{agents: 4, workers: 1, storeDir: disk})
	r.awaitRequests(20)

	free := fill(t, disk)
	r.awaitLog(r.workers[0], `store \S+store\.db: .*free (some )?space`)
	free()

	r.awaitRequests(20)
	r.assertUnharmed()
}

func TestFullDataFolderIsReportedAndLosesNothing(t *testing.T) {
	t.Parallel()
	disk := mountDisk(t)
	r := newRig(t, setup{agents: 4, dataDir: filepath.Join(disk, "data")})
	r.awaitRequests(20)

	r.diskFilled = true
	free := fill(t, disk)
	r.awaitLog(r.engine.Process, `disk is full`)
	refused := testenv.Run(t, r.engine.Env, "run", strings.Repeat("a long prompt ", 5000))
	assert.NotZero(t, refused.Code)
	assert.Regexp(t, `(?i)space`, refused.Stderr)
	t.Log(refused)
	free()

	r.awaitRequests(20)
	t.Log(r.finish())
}

func TestLockedStoreIsReportedAndLosesNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t, setup{agents: 4, workers: 1})
	r.awaitRequests(20)

	unlock := lock(t, r.config.Store)
	r.awaitLog(r.workers[0], `store \S+store\.db: .*another process has kept it locked`)
	unlock()

	r.awaitRequests(20)
	r.assertUnharmed()
}

// awaitRequests waits until the agents have made so many more.
func (r *rig) awaitRequests(more int) { r.model.Await(r, len(r.model.Requests())+more) }

func (r *rig) awaitLog(p *testenv.Process, pattern string) {
	message := regexp.MustCompile(pattern)
	require.True(r, until(r.Context(), followInterval, func() bool {
		_, log := p.Output()
		return message.MatchString(log)
	}), "the log never matched %s", pattern)
}

// assertUnharmed also rules out UNKNOWN, as the checker finds no killed kernel to blame for one.
func (r *rig) assertUnharmed() {
	v := r.finish()
	r.Logf("\n%s", v)
	assert.Empty(r, v.violations)
}

// mountDisk returns the root of a small file system, which lasts as long as the test.
func mountDisk(t *testing.T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "dm") //nolint:usetesting // The path of a Unix socket must be short.
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.Remove(dir)) })
	if out, err := exec.Command("mount", "-t", "tmpfs", "-o", "size=64m,mode=700", "tmpfs", dir).CombinedOutput(); err != nil {
		testenv.Missing(t, "cannot mount a tmpfs, which takes root on Linux: "+string(out))
	}
	t.Cleanup(func() {
		out, err := exec.Command("umount", "--lazy", dir).CombinedOutput()
		assert.NoError(t, err, "%s", out)
	})
	return dir
}

// fill takes all the space that the disk has left.
func fill(t *testing.T, disk string) (free func()) {
	t.Helper()
	file, err := os.Create(filepath.Join(disk, "ballast"))
	require.NoError(t, err)
	defer file.Close()
	for block := make([]byte, 1<<20); err == nil; {
		_, err = file.Write(block)
	}
	require.ErrorIs(t, err, syscall.ENOSPC)
	return func() { require.NoError(t, os.Remove(file.Name())) }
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
