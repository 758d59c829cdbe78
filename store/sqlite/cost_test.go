package sqlite

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/store"
)

// step makes the calls of one step of an agent, and moves the fence past it.
func step(ctx context.Context, s *Store, fence *store.Fence) error {
	id := fmt.Sprint(fence.Session, "-", fence.Head)
	commit := func(c store.Commit, bodies ...store.Body) error {
		if _, err := s.Session(ctx, fence.Session); err != nil {
			return err
		}
		if _, err := s.Committed(ctx, fence.Session, c.Op); err != nil {
			return err
		}
		c.Fence = *fence
		for i, body := range bodies {
			c.Events = append(c.Events, store.Event{ID: fmt.Sprint(c.Op, "-", i), At: time.Now(), Body: body})
		}
		events, err := s.Append(ctx, c)
		fence.Head += int64(len(events))
		return err
	}
	if _, err := s.Inbox(ctx, fence.Session); err != nil {
		return err
	}
	if err := s.StartDraft(ctx, *fence, store.Draft{ID: "generate-" + id + "-1"}); err != nil {
		return err
	}
	if err := commit(store.Commit{Op: "generate-" + id}, store.ModelResponse{Content: "Let me see."}, store.RequestUsage{}); err != nil {
		return err
	}
	if _, err := s.Execution(ctx, fence.Session, id); !errors.Is(err, store.ErrNotFound) {
		return errors.Join(errors.New("want no execution yet"), err)
	}
	if _, err := s.BeginExecution(ctx, *fence, store.Execution{ID: id, Kernel: "kernel"}); err != nil {
		return err
	}
	return commit(store.Commit{Op: "run-" + id, CloseExecution: id}, store.ToolResult{Content: "42"})
}

// planOf returns how SQLite would run a query.
func planOf(t *testing.T, c *conn, query string) []string {
	t.Helper()
	plan, err := collect(c, func(row scanner) (detail string, err error) {
		err = row.Scan(new(int), new(int), new(int), &detail)
		return detail, err
	}, "EXPLAIN QUERY PLAN "+query, make([]any, strings.Count(query, "?"))...)
	require.NoError(t, err)
	return plan
}

func TestNoQueryOfAStepScansATable(t *testing.T) {
	t.Parallel()
	s, ctx := mustOpen(t, newStorePath(t)), t.Context()
	require.NoError(t, claim(ctx, s, "alice"))
	fence := store.Fence{Session: "alice", Run: "run"}
	require.NoError(t, step(ctx, s, &fence))
	newest, err := s.Deliver(ctx, "alice", []store.InboxMessage{{Key: "k"}})
	require.NoError(t, err)
	require.NoError(t, s.ExtendDraft(ctx, "alice", "d", nil))
	_, err = s.Append(ctx, store.Commit{Fence: fence, ReadThrough: newest})
	require.NoError(t, err)
	_, err = s.Events(ctx, "alice", 1, 1)
	require.NoError(t, err)

	var plans []string
	explain := func(c *conn) error {
		for _, query := range slices.Collect(maps.Keys(c.statements)) {
			if strings.HasPrefix(query, "EXPLAIN") || !strings.Contains(query, "session = ?") {
				continue
			}
			plan := planOf(t, c, query)
			assert.NotRegexp(t, `SCAN|TEMP B-TREE`, plan, query)
			plans = append(plans, plan...)
		}
		return nil
	}
	require.NoError(t, s.writer.lend(ctx, explain))
	for range maxReaders {
		require.NoError(t, s.readers.lend(ctx, explain))
	}
	assert.Regexp(t, `SEARCH events`, plans)
}

func TestAStepDoesNotRewriteTheSystemPrompt(t *testing.T) {
	t.Parallel()
	path, ctx := newStorePath(t), t.Context()
	s := mustOpen(t, path)
	profile := store.Profile{System: strings.Repeat("x", 1<<20)}
	logAfterATurn := func() int64 {
		claimed, err := s.Claim(ctx, "alice", "run", profile)
		require.NoError(t, err)
		require.NoError(t, step(ctx, s, &store.Fence{Session: "alice", Run: "run", Head: claimed.Head}))
		info, err := os.Stat(path + "-wal")
		require.NoError(t, err)
		return info.Size()
	}
	first := logAfterATurn()
	assert.Less(t, logAfterATurn()-first, int64(len(profile.System)/4))
}

func BenchmarkStep(b *testing.B) {
	for _, earlier := range []int{0, 10_000} {
		b.Run(fmt.Sprint("after ", earlier), func(b *testing.B) {
			s := mustOpen(b, newPath(b))
			require.NoError(b, claim(b.Context(), s, "alice"))
			fence := store.Fence{Session: "alice", Run: "run"}
			for range earlier {
				require.NoError(b, step(b.Context(), s, &fence))
			}
			for b.Loop() {
				require.NoError(b, step(b.Context(), s, &fence))
			}
		})
	}
}
