package workspace_test

import (
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/kernel/workspace"
	"github.com/dormouse/dormouse/store"
)

func TestAFolderIsListedAndReadWithoutLeavingIt(t *testing.T) {
	r := newRig(t)
	r.write("a/b/c", "content")
	r.write("../secret", "secret")
	require.NoError(t, os.Symlink("..", r.path("up")))
	require.NoError(t, syscall.Mkfifo(r.path("pipe"), 0o644))
	folder := workspace.Folder(r.dir)

	for name, want := range map[string][]string{".": {"a", "a/b", "a/b/c", "up"}, "a/b": {"a/b", "a/b/c"}, "a/b/c": {"a/b/c"}, "up": {"up"}} {
		found, err := folder.List(t.Context(), name)
		require.NoError(t, err)
		assert.Equal(t, want, paths(found.Files))
	}
	for _, name := range []string{"missing", "../secret", "up/secret", "pipe/x", "a/b/c/d"} {
		_, err := folder.List(t.Context(), name)
		assert.ErrorIs(t, err, fs.ErrNotExist, name)
	}
	var out strings.Builder
	for _, name := range []string{"../secret", "up/secret", "pipe", "a"} {
		assert.Error(t, folder.Read(t.Context(), store.File{Path: name, Size: 1}, &out), name)
	}
	require.NoError(t, folder.Read(t.Context(), store.File{Path: "a/b/c", Size: 7}, &out))
	assert.Equal(t, "content", out.String())
}

func TestExportReplacesOnlyRegularFilesAndOnlyWhole(t *testing.T) {
	r := newRig(t)
	r.write("replaced", "old")
	r.write("failed", "old")
	r.write("folder/kept", "old")
	require.NoError(t, os.Symlink("..", r.path("up")))
	dest, err := os.OpenRoot(r.dir)
	require.NoError(t, err)
	defer dest.Close()
	export := func(file store.File, failure error) error {
		return workspace.Export(dest, file, func(w io.Writer) error {
			_, err := io.WriteString(w, "new")
			require.NoError(t, err)
			return failure
		})
	}

	assert.NoError(t, export(store.File{Path: "replaced"}, nil))
	assert.NoError(t, export(store.File{Path: "deep/file"}, nil))
	assert.ErrorIs(t, export(store.File{Path: "failed"}, errLocked), errLocked)
	for _, file := range []store.File{{Path: "folder"}, {Path: "up"}, {Path: "up/x"}, {Path: "../x"}, {Path: "link", Mode: fs.ModeSymlink, Link: "x"}} {
		assert.Error(t, export(file, nil), file.Path)
	}
	assert.Equal(t, map[string]string{
		"replaced": "new", "deep": "/", "deep/file": "new", "failed": "old", "folder": "/", "folder/kept": "old", "up": "-> ..",
	}, contents(t, r.dir))
	assert.NoFileExists(t, r.path("../x"))
}

func TestAPartOfAWorkspaceKeepsWhatMayBeLeftOutOfIt(t *testing.T) {
	w := store.Workspace{
		Files:   []store.File{{Path: "a", Mode: fs.ModeDir}, {Path: "a/b", Mode: fs.ModeDir}, {Path: "a/f"}, {Path: "ab", Mode: fs.ModeDir}},
		LeftOut: []string{"a (too many)", "a/b/pipe (a pipe)", "and 3 more"},
	}
	for name, want := range map[string][]string{
		".": w.LeftOut, "a": w.LeftOut, "a/b": w.LeftOut, "a/f": {}, "a/gone": {"a (too many)", "and 3 more"}, "ab": {"and 3 more"},
	} {
		assert.Equal(t, want, workspace.Under(w, name).LeftOut, name)
	}
	assert.Equal(t, []string{"a", "a/b", "a/f"}, paths(workspace.Under(w, "a").Files))
}
