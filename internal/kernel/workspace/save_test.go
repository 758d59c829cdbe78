package workspace_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/kernel/workspace"
	"github.com/dormouse/dormouse/store"
)

func TestWrittenIsWhatIsNewOrChanged(t *testing.T) {
	r := newRig(t)
	r.write("kept", "1")
	r.write("a/changed", "2")
	r.write("rewritten", "3")
	r.write("a/__pycache__/m.pyc", "4")
	require.NoError(t, os.Symlink("kept", r.path("link")))
	assert.Equal(t, []string{"a/changed", "kept", "rewritten"}, r.save())
	assert.Empty(t, r.save())

	r.write("a/changed", "two")
	r.write("rewritten", "3")
	r.write("empty", "")
	assert.Equal(t, []string{"a/changed", "empty", "rewritten"}, r.save())
	assert.Equal(t, []string{"a", "a/changed", "empty", "kept", "link", "rewritten"}, paths(r.last.Files))
	assert.Equal(t, 4, r.puts, "no content is stored twice")
}

func TestAFileHandedInIsNotWrittenUntilACellChangesIt(t *testing.T) {
	r := newRig(t)
	for _, content := range []string{"first", "other"} { // Of one size, mode and time.
		given := r.file("in.csv", content)
		given.ModTime = time.Unix(1000, 0)
		_, err := workspace.Add(t.Context(), r.dir, []store.File{given}, r.blobs)
		require.NoError(t, err)
		assert.Empty(t, r.save(given))
		assert.Equal(t, given.Blobs, r.last.Files[0].Blobs)
		assert.Empty(t, r.save())
	}
	r.write("in.csv", "mine!")
	assert.Equal(t, []string{"in.csv"}, r.save(r.file("in.csv", "other")))
}

func TestAnUnchangedFileIsNotReadAgain(t *testing.T) {
	r := newRig(t)
	r.write("a", "real")
	r.save()
	planted := r.file("a", "fake").Blobs
	r.last.Files[0].Blobs = planted
	r.save()
	assert.Equal(t, planted, r.last.Files[0].Blobs)

	delete(r.data, planted[0])
	r.save()
	assert.Equal(t, []string{store.BlobHash([]byte("real"))}, r.last.Files[0].Blobs, "unless the store has lost it")
}

func TestARewriteRightAfterASaveIsSeen(t *testing.T) {
	r := newRig(t)
	for i := range 50 {
		content := fmt.Sprintf("%03d", i)
		r.write("counter", content)
		r.save()
		require.Equal(t, []string{store.BlobHash([]byte(content))}, r.last.Files[0].Blobs)
	}
}

func TestWhatCannotBeKeptIsNamedAndCostsOnlyItself(t *testing.T) {
	for reason, spoil := range map[string]func(r *rig) error{
		"bad (it is a pipe":  func(r *rig) error { return syscall.Mkfifo(r.path("bad"), 0o644) },
		"bad (its name or t": func(r *rig) error { return os.Symlink("\xff", r.path("bad")) },
		"bad (it is past the limit of 2 GiB": func(r *rig) error {
			r.write("bad", "")
			return os.Truncate(r.path("bad"), 1<<40)
		},
	} {
		t.Run(reason, func(t *testing.T) {
			r := newRig(t)
			r.write("good", "1")
			require.NoError(t, spoil(r))
			assert.Equal(t, []string{"good"}, r.save())
			require.Len(t, r.last.LeftOut, 1)
			assert.Contains(t, r.last.LeftOut[0], reason)
		})
	}
}

func TestLockedFilesAndFoldersStopNothing(t *testing.T) {
	if os.Getuid() == 0 {
		t.Skip("permissions do not bind root")
	}
	r := newRig(t)
	r.write("locked", "1")
	r.write("read-only/deep/a", "2")
	for name, mode := range map[string]fs.FileMode{"locked": 0, "read-only": 0o500, "read-only/deep": 0o500} {
		require.NoError(t, os.Chmod(r.path(name), mode))
	}
	require.NoError(t, os.Chmod(r.dir, 0))
	assert.Equal(t, []string{"read-only/deep/a"}, r.save())
	assert.Equal(t, []string{"locked (permission denied)"}, r.last.LeftOut)

	assert.Empty(t, r.restore(r.last.Files...))
	lost, err := workspace.Add(t.Context(), r.dir, []store.File{r.file("read-only/b", "3")}, r.blobs)
	require.NoError(t, err)
	assert.Empty(t, lost)
	assert.Empty(t, r.restore())
	assert.Equal(t, map[string]string{"workspace": "/"}, contents(t, r.path("..")))
}

