package chain

import (
	"context"
	"errors"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/store/sqlite"
)

// faulty is a launcher and a store that fail each run at the step that it is named for.
type faulty struct {
	store.Store
	down   error
	warned []string
}

var errFault = errors.New("fault")

func failAt(step, id string) error {
	if id == step {
		return errFault
	}
	return nil
}

func (*faulty) Name() string                                    { return "engine" }
func (*faulty) Open(_ context.Context, id string) (bool, error) { return false, failAt("describe", id) }
func (*faulty) Launch(_ context.Context, id, _ string) error    { return failAt("launch", id) }
func (f *faulty) Check(context.Context) error                   { return f.down }
func (f *faulty) Warn(_ context.Context, id string, _ error)    { f.warned = append(f.warned, id) }

func (f *faulty) UpdateRun(ctx context.Context, key store.RunKey, change func(*store.Run) error) (store.Run, error) {
	if err := failAt("claim", key.ID); err != nil {
		return store.Run{}, err
	}
	return f.Store.UpdateRun(ctx, key, change)
}

func TestARunThatCannotStartBlocksNoOtherButATemporalThatIsDownIsRetried(t *testing.T) {
	ctx, one := t.Context(), api.SchedulerInput{MaxRunning: 1}
	s, err := sqlite.Open(ctx, filepath.Join(t.TempDir(), "store.db"))
	require.NoError(t, err)
	defer s.Close()
	for i, id := range []string{"describe", "claim", "launch", "good"} {
		_, err := s.UpdateRun(ctx, store.RunKey{ID: id}, func(run *store.Run) error {
			run.Chain = api.Chain{Status: api.StatusPending, Priority: -i}
			return nil
		})
		require.NoError(t, err)
	}
	f := &faulty{Store: s, down: errFault}
	runner := New(Config{Store: f, Repository: s})

	_, err = runner.Dispatch(ctx, f, one)
	require.ErrorIs(t, err, errFault)

	f.down = nil
	result, err := runner.Dispatch(ctx, f, one)
	require.NoError(t, err)
	assert.Equal(t, []string{"good"}, result.Started)
	assert.Equal(t, []string{"describe", "claim", "launch"}, f.warned)
}
