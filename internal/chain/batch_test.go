package chain

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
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
