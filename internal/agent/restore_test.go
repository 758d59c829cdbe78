package agent_test

import (
	"context"
	"encoding/json"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/agent"
	"github.com/dormouse/dormouse/internal/agent/inbox"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

// hand gives the session a file, as `run --file` does.
func (r *rig) hand(name, content string) {
	hash, err := r.Store.PutBlob(r.ctx, "s", []byte(content))
	require.NoError(r, err)
	list, err := json.Marshal([]store.File{{Path: name, Mode: 0o644, Size: int64(len(content)), ModTime: time.Unix(1e9, 0), Blobs: []string{hash}}})
	require.NoError(r, err)
	r.handList(name, list)
}

func (r *rig) handList(key string, list []byte) {
	blob, err := r.Store.PutBlob(r.ctx, "s", list)
	require.NoError(r, err)
	delivered, err := r.Deliver(r.ctx, r.run, agent.DeliverInput{Messages: []inbox.Message{{Key: key, Source: store.SourcePrompt, FilesBlob: blob}}})
	require.NoError(r, err)
	r.inbox = delivered.Unread
}

// faulty is a store whose snapshots can be made to fail.
type faulty struct {
	store.Store
	saveErr, readErr error
	garbled          bool
}

func (r *rig) makeFaulty() *faulty {
	f := &faulty{Store: r.Store}
	r.Store = f
	return f
}

func (f *faulty) SaveSnapshot(ctx context.Context, fence store.Fence, snapshot store.Snapshot, blobs [][]byte) error {
	if f.saveErr != nil {
		return f.saveErr
	}
	return f.Store.SaveSnapshot(ctx, fence, snapshot, blobs)
}

func (f *faulty) Snapshot(ctx context.Context, session string) (store.Snapshot, error) {
	if f.readErr != nil {
		return store.Snapshot{}, f.readErr
	}
	return f.Store.Snapshot(ctx, session)
}

func (f *faulty) Blob(ctx context.Context, session, hash string) ([]byte, error) {
	if f.garbled {
		return []byte("garbage"), nil
	}
	return f.Store.Blob(ctx, session, hash)
}

func TestSessionComesBackWithNoNote(t *testing.T) {
	for name, lose := range map[string]func(*rig){
		"in a new process":       (*rig).killKernel,
		"on another host":        (*rig).moveHost,
		"with its folder erased": func(r *rig) { r.killKernel(); require.NoError(r, os.RemoveAll(r.file(""))) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, cells(
				"import os; os.mkdir('sub'); os.chdir('sub'); open('f', 'w').write('file')\n"+
					"open('../mine.py', 'w').write('class Thing: pass')\nimport mine; thing = mine.Thing(); x = 42"+nap,
				"x, open('f').read(), isinstance(thing, mine.Thing)")...)
			r.step()
			before := r.row().Kernel

			lose(r)

			assert.Equal(t, "(42, 'file', True)", r.step())
			assert.NotEqual(t, before, r.row().Kernel)
		})
	}
}

func TestKernelKilledAfterAnOrdinaryCellLosesNothing(t *testing.T) {
	r := newRig(t, cells("x = 42", "x")...)
	r.step()
	r.killKernel()

	assert.Equal(t, "42", r.step())
}

func TestHostThatComesBackDoesNotUseItsStaleKernelOrFiles(t *testing.T) {
	r := newRig(t, cells("x = 1; open('f', 'w').write('1')"+nap, "x = 2; open('f', 'w').write('2')"+nap, "x, open('f').read()")...)
	r.bench.Grace = time.Hour
	r.restart()
	first := r.bench.Dir
	r.step()
	r.moveHost()
	r.step()

	r.bench.Dir = first
	r.restart()

	assert.Equal(t, "(2, '2')", r.step())
}

func TestModelIsToldWhichCellsTheSnapshotLacks(t *testing.T) {
	for name, test := range map[string]struct {
		lose func(*rig)
		want []string
	}{
		"files stay on the same host": {(*rig).killKernel, []string{"(1, 'ab')\nNote: "}},
		"and not on another":          {(*rig).moveHost, []string{"(1, 'a')\nNote: ", "without what these cells did to its files: step 2"}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, cells("x = 1; open('f', 'a').write('a')"+nap, "x = 2\nopen('f', 'a').write('b')", "x, open('f').read()")...)
			r.step()
			r.makeFaulty().saveErr = assert.AnError
			r.step()

			test.lose(r)
			seen := r.step()

			for _, want := range append(test.want, "their changes to variables are gone, though their other effects stand: step 2 `x = 2 …`.") {
				assert.Contains(t, seen, want)
			}
		})
	}
}

func TestDamagedSnapshotGivesANoteAndTheTurnGoesOn(t *testing.T) {
	for name, test := range map[string]struct {
		code   string
		damage func(*faulty)
		want   string
	}{
		"its record": {"", func(f *faulty) { f.readErr = store.ErrDamaged }, "snapshot is damaged"},
		"its blobs":  {"", func(f *faulty) { f.garbled = true }, "precious"},
		"a value that kills Python": {
			"import os\nclass Bomb:\n  def __reduce__(self): return os._exit, (1,)\nbomb = Bomb()\n", func(*faulty) {}, "precious",
		},
	} {
		t.Run(name, func(t *testing.T) {
			testenv.NeedPickler(t)
			r := newRig(t, cells(test.code+"precious = 1"+nap, "precious = 1; 'on'"+nap, "precious")...)
			r.step()
			r.killKernel()
			f := r.makeFaulty()
			test.damage(f)

			seen := r.step()

			assert.Regexp(t, `^Yielded: wait\nNote: (?s:.*)`+test.want, seen)
			r.Store = f.Store
			r.killKernel()
			assert.Equal(t, "1", r.step(), "the next snapshot is sound")
		})
	}
}

