package agent_test

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/store"
)

// stalling is a store that saves a snapshot only when the test lets it.
type stalling struct {
	store.Store
	reached, resume chan struct{}
}

func (s stalling) SaveSnapshot(ctx context.Context, fence store.Fence, snapshot store.Snapshot, blobs [][]byte) error {
	close(s.reached)
	select {
	case <-s.resume:
		return s.Store.SaveSnapshot(ctx, fence, snapshot, blobs)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// stallSnapshot returns once a cell that sets x to 2 has its result, and its snapshot has stalled.
func stallSnapshot(t *testing.T) (*rig, stalling) {
	t.Helper()
	r := newRig(t, modeltest.Code("x = 1"), modeltest.Code("x = 2"), modeltest.Code("x"))
	r.BackgroundSaves = true
	r.step()
	r.ForgetCosts() // A busy machine makes any snapshot look slow.
	slow := stalling{r.Store, make(chan struct{}), make(chan struct{})}
	r.Store = slow
	r.step()
	<-slow.reached
	return r, slow
}

func TestBackgroundSnapshotIsSavedBeforeTheModelIsAsked(t *testing.T) {
	r, slow := stallSnapshot(t)
	go close(slow.resume)
	_, in := r.generate()
	r.killKernel()
	r.Store = slow.Store
	r.restart()
	assert.Equal(t, "2", body(r.runCell(in).Observation))
}

func TestTheNextWorkerTakesASnapshotThatWasCutShort(t *testing.T) {
	r, slow := stallSnapshot(t)
	dying, die := context.WithCancel(r.ctx)
	die()
	_, err := r.Generate(dying, r.run, agent.GenerateInput{Step: 3})
	require.ErrorIs(t, err, context.Canceled)
	r.Store = slow.Store
	r.restart()

	_, in := r.generate()
	r.killKernel()
	assert.Equal(t, "2", body(r.runCell(in).Observation))
}

func TestNoSnapshotIsLeftToTheBackgroundOfATimedStep(t *testing.T) {
	r := newRig(t, modeltest.Code("x = 1"), modeltest.Code("x = 2"))
	r.BackgroundSaves = true
	r.step()
	r.ForgetCosts()
	_, in := r.generate()
	in.Timed = true
	r.runCell(in)

	snapshot, err := r.Store.Snapshot(r.ctx, r.run.Session)
	require.NoError(t, err)
	assert.Equal(t, bodies[store.ToolResult](r)[1].ExecutionID, snapshot.Variables.Execution)
}

func TestSleepWaitsForItsSnapshot(t *testing.T) {
	r := newRig(t, cells("open('log', 'a').write('.'); x = 42"+nap, "x")...)
	f := r.makeFaulty()
	f.saveErr = assert.AnError
	_, in := r.generate()
	_, err := r.RunCell(r.ctx, r.run, in)
	require.ErrorIs(t, err, assert.AnError)

	f.saveErr = nil
	assert.NotNil(t, r.runCell(in).Sleep)

	r.moveHost()
	assert.Equal(t, "42", r.step())
	assert.Equal(t, ".", r.read("log"))
}

func TestUnchangedValueIsKeptAndAnOldOneCollected(t *testing.T) {
	later := slices.Repeat([]string{"small += 1" + nap}, limits.MaxEarlierSnapshots)
	r := newRig(t, cells(append([]string{"import os; big = os.urandom(5 << 20)" + nap, "small = 1" + nap, "del big" + nap}, later...)...)...)
	blobs := func() map[string]bool {
		r.step()
		snapshot, err := r.Store.Snapshot(r.ctx, "s")
		require.NoError(t, err)
		return snapshot.Blobs()
	}
	size := func(of, except map[string]bool) (bytes int) {
		for hash := range of {
			if data, err := r.Store.Blob(r.ctx, "s", hash); err == nil && !except[hash] {
				bytes += len(data)
			}
		}
		return bytes
	}

	first := blobs()
	require.GreaterOrEqual(t, size(first, nil), 5<<20)
	assert.Less(t, size(blobs(), first), 64<<10)
	blobs()
	assert.GreaterOrEqual(t, size(first, nil), 5<<20, "a fork may still want it")
	for range later {
		r.step()
	}
	assert.Less(t, size(first, nil), 64<<10)
}

func TestIdleSessionGivesItsProcessBack(t *testing.T) {
	for name, code := range map[string]string{"asleep": "x = 42" + nap, "at the end of its turn": "x = 42"} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, cells(code, "x")...)
			r.bench.Grace = 10 * time.Millisecond
			r.restart()

			r.step()
			if r.row().Status != api.StatusYielded {
				r.settle(0)
			}

			kernel := r.row().Kernel
			r.eventually("the kernel has ended", func() bool { return !r.Workbench.Lives(kernel) })
			assert.Equal(t, "42", r.step())
		})
	}
}

// forgotten is a store whose worker dies as soon as it has committed a cell's result.
type forgotten struct{ store.Store }

func (f forgotten) Append(ctx context.Context, commit store.Commit) ([]store.Event, error) {
	_, err := f.Store.Append(ctx, commit)
	return nil, cmp.Or(err, assert.AnError)
}

func TestTurnThatEndsLeavesNoOutcomeInADeadKernel(t *testing.T) {
	r := newRig(t, cells("import os\nprint(os.getpid(), file=open('pid', 'w'), end='', flush=True)")...)
	_, in := r.generate()
	sound := r.Store
	r.Store = forgotten{sound}
	_, err := r.RunCell(r.ctx, r.run, in)
	require.ErrorIs(t, err, assert.AnError)
	r.Store = sound
	runner, err := strconv.Atoi(r.read("pid"))
	require.NoError(t, err)
	require.NoError(t, syscall.Kill(runner, syscall.SIGKILL))

	r.settle(0)

	kernel := r.row().Kernel
	r.eventually("the kernel has ended", func() bool { return !r.Workbench.Lives(kernel) })
}

func TestHandedInFileThatLeftTheStoreIsSavedAgain(t *testing.T) {
	r := newRig(t, cells("open('in', 'w').write('given')"+nap, "open('in').read()")...)
	list, err := json.Marshal([]store.File{{Path: "in", Mode: 0o644, Size: 5, Blobs: []string{store.BlobHash([]byte("given"))}}})
	require.NoError(t, err)
	r.handList("in", list)
	r.step()
	r.moveHost()

	assert.Equal(t, "'given'", r.step())
}
