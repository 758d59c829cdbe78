package chains_test

import (
	"context"
	"errors"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/data/chains"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store/sqlite"
)

// unopened is a run that no worker opens.
type unopened struct{}

func (unopened) ID() string                          { return "unopened" }
func (unopened) Begun(context.Context) (bool, error) { return false, nil }

func TestAWaitThatFailsDoesNotMakeARefusedRunAccepted(t *testing.T) {
	db, err := sqlite.Open(t.Context(), filepath.Join(t.TempDir(), "store.db"))
	require.NoError(t, err)
	defer db.Close()
	refusal := &starter.RunError{Message: "there is no such template"}
	next := errors.New("the store is busy")

	answered, err := chains.Accepted(t.Context(), db, unopened{}, func(context.Context) (err error) {
		err, next = next, refusal
		return err
	})
	require.ErrorIs(t, err, refusal)
	assert.True(t, answered)
}

func TestARefusalIsSeenThroughASlowTemporal(t *testing.T) {
	db, err := sqlite.Open(t.Context(), filepath.Join(t.TempDir(), "store.db"))
	require.NoError(t, err)
	defer db.Close()
	refusal := &starter.RunError{Message: "there is no such template"}

	_, err = chains.Accepted(t.Context(), db, unopened{}, func(ctx context.Context) error {
		if deadline, _ := ctx.Deadline(); time.Until(deadline) < 150*time.Millisecond {
			return context.DeadlineExceeded
		}
		return refusal
	})
	require.ErrorIs(t, err, refusal)
}
