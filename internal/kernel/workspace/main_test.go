package workspace_test

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/kernel/workspace"
	"github.com/dormouse/dormouse/store"
)

// blobs is a store in memory.
type blobs struct {
	data map[string][]byte
	puts int
	// before runs in each Put and Get, and its error is theirs.
	before func() error
}

func newBlobs() *blobs { return &blobs{data: map[string][]byte{}, before: func() error { return nil }} }

func (b *blobs) Has(hash string) bool { return b.data[hash] != nil }

func (b *blobs) Put(_ context.Context, data []byte) (string, error) {
	if err := b.before(); err != nil {
		return "", err
	}
	b.puts++
	b.data[store.BlobHash(data)] = data
	return store.BlobHash(data), nil
}

func (b *blobs) Get(_ context.Context, hash string) ([]byte, error) {
	if !b.Has(hash) {
		return nil, store.ErrNotFound
	}
	return b.data[hash], b.before()
}

// file returns the record of a small file, whose content it stores.
func (b *blobs) file(name, content string) store.File {
	hash := store.BlobHash([]byte(content))
	b.data[hash] = []byte(content)
	return store.File{Path: name, Mode: 0o644, Size: int64(len(content)), Blobs: []string{hash}}
}

// A rig is a workspace, its store and its latest snapshot.
type rig struct {
	*blobs
	t    testing.TB
	dir  string
	last store.Workspace
}

func newRig(t testing.TB) *rig {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "workspace")
	require.NoError(t, os.Mkdir(dir, 0o700))
	return &rig{blobs: newBlobs(), t: t, dir: dir}
}

func (r *rig) path(name string) string { return filepath.Join(r.dir, name) }

func (r *rig) write(name, content string) {
	r.t.Helper()
	require.NoError(r.t, os.MkdirAll(filepath.Dir(r.path(name)), 0o755))
	require.NoError(r.t, os.WriteFile(r.path(name), []byte(content), 0o644))
}

// save takes the next snapshot, and returns the files written since the last.
func (r *rig) save(given ...store.File) []string {
	r.t.Helper()
	before := r.last.Seq
	var err error
	r.last, err = workspace.Save(r.t.Context(), r.dir, r.last, workspace.Given{Files: given}, before+1, r.blobs)
	require.NoError(r.t, err)
	r.last, err = workspace.Load(r.t.Context(), r.last, r.blobs)
	require.NoError(r.t, err)
	return workspace.Written(r.last, before)
}

func paths(files []store.File) (names []string) {
	for _, file := range files {
		names = append(names, file.Path)
	}
	return names
}

// contents maps each path under dir to its content: "/" for a folder, and "-> target" for a link.
func contents(t require.TestingT, dir string) map[string]string {
	return scan(t, dir, func(_ fs.FileInfo, content string) string { return content })
}

// tree is contents with all else that a snapshot keeps.
func tree(t require.TestingT, dir string) map[string]string {
	return scan(t, dir, func(info fs.FileInfo, content string) string {
		if info.Mode().Type() == fs.ModeSymlink {
			return content
		}
		return fmt.Sprint(info.Mode(), " ", info.ModTime().UnixNano(), " ", store.BlobHash([]byte(content)))
	})
}

func scan(t require.TestingT, dir string, describe func(fs.FileInfo, string) string) map[string]string {
	found := map[string]string{}
	require.NoError(t, filepath.Walk(dir, func(name string, info fs.FileInfo, err error) error {
		if err != nil || name == dir {
			return err
		}
		content := []byte("/")
		if info.Mode().IsRegular() {
			content, err = os.ReadFile(name)
		} else if target, notLink := os.Readlink(name); notLink == nil {
			content = []byte("-> " + target)
		}
		found[name[len(dir)+1:]] = describe(info, string(content))
		return err
	}))
	return found
}
