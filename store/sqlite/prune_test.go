package sqlite

import (
	"context"
	"database/sql/driver"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"modernc.org/sqlite"

	"github.com/dormouse/dormouse/store"
)

// prunerVariable makes the test binary a pruner of the store that it names.
const prunerVariable = "DORMOUSE_TEST_SQLITE_PRUNER"

// pruneAndDie applies a cut, given as JSON, and kills its own process at the write that a trigger's heading names.
func pruneAndDie(path, cutJSON, moment string) error {
	sqlite.MustRegisterScalarFunction("die", 0, func(*sqlite.FunctionContext, []driver.Value) (driver.Value, error) {
		self, _ := os.FindProcess(os.Getpid()) // It is there.
		return nil, self.Kill()
	})
	var cut store.Cut
	if err := json.Unmarshal([]byte(cutJSON), &cut); err != nil {
		return err
	}
	ctx := context.Background()
	s, err := Open(ctx, path)
	if err != nil {
		return err
	}
	err = s.write(ctx, survivesCrash, func(c *conn) error { return c.script("CREATE TEMP TRIGGER die " + moment + " BEGIN SELECT die(); END") })
	if err != nil {
		return err
	}
	return s.PruneEvents(ctx, cut)
}

func TestAKilledPruneShowsAllOrNoneOfItsEventsAndIsFinishedLater(t *testing.T) {
	t.Parallel()
	const through, head, blobs = eventsAtOnce + 10, eventsAtOnce + 20, blobsAtOnce + 5
	for name, test := range map[string]struct {
		moment string
		pruned int64
	}{
		"between blobs":           {"AFTER DELETE ON blobs WHEN (SELECT count(*) FROM blobs) = 3", 0},
		"as it hides the events":  {"AFTER UPDATE OF pruned ON sessions", 0},
		"between pages of events": {fmt.Sprint("AFTER DELETE ON events WHEN old.seq = ", through), through},
		"before their operations": {"AFTER DELETE ON operations", through},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, path := t.Context(), newStorePath(t)
			s := mustOpen(t, path)
			row, err := s.Claim(ctx, "alice", "run", store.Profile{})
			require.NoError(t, err)
			commit := store.Commit{Fence: store.Fence{Session: "alice", Run: "run"}, Op: "op"}
			for n := range head {
				commit.Events = append(commit.Events, store.Event{ID: fmt.Sprint(n), Body: store.UserMessage{Text: "hello"}})
			}
			_, err = s.Append(ctx, commit)
			require.NoError(t, err)
			cut := store.Cut{Session: "alice", ID: row.ID, Through: through, PutBefore: time.Now().Add(time.Hour)}
			for n := range blobs {
				hash, err := s.PutBlob(ctx, "alice", fmt.Append(nil, "picture ", n))
				require.NoError(t, err)
				cut.Blobs = append(cut.Blobs, hash)
			}
			cut.Blobs = cut.Blobs[1:] // A later event has that one.

			self, err := os.Executable()
			require.NoError(t, err)
			cutJSON, err := json.Marshal(cut)
			require.NoError(t, err)
			pruner := exec.CommandContext(ctx, self, string(cutJSON), test.moment)
			pruner.Env, pruner.Stderr = append(os.Environ(), prunerVariable+"="+path), os.Stderr
			require.EqualError(t, pruner.Run(), "signal: killed")

			row, err = s.Session(ctx, "alice")
			require.NoError(t, err)
			assert.Equal(t, test.pruned, row.Pruned)
			events, err := s.Events(ctx, "alice", 0, math.MaxInt)
			require.NoError(t, err)
			assert.Len(t, events, int(head-row.Pruned))

			if row.Pruned == 0 { // Otherwise the next prune finds no cut to make, and only tidies.
				require.NoError(t, s.PruneEvents(ctx, cut))
			}
			require.NoError(t, s.Tidy(ctx, time.Now()))
			for table, want := range map[string]int{"events": head - through, "blobs": 1, "operations": 0} {
				left, err := read(ctx, s, func(c *conn) (n int, err error) {
					err = c.row("SELECT count(*) FROM " + table).Scan(&n)
					return n, err
				})
				require.NoError(t, err)
				assert.Equal(t, want, left, table)
			}
		})
	}
}
