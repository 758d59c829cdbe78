package chain

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/chain/staging"
	"github.com/dormouse/dormouse/internal/testkit/seeded"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/store/sqlite"
)

func TestStoringRowsCompletesWhatWasCutShortAndDropsThoseThatNeverStarted(t *testing.T) {
	ctx := t.Context()
	s, err := sqlite.Open(ctx, filepath.Join(t.TempDir(), "store.db"))
	require.NoError(t, err)
	defer s.Close()
	r := New(Config{Store: s})
	require.NoError(t, s.AddRows(ctx, []store.Run{{RunKey: store.RunKey{ID: "b", Row: 2}, Vars: api.Vars{"n": "stale"}}}))

	for _, count := range []int{2*rowsWritten + 1, 3} {
		var in api.BatchInput
		for n := range count {
			in.Rows = append(in.Rows, api.Vars{"n": fmt.Sprint(n + 1)})
		}
		rows, err := r.receive(ctx, "b", &in)
		require.NoError(t, err)
		require.NoError(t, r.storeRows(ctx, "b", rows, false, true))

		var stored []api.Vars
		for row, err := range r.rows(ctx, "b") {
			require.NoError(t, err)
			stored = append(stored, row.Vars)
		}
		assert.Equal(t, in.Rows, stored)
	}
}

var errCrash = errors.New("the worker has died")

// crashing is a store that updates only so many runs.
type crashing struct {
	store.Store
	updates *int
}

func (s crashing) UpdateRun(ctx context.Context, key store.RunKey, change func(*store.Run) error) (store.Run, error) {
	if *s.updates == 0 {
		return store.Run{}, errCrash
	}
	*s.updates--
	return s.Store.UpdateRun(ctx, key, change)
}

func TestKeyedRowsKeepEveryResultThroughChangesAndCrashes(t *testing.T) {
	ctx := t.Context()
	s, err := sqlite.Open(ctx, filepath.Join(t.TempDir(), "store.db"))
	require.NoError(t, err)
	defer s.Close()
	r := New(Config{Store: s})
	drawRows := func(t *rapid.T) ([]string, givenRows) {
		keys := rapid.SliceOfNDistinct(rapid.StringMatching("[a-f]"), 1, 5, rapid.ID).Draw(t, "keys")
		return keys, givenRows{count: len(keys), keyed: true, all: func(yield func(staging.RowInput, error) bool) {
			for _, key := range keys {
				if !yield(staging.RowInput{Key: key, Vars: api.Vars{"name": key}}, nil) {
					return
				}
			}
		}}
	}
	seeded.Check(t, func(t *rapid.T) {
		id := rand.Text()
		var completed []string
		for range 2 {
			_, abandoned := drawRows(t)
			updates := rapid.IntRange(0, 2).Draw(t, "updates")
			if err := New(Config{Store: crashing{s, &updates}}).mergeRows(ctx, id, abandoned); err != nil {
				require.ErrorIs(t, err, errCrash)
			}
			given, rows := drawRows(t)
			require.NoError(t, r.mergeRows(ctx, id, rows))

			want := slices.Compact(slices.Sorted(slices.Values(slices.Concat(given, completed))))
			var keys []string
			for row, err := range r.rows(ctx, id) {
				require.NoError(t, err)
				keys = append(keys, row.Key)
				require.Len(t, keys, row.Row, "no number is left out")
				require.Equal(t, slices.Contains(completed, row.Key), row.Chain.Status == api.StatusCompleted, row.Key)
				if rapid.Bool().Draw(t, "completes") {
					_, err := s.UpdateRun(ctx, row.RunKey, func(row *store.Run) error { row.Chain.Status = api.StatusCompleted; return nil })
					require.NoError(t, err)
					completed = append(completed, row.Key)
				}
			}
			require.ElementsMatch(t, want, keys)
		}
	})
}
