package workspace_test

import (
	"bytes"
	"encoding/json"
	"io/fs"
	"os"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/dormouse/dormouse/internal/kernel/workspace"
	"github.com/dormouse/dormouse/internal/testkit/seeded"
	"github.com/dormouse/dormouse/store"
)

func (r *rig) restore(files ...store.File) (lost []string) {
	r.t.Helper()
	lost, err := workspace.Restore(r.t.Context(), r.dir, store.Workspace{Files: files}, r.blobs)
	require.NoError(r.t, err)
	return lost
}

// meddle does what a cell might. Much of it fails, as a cell's attempts would.
func meddle(t *rapid.T, root *os.Root) {
	names := rapid.Custom(func(t *rapid.T) string {
		return path.Join(rapid.SliceOfN(rapid.SampledFrom([]string{"a", "a.b", "鼠 \n", "-"}), 1, 3).Draw(t, "elements")...)
	})
	name := names.Draw(t, "name")
	_ = root.MkdirAll(path.Dir(name), 0o755)
	switch rapid.IntRange(0, 6).Draw(t, "action") {
	case 0, 1:
		size := rapid.SampledFrom([]int{0, 1, 2, 3, 100, 4096, workspace.BlobBytes, workspace.BlobBytes + 1}).Draw(t, "size")
		_ = root.WriteFile(name, bytes.Repeat([]byte{rapid.Byte().Draw(t, "byte")}, size), 0o644)
	case 2:
		_ = root.Mkdir(name, 0o755)
	case 3:
		_ = root.Symlink(rapid.SampledFrom([]string{"a", "..", "../../x", "/nowhere"}).Draw(t, "target"), name)
	case 4:
		_ = root.RemoveAll(name)
	case 5:
		_ = root.Chmod(name, 0o700|fs.FileMode(rapid.IntRange(0, 0o77).Draw(t, "mode")))
	case 6:
		at := time.Unix(0, rapid.Int64Range(-1e18, 1e18).Draw(t, "time"))
		_ = root.Chtimes(name, at, at)
	}
}

func TestSaveThenRestoreGivesTheSameTree(t *testing.T) {
	seeded.Check(t, func(rt *rapid.T) {
		r, other := newRig(t), newRig(t)
		other.blobs = r.blobs
		root, err := os.OpenRoot(r.dir)
		require.NoError(rt, err)
		defer root.Close()
		for range 2 {
			for range rapid.IntRange(0, 8).Draw(rt, "changes") {
				meddle(rt, root)
			}
			r.save()
			manifest, err := json.Marshal(r.last)
			require.NoError(rt, err)
			other.last = store.Workspace{}
			require.NoError(rt, json.Unmarshal(manifest, &other.last))

			require.Empty(rt, other.restore(other.last.Files...))
			require.Equal(rt, tree(rt, r.dir), tree(rt, other.dir))
			require.Empty(rt, other.save(), "a restored file is not a written one")
		}
	})
}

func TestADamagedFileCostsOnlyItself(t *testing.T) {
	r := newRig(t)
	missing, corrupt, short, long := r.file("missing", "1"), r.file("corrupt", "2"), r.file("short", "3"), r.file("long", "4")
	delete(r.data, missing.Blobs[0])
	r.data[corrupt.Blobs[0]] = []byte("X")
	short.Size++
	long.Size--
	assert.Equal(t, []string{"missing", "corrupt", "short", "long"}, r.restore(missing, corrupt, r.file("good", "5"), short, long))
	assert.Equal(t, map[string]string{"good": "5"}, contents(t, r.dir))
}

func TestAFailedRestoreLeavesTheOldTreeAndTheNextClearsUp(t *testing.T) {
	r := newRig(t)
	r.write("old", "1")
	r.before = func() error { return errLocked }
	_, err := workspace.Restore(t.Context(), r.dir, store.Workspace{Files: []store.File{r.file("new", "2")}}, r.blobs)
	require.ErrorIs(t, err, errLocked)
	assert.Equal(t, map[string]string{"workspace": "/", "workspace/old": "1"}, contents(t, r.path("..")))

	r.write("../.workspace.new/half", "left by a crash")
	r.write("../.workspace.old/half", "left by a crash")
	r.before = func() error { return nil }
	r.restore(r.file("new", "2"))
	assert.Equal(t, map[string]string{"workspace": "/", "workspace/new": "2"}, contents(t, r.path("..")))
}

func TestNoManifestLeadsOutOfTheWorkspace(t *testing.T) {
	r := newRig(t)
	setuid := r.file("setuid", "x")
	setuid.Mode = 0o755 | fs.ModeSetuid
	bad := []store.File{
		r.file("../escaped", "x"), r.file(r.path("../absolute"), "x"), r.file(".", "x"), r.file("", "x"), r.file("a\x00", "x"),
		r.file(strings.Repeat("n", 300), "x"), {Path: "pipe", Mode: fs.ModeNamedPipe}, {Path: "huge", Size: 1 << 40},
	}
	lost := r.restore(append(bad, store.File{Path: "up", Mode: fs.ModeSymlink, Link: ".."}, r.file("up/through", "x"), setuid)...)
	assert.Equal(t, paths(bad), lost)
	assert.Equal(t, map[string]string{"workspace": "/", "workspace/up": "/", "workspace/up/through": "x", "workspace/setuid": "x"}, contents(t, r.path("..")))
	info, err := os.Stat(r.path("setuid"))
	require.NoError(t, err)
	assert.Equal(t, fs.FileMode(0o755), info.Mode())
}

func TestAddReplacesWhatIsInItsWayAndNothingElse(t *testing.T) {
	r, outside := newRig(t), newRig(t)
	outside.write("theirs", "theirs")
	r.write("was-folder/inner", "old")
	r.write("was-file", "old")
	r.write("joined/kept", "old")
	r.write("damaged", "old")
	require.NoError(t, os.Symlink(outside.path("theirs"), r.path("file-link")))
	require.NoError(t, os.Symlink(outside.dir, r.path("folder-link")))

	lost, err := workspace.Add(t.Context(), r.dir, []store.File{
		r.file("was-folder", "new"), r.file("was-file/inner", "new"), r.file("file-link", "new"), r.file("folder-link/theirs", "new"),
		{Path: "joined", Mode: fs.ModeDir | 0o755}, r.file("joined/added", "new"), {Path: "damaged", Size: 1, Blobs: []string{"gone"}},
	}, r.blobs)
	require.NoError(t, err)
	assert.Equal(t, []string{"damaged"}, lost)
	assert.Equal(t, map[string]string{
		"was-folder": "new", "was-file": "/", "was-file/inner": "new", "file-link": "new", "folder-link": "/", "folder-link/theirs": "new",
		"joined": "/", "joined/kept": "old", "joined/added": "new", "damaged": "old",
	}, contents(t, r.dir))
	assert.Equal(t, map[string]string{"theirs": "theirs"}, contents(t, outside.dir))
}
