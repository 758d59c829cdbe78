package folder_test

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/data/files"
	"github.com/dormouse/dormouse/internal/data/folder"
	"github.com/dormouse/dormouse/internal/job/blobfile"
	"github.com/dormouse/dormouse/internal/kernel/workspace"
	"github.com/dormouse/dormouse/internal/text/textfile"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/store/sqlite"
)

// A rig is a store, and a user with a home of their own.
type rig struct {
	*testing.T
	folder.Folders
	home, database string
}

func newRig(t *testing.T) rig {
	t.Helper()
	return rigOn(t, filepath.Join(t.TempDir(), "store.db"))
}

func rigOn(t *testing.T, database string) rig {
	t.Helper()
	db, err := sqlite.Open(t.Context(), database)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, db.Close()) })
	r := rig{T: t, database: database, Folders: folder.Folders{Reader: files.Reader{Store: db, DataDir: t.TempDir()}}}
	r.home = r.dir()
	t.Setenv("HOME", r.home)
	t.Setenv("XDG_CONFIG_HOME", "")
	t.Setenv("GIT_CONFIG_NOSYSTEM", "1")
	return r
}

func (r rig) dir() string {
	dir, err := filepath.EvalSymlinks(r.TempDir())
	require.NoError(r, err)
	return dir
}

// sh runs a script in a folder, and returns what it prints.
func sh(t require.TestingT, dir, script string) string {
	cmd := exec.Command("/bin/sh", "-ec", script)
	cmd.Dir = dir
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s\n%s", script, output)
	return string(output)
}

// A session has its workspace on another host, so it is read from its snapshots.
type session struct {
	rig
	name      string
	folder    *store.Folder
	notes     []string
	workspace string
	fence     store.Fence
	saved     store.Workspace
}

// start copies a folder into a new session, and plays the worker's part.
func (r rig) start(dir string, handedIn ...string) *session {
	s := &session{rig: r, name: rand.Text(), workspace: r.dir()}
	var err error
	s.folder, s.notes, err = r.Copy(r.Context(), s.name, dir, textfile.UTF8)
	require.NoError(r, err)
	s.fence = store.Fence{Session: s.name, Run: "run"}
	_, err = r.Store.Claim(r.Context(), s.name, s.fence.Run, store.Profile{})
	require.NoError(r, err)

	message := store.UserMessage{Folder: s.folder}
	for _, name := range handedIn {
		file, err := blobfile.Put(r.Context(), r.Store, s.name, store.File{Path: name, Mode: 0o644, Size: 5}, strings.NewReader("given"))
		require.NoError(r, err)
		message.Files = append(message.Files, file)
	}
	s.commit(message, api.StatusCompleted)
	lost, err := workspace.Add(r.Context(), s.workspace, append(s.given().Folder, message.Files...), s.blobs())
	require.NoError(r, err)
	require.Empty(r, lost)
	return s
}

func (s *session) blobs() workspace.Blobs { return blobfile.Session{Store: s.Store, Name: s.name} }

func (s *session) given() workspace.Given {
	copied, err := workspace.FolderFiles(s.Context(), *s.folder, s.blobs())
	require.NoError(s, err)
	return workspace.Given{Folder: copied, HasFolder: true}
}

func (s *session) commit(body store.Body, status api.Status) {
	event := store.Event{ID: rand.Text(), Body: body}
	_, err := s.Store.Append(s.Context(), store.Commit{Fence: s.fence, Events: []store.Event{event}, State: &api.State{Status: status}})
	require.NoError(s, err)
	s.fence.Head++
}

// cell runs a script in the workspace, and saves a snapshot.
func (s *session) cell(script string) {
	if script != "" {
		sh(s, s.workspace, script)
	}
	s.commit(store.ToolResult{Kernel: "elsewhere"}, api.StatusCompleted)
	var err error
	s.saved, err = workspace.Save(s.Context(), s.workspace, s.saved, s.given(), s.fence.Head, s.blobs())
	require.NoError(s, err)
	require.NoError(s, s.Store.SaveSnapshot(s.Context(), s.fence, store.Snapshot{Workspace: s.saved}, nil))
}

func (s *session) diff() (folder.Changes, []byte) {
	changes, err := s.Changes(s.Context(), s.name)
	require.NoError(s, err)
	var patch bytes.Buffer
	omitted, err := changes.Patch(s.Context(), &patch, false)
	require.NoError(s, err)
	require.Empty(s, omitted)
	return changes, patch.Bytes()
}

func (s *session) apply() (folder.Applied, error) { return s.Apply(s.Context(), s.name) }

func kinds(changes []folder.Change) (lines []string) {
	for _, change := range changes {
		lines = append(lines, change.Kind()+" "+change.Path)
	}
	return lines
}

// tree maps each file and link under dir to what git knows of it.
func tree(t require.TestingT, dir string) map[string]string {
	found := map[string]string{}
	require.NoError(t, filepath.Walk(dir, func(name string, info fs.FileInfo, err error) error {
		if err != nil || info.IsDir() {
			return err
		}
		if target, err := os.Readlink(name); err == nil {
			found[name[len(dir)+1:]] = "-> " + target
			return nil
		}
		content, err := os.ReadFile(name)
		found[name[len(dir)+1:]] = fmt.Sprintf("%t %s", info.Mode()&0o100 != 0, content)
		return err
	}))
	return found
}
