package agent_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/agent"
	"github.com/dormouse/dormouse/store"
)

func TestConditionKeepsItsVariablesFromKernelToKernel(t *testing.T) {
	r := newRig(t, cells("import threading\nlock, seen = threading.Thread(target=threading.Event().wait, daemon=True), []\nlock.start()\n"+
		"await runtime.wait(until=lambda: seen.append(1) or len(seen) == 3)", "len(seen)")...)
	_, in := r.generate()
	check := agent.CheckInput{Execution: r.runCell(in).Sleep.Execution}
	var wakeTexts []string
	for check.Number = range 3 {
		r.killKernel()
		checked, err := r.Check(r.ctx, r.run, check)
		require.NoError(t, err)
		wakeTexts = append(wakeTexts, checked.WakeText)
	}
	assert.Equal(t, []string{"", "", "returned: True"}, wakeTexts)

	r.killKernel()
	seen := r.step()
	assert.True(t, strings.HasPrefix(seen, "3\n"), seen)
	assert.Contains(t, seen, "lock", "what the first check's restore lost is still told")
}

// unsaved is a store as a kill just ahead of each snapshot would leave it.
type unsaved struct{ store.Store }

func (unsaved) SaveSnapshot(context.Context, store.Fence, store.Snapshot, [][]byte) error { return nil }

func TestConditionThatNoSnapshotHasIsNotReplacedByAnEarlierOne(t *testing.T) {
	r := newRig(t, cells(`await runtime.wait(until=lambda: "earlier")`, "await runtime.wait(until=lambda: False)")...)
	r.step()
	r.Store = unsaved{r.Store}
	_, in := r.generate()
	check := agent.CheckInput{Execution: r.runCell(in).Sleep.Execution}
	r.killKernel()

	checked, err := r.Check(r.ctx, r.run, check)
	require.NoError(t, err)
	assert.Contains(t, checked.WakeText, "could not be checked")
}

// It takes the minute for which a kernel waits for a check's snapshot.
func TestCheckThatIsNeverSavedKeepsNoKernel(t *testing.T) {
	r := newRig(t, cells("seen = []\nawait runtime.wait(until=lambda: seen.append(1))", "len(seen)")...)
	_, in := r.generate()
	check := agent.CheckInput{Execution: r.runCell(in).Sleep.Execution}
	_, err := r.Check(r.ctx, r.run, check)
	require.NoError(t, err)

	disk := r.makeFaulty()
	disk.saveErr = assert.AnError
	check.Number++
	_, err = r.Check(r.ctx, r.run, check)
	require.ErrorIs(t, err, assert.AnError)
	disk.saveErr = nil
	r.settle(0)

	kernel := r.row().Kernel
	r.eventually("the kernel has ended", func() bool { return !r.Workbench.Lives(kernel) })
	assert.Equal(t, "1", r.step(), "only the check that had a result counts")
}

func TestModelIsToldOfACheckThatItsSnapshotLacks(t *testing.T) {
	r := newRig(t, cells(`
class Fatal:
    def __reduce__(self): __import__("os")._exit(1)
seen = []
await runtime.wait(until=lambda: seen.append(Fatal()) or True)`, "len(seen)")...)
	_, in := r.generate()
	checked, err := r.Check(r.ctx, r.run, agent.CheckInput{Execution: r.runCell(in).Sleep.Execution})
	require.NoError(t, err)
	require.Equal(t, "returned: True", checked.WakeText)
	r.killKernel()

	assert.Regexp(t, "^0\nNote: A check of the wait's condition could not be saved", r.step())
}

// dying is a store whose worker dies after some more writes to the transcript or the ledger.
type dying struct {
	store.Store
	writes int
}

func (d *dying) Append(ctx context.Context, commit store.Commit) ([]store.Event, error) {
	d.writes--
	if d.writes < 0 {
		return nil, assert.AnError
	}
	return d.Store.Append(ctx, commit)
}

func (d *dying) BeginExecution(ctx context.Context, fence store.Fence, execution store.Execution) (store.Execution, error) {
	d.writes--
	if d.writes < 0 {
		return store.Execution{}, assert.AnError
	}
	return d.Store.BeginExecution(ctx, fence, execution)
}

func TestNotesOfARestoreOutliveACheckThatDies(t *testing.T) {
	for writes := range 3 {
		t.Run(fmt.Sprint("after ", writes, " writes"), func(t *testing.T) {
			r := newRig(t, cells("x = 1"+nap, "x = 2\nawait runtime.wait(until=lambda: False)", "x")...)
			sound := r.Store
			r.step()
			r.Store = unsaved{sound}
			_, in := r.generate()
			check := agent.CheckInput{Execution: r.runCell(in).Sleep.Execution}
			r.killKernel()

			r.Store = &dying{sound, writes}
			_, _ = r.Check(r.ctx, r.run, check)
			r.Store = sound
			_, err := r.Check(r.ctx, r.run, check)
			require.NoError(t, err)

			assert.Regexp(t, "^1\nNote: .*changes to variables are gone.*step 2 `x = 2 …`.$", r.step())
		})
	}
}