func TestTheLimitOnFilesCostsTheDeepestFirst(t *testing.T) {
	const limit = 1000
	workspace.LimitFiles(t, limit)
	r := newRig(t)
	r.write("z-report", "1")
	r.write("cache/0", "")
	for i := range limit {
		require.NoError(t, os.Link(r.path("cache/0"), r.path(fmt.Sprint("cache/x", i))))
	}
	assert.Contains(t, r.save(), "z-report")
	assert.Len(t, r.last.Files, limit)
	assert.Equal(t, []string{"cache (some or all of it is past the limit of 1000 files)"}, r.last.LeftOut)

	all, err := workspace.Folder(r.dir).List(t.Context(), ".")
	require.NoError(t, err)
	assert.Len(t, all.Files, limit+3, "the folder itself gives the rest")
	assert.Empty(t, all.LeftOut)
}

func TestTheListOfWhatIsLeftOutIsBounded(t *testing.T) {
	r := newRig(t)
	for i := range 100 {
		require.NoError(t, syscall.Mkfifo(r.path(fmt.Sprint(i)), 0o644))
	}
	r.save()
	require.Len(t, r.last.LeftOut, 21)
	assert.Equal(t, "and 80 more", r.last.LeftOut[20])
}

func TestSaveSurvivesACellThatChangesTheFolderMeanwhile(t *testing.T) {
	outside := newRig(t)
	outside.write("secret", "secret")
	for name, change := range map[string]func(name string) error{
		"a pipe":             func(name string) error { return syscall.Mkfifo(name, 0o644) },
		"a link to a folder": func(name string) error { return os.Symlink(outside.dir, name) },
		"a link to a file":   func(name string) error { return os.Symlink(outside.path("secret"), name) },
		"nothing":            func(string) error { return nil },
	} {
		t.Run("a folder becomes "+name, func(t *testing.T) {
			r := newRig(t)
			r.write("a/secret", "mine")
			r.write("b", "stored between finding the folder and reading it")
			r.before = func() error { return errors.Join(os.RemoveAll(r.path("a")), change(r.path("a"))) }
			assert.Equal(t, []string{"b"}, r.save())
		})
	}
	for name, size := range map[string]int64{"grows": 5 * workspace.BlobBytes, "shrinks": workspace.BlobBytes + 1} {
		t.Run("a file "+name, func(t *testing.T) {
			r := newRig(t)
			r.write("log", strings.Repeat("x", 2*workspace.BlobBytes))
			r.before = func() error { return os.Truncate(r.path("log"), size) }
			r.save()
			assert.Equal(t, min(size, 2*workspace.BlobBytes), r.last.Files[0].Size)
			assert.Empty(t, r.restore(r.last.Files...))
		})
	}
}

func TestSaveKeepsNoSetuidBitAndNoTimeThatJSONRefuses(t *testing.T) {
	r := newRig(t)
	r.write("a", "1")
	require.NoError(t, os.Chmod(r.path("a"), 0o755|fs.ModeSetuid))
	require.NoError(t, syscall.UtimesNano(r.path("a"), []syscall.Timespec{{Sec: 1 << 40}, {Sec: 1 << 40}}))
	assert.Equal(t, []string{"a"}, r.save())
	assert.Empty(t, r.save())
	assert.Equal(t, fs.FileMode(0o755), r.last.Files[0].Mode)
	_, err := json.Marshal(r.last)
	assert.NoError(t, err)
}

func TestSaveFailsWithoutItsFolderOrItsStore(t *testing.T) {
	r := newRig(t)
	_, err := workspace.Save(t.Context(), r.path("missing"), r.last, workspace.Given{}, 1, r.blobs)
	assert.ErrorIs(t, err, fs.ErrNotExist)

	r.write("a", "1")
	r.before = func() error { return errLocked }
	_, err = workspace.Save(t.Context(), r.dir, r.last, workspace.Given{}, 1, r.blobs)
	assert.ErrorIs(t, err, errLocked)
}

var errLocked = errors.New("the store is locked")

func BenchmarkSaveUnchanged(b *testing.B) {
	for _, files := range []int{0, 10, 1000} {
		b.Run(fmt.Sprint(files, " files"), func(b *testing.B) {
			r := newRig(b)
			for i := range files {
				r.write(fmt.Sprint(i), "content")
			}
			r.save()
			for b.Loop() {
				r.save()
			}
		})
	}
}

func TestARewriteThatKeepsSizeAndTimeIsSeen(t *testing.T) {
	r := newRig(t)
	for _, content := range []string{"one", "two"} {
		r.write("f", content)
		require.NoError(t, os.Chtimes(r.path("f"), time.Time{}, time.Unix(1e9, 0)))
		assert.Equal(t, []string{"f"}, r.save())
		assert.Equal(t, []string{store.BlobHash([]byte(content))}, r.last.Files[0].Blobs)
	}
}