func TestFilesGoInOnceAndThoseWrittenComeOut(t *testing.T) {
	r := newRig(t, cells("open('in', 'a').write('+'); open('out', 'w').write('o')", "open('in').read(), open('more').read()", "1")...)
	r.hand("in", "given")
	r.hand("untouched", "u")
	r.step()
	r.hand("more", "m")

	assert.Equal(t, "('given+', 'm')", r.step())
	assert.Contains(t, r.model.Await(t, 2).Last().Content, `"more" (1 bytes)`)
	assert.Equal(t, []string{"in", "out"}, r.settle(0).Files)

	start := r.row().Head
	r.moveHost()
	r.step()
	assert.Empty(t, r.settle(start).Files, "restoring a file is not writing it")
}

func TestKernelOfAnotherSandboxIsReplaced(t *testing.T) {
	r := newRig(t, cells("x = 42", "x")...)
	r.step()
	before := r.row().Kernel

	r.bench.Sandbox.AllowRead = []string{t.TempDir()}
	r.restart()

	assert.Equal(t, "42", r.step())
	assert.False(t, r.Workbench.Lives(before))
}

func TestSandboxedSessionNeverRunsOutsideOne(t *testing.T) {
	r := newRig(t, cells("x = 42", "x")...)
	r.step()

	r.bench.Sandbox.Off = true
	r.restart()

	assert.Regexp(t, "^Execution failed: .*--sandbox on", r.step())
	_, err := r.Open(r.ctx, agent.Run{Session: "s", ID: "next"}, agent.OpenInput{})
	assert.ErrorContains(t, err, "--sandbox on")
}

func TestSeededNumbersGoOnAfterARestore(t *testing.T) {
	r := newRig(t, cells("import random; random.seed(1); state = random.getstate()"+nap, "random.getstate() == state")...)
	r.step()
	r.killKernel()

	assert.Equal(t, "True", r.step())
}

func TestSnapshotOutlivesAKernelThatDiesLoadingIt(t *testing.T) {
	const diesOnce = `class Fuse:
    def __reduce__(self):
        return exec, ("import os\nif not os.path.exists('blown'): open('blown', 'w'); os.kill(os.getpid(), 9)",)
fuse, precious = Fuse(), 42`
	r := newRig(t, cells(diesOnce+nap, "precious")...)
	r.step()
	r.killKernel()

	assert.Equal(t, "42", r.step())
	assert.FileExists(t, r.file("blown"))
}

func TestFilesPastTheLimitAreCounted(t *testing.T) {
	r := newRig(t, cells("for i in range(1002): open(str(i), 'w').close()")...)
	r.step()

	result := r.settle(0)

	assert.Len(t, result.Files, 1000)
	assert.Equal(t, 2, result.FilesOmitted)
}

func TestNewWorkerKnowsThatTheSnapshotLacksACellWhichWasCompacted(t *testing.T) {
	r := newRig(t)
	replies := modeltest.Sequence(cells("x = 1"+nap, "x = 2; print('word ' * 3000)", "never started", "x")...)
	r.serve(func(request modeltest.Request) modeltest.Reply {
		if isSummary(request) {
			return modeltest.Text("So far so good.")
		}
		return replies(request)
	})
	r.step()
	r.Store = unsaved{r.Store}
	r.step()
	r.killKernel()
	r.generate() // The next step closes this one's cell, which is then the first that the compaction keeps.
	r.Meter.Models = map[string]llm.Facts{"p/m": {ContextWindow: 4000}}
	_, in := r.generate()
	require.Len(t, bodies[store.Compaction](r), 1)

	r.restart()

	assert.Regexp(t, "^1\nNote: .*changes to variables are gone", body(r.runCell(in).Observation))
}

func TestUnusedKernelEndsWhenItsSessionSleeps(t *testing.T) {
	r := newRig(t, modeltest.Code("await runtime.wait()"))
	unused, err := r.Workbench.Start(r.ctx, r.row().ID) // As a worker would have, just before it died.
	require.NoError(t, err)
	bystander, err := r.Workbench.Start(r.ctx, "another")
	require.NoError(t, err)

	r.step()
	assert.False(t, r.Workbench.Lives(unused.ID()))
	assert.True(t, r.Workbench.Lives(bystander.ID()))
}

func TestKernelOfARemovedSessionIsReapedOnlyForItsOwnStore(t *testing.T) {
	r := newRig(t, modeltest.Code("1"))
	r.StoreID = "OURS"
	r.step()
	kernel := r.row().Kernel
	livesAfterReaping := func(storeID string) bool {
		r.StoreID = storeID
		require.NoError(t, r.ReapOnce(r.ctx))
		return r.Workbench.Lives(kernel)
	}

	assert.True(t, livesAfterReaping("OURS"))
	require.NoError(t, r.Store.DeleteSession(r.ctx, r.run.Session))
	assert.True(t, livesAfterReaping("THEIRS"))
	assert.False(t, livesAfterReaping("OURS"))
}
