package files_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/data/files"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/store/sqlite"
)

// session has a colon, as SESSION:PATH allows.
const session = "team:alice"

// fixture is a store with one session, whose cells ran on another host.
type fixture struct {
	files.Reader
	t     *testing.T
	fence *store.Fence
}

func newFixture(t *testing.T) fixture {
	t.Helper()
	s, err := sqlite.Open(t.Context(), filepath.Join(t.TempDir(), "store.db"))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	for _, name := range []string{"team", session} {
		_, err = s.Claim(t.Context(), name, "run", store.Profile{})
		require.NoError(t, err)
	}
	return fixture{files.Reader{Store: s, DataDir: t.TempDir()}, t, &store.Fence{Session: session, Run: "run"}}
}

func (f fixture) file(path, content string, written int64) store.File {
	blob, err := f.Store.PutBlob(f.t.Context(), session, []byte(content))
	require.NoError(f.t, err)
	return store.File{Path: path, Mode: 0o644, Size: int64(len(content)), Blobs: []string{blob}, Written: written}
}

func (f fixture) say(id string, sent ...store.File) {
	speech := store.Event{ID: id, Body: store.Speech{Status: store.SpeechConfirmed, Files: sent}}
	_, err := f.Store.Append(f.t.Context(), store.Commit{Fence: *f.fence, Events: []store.Event{speech}})
	require.NoError(f.t, err)
	f.fence.Head++
}

func (f fixture) save(w store.Workspace) {
	require.NoError(f.t, f.Store.SaveSnapshot(f.t.Context(), *f.fence, store.Snapshot{Workspace: w}, nil))
}

// contents returns each file under dir, by its path there.
func contents(t *testing.T, dir string) map[string]string {
	t.Helper()
	all := map[string]string{}
	require.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(filepath.Join(dir, path))
		all[path] = string(content)
		return err
	}))
	return all
}

func TestTheLongestNameOfASessionWins(t *testing.T) {
	f := newFixture(t)
	for both, want := range map[string][2]string{"team:alice:a:b": {session, "a:b"}, "team:bob:a": {"team", "bob:a"}} {
		name, path, err := f.Split(t.Context(), both)
		require.NoError(t, err)
		assert.Equal(t, want, [2]string{name, path})
	}
	name, _, err := f.Split(t.Context(), "nobody:a:b")
	assert.ErrorIs(t, err, store.ErrNotFound)
	assert.Equal(t, "nobody", name)
}

func TestACopyGoesWhereCpWouldPutIt(t *testing.T) {
	f := newFixture(t)
	f.say("say_a", f.file("a.txt", "as sent", 1))
	f.save(store.Workspace{Seq: 1, Files: []store.File{
		f.file("a.txt", "A", 1), {Path: "d", Mode: fs.ModeDir | 0o755}, f.file("d/b.txt", "B", 1), {Path: "d/link", Mode: fs.ModeSymlink, Link: "../a.txt"},
	}})
	for _, tt := range []struct {
		path, dest string
		want       map[string]string
	}{
		{"a.txt", "", map[string]string{"a.txt": "A"}},
		{"a.txt", "/new", map[string]string{"new": "A"}},
		{"./d/b.txt", "/new/", map[string]string{"new/b.txt": "B"}},
		{"d", "", map[string]string{"d/b.txt": "B"}},
		{"d", "/new", map[string]string{"new/b.txt": "B"}},
		{".", "/new", map[string]string{"new/a.txt": "A", "new/d/b.txt": "B"}},
		{"say_a", "/new", map[string]string{"new/a.txt": "as sent"}},
	} {
		dir := t.TempDir()
		found, err := f.Find(t.Context(), session, tt.path)
		require.NoError(t, err)
		report, err := found.Copy(t.Context(), dir+tt.dest)
		require.NoError(t, err)
		assert.Equal(t, tt.want, contents(t, dir), "%s to %q", tt.path, tt.dest)
		assert.Len(t, report.Files, len(tt.want))
		assert.False(t, report.LacksData(), "a link has no data")
	}
	for path, want := range map[string]string{"../x": "not a path in the workspace", "none": "has no none", "d/link": "is a link to ../a.txt", "d": "is a folder"} {
		found, err := f.Find(t.Context(), session, path)
		if err == nil {
			err = found.Write(t.Context(), new(strings.Builder))
		}
		assert.ErrorIs(t, err, starter.ErrInvalid)
		assert.ErrorContains(t, err, want)
	}
}

func TestATurnsCopyHasWhatItWroteAndEachVersionThatItSent(t *testing.T) {
	f := newFixture(t)
	f.say("say_old", f.file("old.txt", "old", 1))
	start, err := f.MarkTurn(t.Context(), session)
	require.NoError(t, err)
	f.say("say_1", f.file("chart", "first", 2))
	f.say("say_2", f.file("chart", "second", 3))
	f.save(store.Workspace{Seq: 3, LeftOut: []string{"huge.bin (it is past the limit)"}, Files: []store.File{
		f.file("chart", "third", 3), f.file("named.txt", "named", 1), f.file("new.txt", "new", 3), f.file("old.txt", "old", 1),
	}})

	dir := t.TempDir()
	out, err := files.OpenFolder(dir)
	require.NoError(t, err)
	defer out.Close()
	report, err := f.CopyTurn(t.Context(), start, []string{"named.txt"}, out)
	require.NoError(t, err)
	assert.Equal(t, map[string]string{"chart": "second", "say_1/chart": "first", "unsent/chart": "third", "named.txt": "named", "new.txt": "new"}, contents(t, dir))
	assert.Equal(t, []string{"say_1/chart", "unsent/chart"}, report.Versions)
	assert.True(t, report.LacksData())
}

func TestWhatATurnWrotePastTheLimitsIsCopiedFromItsHost(t *testing.T) {
	f := newFixture(t)
	row, err := f.Store.Session(t.Context(), session)
	require.NoError(t, err)
	dir := filepath.Join(f.DataDir, "workspaces", row.ID)
	require.NoError(t, errors.Join(os.MkdirAll(dir, 0o700), os.Mkdir(f.DataDir+"/kernels", 0o700), os.Symlink("here", f.DataDir+"/kernels/host")))
	require.NoError(t, os.WriteFile(dir+"/unsaved", []byte("U"), 0o600))
	_, err = f.Store.BeginExecution(t.Context(), *f.fence, store.Execution{ID: "cell", Kernel: "here-1"})
	require.NoError(t, err)
	start, err := f.MarkTurn(t.Context(), session)
	require.NoError(t, err)
	f.save(store.Workspace{Seq: 1, Files: []store.File{f.file("saved", "S", 1)}, LeftOut: []string{"unsaved (it is past the limit)"}})

	out, err := files.OpenFolder(t.TempDir())
	require.NoError(t, err)
	defer out.Close()
	report, err := f.CopyTurn(t.Context(), start, nil, out)
	require.NoError(t, err)
	assert.False(t, report.LacksData())
	assert.Equal(t, map[string]string{"saved": "S", "unsaved": "U"}, contents(t, out.Name()))
}

func TestAFileThatASnapshotLeftOutIsNotCalledMissing(t *testing.T) {
	f := newFixture(t)
	f.save(store.Workspace{Seq: 1, LeftOut: []string{"later (some or all of it is past the limit of 500000 files)"}})
	_, err := f.Find(t.Context(), session, "later/report")
	require.ErrorContains(t, err, "past the limit of 500000 files")
	assert.NotErrorIs(t, err, starter.ErrInvalid)
}
