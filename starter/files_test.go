package starter_test

import (
	"bytes"
	"context"
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/kernel/workspace"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/store/sqlite"
)

// newStore returns a store that has the session "s", and moves the test to an empty folder.
func newStore(t *testing.T) store.Store {
	t.Helper()
	s, err := sqlite.Open(t.Context(), filepath.Join(t.TempDir(), "store.db"))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	_, err = s.Claim(t.Context(), "s", "run", store.Profile{})
	require.NoError(t, err)
	t.Chdir(t.TempDir())
	return s
}

func TestWhatIsUploadedCanBeReadBackBeforeAnySnapshot(t *testing.T) {
	s := newStore(t)
	large := bytes.Repeat([]byte("\xff\r\n"), workspace.BlobBytes)
	require.NoError(t, os.MkdirAll("deep/data/empty", 0o755))
	require.NoError(t, os.WriteFile("deep/data/large", large, 0o444))
	require.NoError(t, os.Symlink("large", "deep/data/inner-link"))
	require.NoError(t, os.Symlink("deep/data/large", "named-link"))
	client := starter.New(nil, s, starter.Options{})

	blob, err := client.Upload(t.Context(), "s", "deep/data/", "named-link")
	require.NoError(t, err)
	list, err := s.Blob(t.Context(), "s", blob)
	require.NoError(t, err)
	message := store.InboxMessage{Key: "1"}
	require.NoError(t, json.Unmarshal(list, &message.Files))
	kinds := map[string]fs.FileMode{}
	for _, file := range message.Files {
		kinds[file.Path] = file.Mode.Type()
	}
	assert.Equal(t, map[string]fs.FileMode{"data": fs.ModeDir, "data/empty": fs.ModeDir, "data/inner-link": fs.ModeSymlink, "data/large": 0, "named-link": 0}, kinds)

	_, err = s.Deliver(t.Context(), "s", []store.InboxMessage{message})
	require.NoError(t, err)
	content, err := client.ReadFile(t.Context(), "s", "data/large")
	require.NoError(t, err)
	assert.Equal(t, store.BlobHash(large), store.BlobHash(content))
	_, err = client.ReadFile(t.Context(), "s", "data/inner-link")
	assert.ErrorIs(t, err, fs.ErrNotExist)
}

func TestUploadRefusesWhatAWorkspaceCouldNotKeep(t *testing.T) {
	client := starter.New(nil, newStore(t), starter.Options{})
	require.NoError(t, os.MkdirAll("a/a", 0o755))
	require.NoError(t, syscall.Mkfifo("a/pipe", 0o644))
	require.NoError(t, os.WriteFile("huge", nil, 0o644))
	require.NoError(t, os.Truncate("huge", workspace.MaxBytes+1))
	for want, paths := range map[string][]string{
		`cannot read "missing": no such file`: {"a/a", "missing"},
		`cannot read ""`:                      {""},
		`would both be "a"`:                   {"a/a", "a"},
		`"a/pipe" is a pipe`:                  {"a"},
		`"huge" is past the limit of 2 GiB`:   {"huge"},
	} {
		_, err := client.Upload(t.Context(), "s", paths...)
		assert.ErrorIs(t, err, starter.ErrInvalid)
		assert.ErrorContains(t, err, want)
	}
}

// busyStore lets something happen just before each blob is read.
type busyStore struct {
	store.Store
	meanwhile func()
}

func (s busyStore) Blob(ctx context.Context, session, hash string) ([]byte, error) {
	s.meanwhile()
	return s.Store.Blob(ctx, session, hash)
}

func TestReadFileGoesOnWithANewerSnapshot(t *testing.T) {
	s := newStore(t)
	save := func(content []byte) {
		file := store.File{Path: "report", Size: int64(len(content)), Blobs: []string{store.BlobHash(content)}}
		snapshot := store.Snapshot{Workspace: store.Workspace{Files: []store.File{file}}}
		require.NoError(t, s.SaveSnapshot(t.Context(), store.Fence{Session: "s", Run: "run"}, snapshot, [][]byte{content}))
	}
	save([]byte("old"))
	client := starter.New(nil, busyStore{s, func() { save([]byte("new")) }}, starter.Options{})
	content, err := client.ReadFile(t.Context(), "s", "report")
	require.NoError(t, err)
	assert.Equal(t, "new", string(content))
}

func TestReadFileGivesUpOnContentThatIsLost(t *testing.T) {
	s := newStore(t)
	lost := store.UserMessage{Files: []store.File{{Path: "report", Size: 1, Blobs: []string{"lost"}}}}
	_, err := s.Deliver(t.Context(), "s", []store.InboxMessage{{Key: "1", UserMessage: lost}})
	require.NoError(t, err)
	_, err = starter.New(nil, s, starter.Options{}).ReadFile(t.Context(), "s", "report")
	assert.ErrorIs(t, err, starter.ErrFileGone)
}
