package sqlite

import (
	"bufio"
	"context"
	"fmt"
	"math"
	"os"
	"os/exec"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/store"
)

// writerVariable makes the test binary a writer of the store that it names.
const writerVariable = "DORMOUSE_TEST_SQLITE_WRITER"

// writeForever takes steps in a session, and prints its head after each.
func writeForever(path, session string) error {
	ctx := context.Background()
	s, err := Open(ctx, path)
	if err != nil {
		return err
	}
	claimed, err := s.Claim(ctx, session, "run", store.Profile{})
	fence := store.Fence{Session: session, Run: "run", Head: claimed.Head}
	for err == nil {
		if err = step(ctx, s, &fence); err == nil {
			_, err = fmt.Println(fence.Head) // It fails once the test has gone.
		}
	}
	return err
}

// startWriter starts a process that writes the session. The function that it returns lets the
// process take some steps, kills it, and returns the last head that it acknowledged.
func startWriter(t *testing.T, path, session string) func(steps int) int64 {
	t.Helper()
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), self, session)
	cmd.Env, cmd.Stderr = append(os.Environ(), writerVariable+"="+path), os.Stderr
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())

	return func(steps int) (head int64) {
		for lines := bufio.NewScanner(stdout); lines.Scan(); {
			head, err = strconv.ParseInt(lines.Text(), 10, 64)
			require.NoError(t, err)
			if steps--; steps == 0 {
				require.NoError(t, cmd.Process.Kill())
			}
		}
		require.EqualError(t, cmd.Wait(), "signal: killed")
		return head
	}
}

// kills is how many pairs of writers are killed.
var kills = 6

func TestKilledWritersLoseNoAcknowledgedCommit(t *testing.T) {
	t.Parallel()
	path := newPath(t) // The first two writers race to create it.
	for round := range kills {
		alice, bob := startWriter(t, path, "alice"), startWriter(t, path, "bob")
		acknowledged := map[string]int64{"alice": alice(1 + 7*round), "bob": bob(3)}

		s := mustOpen(t, path)
		for name, head := range acknowledged {
			session, err := s.Session(t.Context(), name)
			require.NoError(t, err)
			assert.GreaterOrEqual(t, session.Head, head)

			events, err := s.Events(t.Context(), name, 0, math.MaxInt)
			require.NoError(t, err)
			assert.Len(t, events, int(session.Head))
			responses := 0
			for _, event := range events {
				if _, ok := event.Body.(store.ModelResponse); ok {
					responses++
				}
			}
			assert.Equal(t, responses, session.Usage.Requests, "no commit is there in part")
		}
		verdict, err := read(t.Context(), s, func(c *conn) (string, error) { return scanText(c.row("PRAGMA integrity_check")) })
		require.NoError(t, err)
		assert.Equal(t, "ok", verdict)
		require.NoError(t, s.Close()) // The next writers find nobody there.
	}
}
