package kernel_test

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/kernel"
)

// used starts a kernel and runs the cell "one" in it.
func used(t *testing.T, w *kernel.Workbench, workspace string) *kernel.Kernel {
	t.Helper()
	k, err := w.Start(t.Context(), workspace)
	require.NoError(t, err)
	_, err = k.Run(t.Context(), kernel.Cell{ID: "one", Code: "x = 1"}, nil)
	require.NoError(t, err)
	return k
}

// saved also sees to it that the kernel has heard: Saved has no reply of its own.
func saved(t *testing.T, k *kernel.Kernel, cellID string) *kernel.Kernel {
	t.Helper()
	require.NoError(t, k.Saved(t.Context(), cellID, false))
	_, err := k.Interrupt(t.Context(), "never sent", nil)
	require.NoError(t, err)
	return k
}

func living(w *kernel.Workbench, kernels ...*kernel.Kernel) (alive []bool) {
	for _, k := range kernels {
		alive = append(alive, w.Lives(k.ID()))
	}
	return alive
}

func TestRestingKernelEndsWithNoWorker(t *testing.T) {
	t.Parallel()
	config := kernel.Config{Dir: t.TempDir(), Grace: 10 * time.Millisecond}
	w := open(t, config)
	k := used(t, w, "a")

	require.NoError(t, k.Saved(t.Context(), "one", true))

	eventually(t, "the kernel ends", func() bool { return !w.Lives(k.ID()) })
}

func TestHibernateEndsOnlyWhatIsSaved(t *testing.T) {
	t.Parallel()
	w := open(t, kernel.Config{Dir: t.TempDir()})
	unsaved, stale := used(t, w, "a"), saved(t, used(t, w, "b"), "an earlier cell")
	resting, attached := saved(t, used(t, w, "c"), "one"), saved(t, used(t, w, "d"), "one")
	_, err := w.Attach(t.Context(), attached.ID())
	require.NoError(t, err)

	require.NoError(t, w.Hibernate(t.Context()))

	assert.Equal(t, []bool{true, true, false, true}, living(w, unsaved, stale, resting, attached))
}

func TestHibernateSparesAKernelUntilItsExpectedCellComes(t *testing.T) {
	t.Parallel()
	w := open(t, kernel.Config{Dir: t.TempDir()})
	waiting, seen, stopped := used(t, w, "a"), used(t, w, "b"), used(t, w, "c")
	for k, cell := range map[*kernel.Kernel]string{waiting: "two", seen: "one", stopped: "two"} {
		require.NoError(t, w.Expect(t.Context(), k.ID(), cell))
	}
	_, err := stopped.Interrupt(t.Context(), "two", nil)
	require.NoError(t, err)
	hibernate := func(cell string, kernels ...*kernel.Kernel) []bool {
		for _, k := range kernels {
			saved(t, k, cell)
		}
		require.NoError(t, w.Hibernate(t.Context()))
		return living(w, kernels...)
	}

	require.Equal(t, []bool{true, false, false}, hibernate("one", waiting, seen, stopped))
	require.NoError(t, w.Expect(t.Context(), seen.ID(), "two"), "a kernel that is gone needs no word")

	_, err = waiting.Run(t.Context(), kernel.Cell{ID: "two", Code: "pass"}, nil)
	require.NoError(t, err)
	assert.Equal(t, []bool{false}, hibernate("two", waiting))
}

func TestLeastRecentlyUsedKernelGivesWay(t *testing.T) {
	t.Parallel()
	w := open(t, kernel.Config{Dir: t.TempDir(), MaxKernels: 3})
	unsaved, first, second := used(t, w, "a"), used(t, w, "b"), saved(t, used(t, w, "c"), "one")
	_, err := w.Attach(t.Context(), first.ID())
	require.NoError(t, err)
	saved(t, first, "one")

	used(t, w, "d")

	assert.Equal(t, []bool{true, true, false}, living(w, unsaved, first, second))
}

func TestStartAtTheCapWaitsForASave(t *testing.T) {
	t.Parallel()
	w := open(t, kernel.Config{Dir: t.TempDir(), MaxKernels: 1})
	busy := used(t, w, "a")
	impatient, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()

	_, err := w.Start(impatient, "b")
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.True(t, w.Lives(busy.ID()))

	saved(t, busy, "one")
	next := used(t, w, "b")
	assert.Equal(t, []bool{false, true}, living(w, busy, next))
}

func TestStartTakesTheSpareAndSurvivesItsDeath(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	w := open(t, kernel.Config{Dir: dir})
	warm := func() (id string) {
		w.Warm()
		eventually(t, "a spare listens", func() bool {
			sockets, _ := filepath.Glob(filepath.Join(dir, "kernels", "live", "*", "socket"))
			for _, socket := range sockets {
				if _, err := os.Stat(filepath.Join(filepath.Dir(socket), "workspace")); err != nil {
					id = filepath.Base(filepath.Dir(socket))
				}
			}
			return id != ""
		})
		return id
	}

	spare := warm()
	assert.Equal(t, spare, used(t, w, "a").ID())

	spare = warm()
	require.NoError(t, w.Shutdown(t.Context()))
	assert.NotEqual(t, spare, used(t, w, "b").ID())
}
