// Package files reads a session's files, and copies them to a folder of the user's. Cells chose their paths and
// contents, so it follows no link and writes nothing outside that folder. It never changes a session.
package files

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/internal/job/blobfile"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/kernel/workspace"
	"github.com/dormouse/dormouse/internal/text/phrase"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

// ErrLeftOut means that a snapshot lacks a file, and some that the workspace had.
var ErrLeftOut = errors.New("it is not in the snapshot")

// A Reader knows the places where sessions' files are: a store, and the workspaces in one host's data folder.
type Reader struct {
	Store   store.Store
	DataDir string
}

// Split reads SESSION:PATH. Both halves may have colons, and the longest name of a session wins. If no
// session fits, it returns the shortest name and [store.ErrNotFound].
func (r Reader) Split(ctx context.Context, both string) (session, name string, _ error) {
	if !strings.Contains(both, ":") {
		return "", "", limits.Invalidf("%s is not SESSION:PATH: cp copies out of a session, and `dormouse run --file` hands files in", phrase.Quote(both))
	}
	session, err := both, store.ErrNotFound
	for errors.Is(err, store.ErrNotFound) && strings.Contains(session, ":") {
		session = session[:strings.LastIndex(session, ":")]
		_, err = r.Store.Session(ctx, session)
	}
	return session, both[len(session)+1:], err
}

// Found is a file, or a folder with all that is in it.
type Found struct {
	name   string
	listed store.Workspace
	source source
	// hasFolder means that the session works on a copy of a folder of the user's.
	hasFolder bool
}

// Find looks a path up in a session's workspace, and then among the files that its transcript keeps. It
// prefers the workspace on this host to the latest snapshot, since that has even what a cell is writing now.
func (r Reader) Find(ctx context.Context, session, name string) (Found, error) {
	name = path.Clean(name)
	if !fs.ValidPath(name) {
		return Found{}, limits.Invalidf("%s is not a path in the workspace: give one that is relative to it, such as report.md", phrase.Quote(name))
	}
	found, err := r.find(ctx, session, name)
	switch {
	case errors.Is(err, errMayBePruned):
		return found, limits.Invalidf("%s has no %s, and what its pruned steps showed or sent is gone: `dormouse cp %s DIR` copies all that it has",
			phrase.Quote(session), phrase.Quote(name), phrase.Quote(session+":."))
	case errors.Is(err, fs.ErrNotExist):
		return found, limits.Invalidf("%s has no %s: `dormouse cp %s DIR` copies all that it has", phrase.Quote(session), phrase.Quote(name), phrase.Quote(session+":."))
	case err != nil:
		return found, fmt.Errorf("read %s: %w", phrase.Quote(session+":"+name), err)
	case !found.isFolder() && !found.listed.Files[0].Mode.IsRegular():
		return found, limits.Invalidf("%s is a link to %s, and links are not copied: name the file itself", phrase.Quote(name), phrase.Quote(found.listed.Files[0].Link))
	}
	return found, nil
}

var errMayBePruned = fmt.Errorf("%w, or was pruned", fs.ErrNotExist)

func (r Reader) find(ctx context.Context, session, name string) (Found, error) {
	row, err := r.Store.Session(ctx, session)
	if err != nil {
		return Found{}, err
	}
	folder, here, err := r.WorkspaceOf(row)
	if err != nil {
		return Found{}, err
	}
	original, _, err := r.FolderOf(ctx, session)
	if err != nil {
		return Found{}, err
	}
	var from source = r.stored(session)
	if here && !r.hasNewUploads(ctx, row) {
		from = folder
	}
	listed, err := from.List(ctx, name)
	if err != nil {
		transcript := transcriptFiles{r.stored(session)}
		if kept, err := transcript.List(ctx, name); !errors.Is(err, fs.ErrNotExist) {
			return Found{name: name, listed: kept, source: transcript}, err
		}
	}
	if errors.Is(err, fs.ErrNotExist) && row.Pruned > 0 {
		err = errMayBePruned
	}
	return Found{name: name, listed: listed, source: from, hasFolder: original != nil}, err
}

func (f Found) isFolder() bool { return f.name == "." || f.listed.Files[0].Mode.IsDir() }

// Write writes a file's content to w. It refuses a folder.
func (f Found) Write(ctx context.Context, w io.Writer) error {
	if f.isFolder() {
		return limits.Invalidf("%s is a folder, and standard output takes one file: name a file, or a folder as DEST", phrase.Quote(f.name))
	}
	file := f.listed.Files[0]
	if err := f.source.Read(ctx, file, w); err != nil {
		return fmt.Errorf("read %s: %w: try again", phrase.Quote(file.Path), err)
	}
	return nil
}

// WorkspaceOf returns a session's workspace on this host, and whether the session's last cell ran in it.
func (r Reader) WorkspaceOf(row store.Session) (_ workspace.Folder, here bool, _ error) {
	bench, err := kernel.New(kernel.Config{Dir: r.DataDir})
	if err != nil {
		return "", false, err
	}
	defer bench.Close()
	dir, here := bench.Workspace(row.ID, row.Kernel)
	return workspace.Folder(dir), here, nil
}

// hasNewUploads reports whether files were handed in since the session's last cell. Those are only
// in the store, until the next cell needs them.
func (r Reader) hasNewUploads(ctx context.Context, row store.Session) bool {
	const page = 50
	for head := row.Head; head > row.Pruned; head -= page {
		events, _ := r.Store.Events(ctx, row.Name, max(0, head-page), int(min(head, page))) // If the store fails, the workspace is read.
		for _, event := range slices.Backward(events) {
			switch body := event.Body.(type) {
			case store.UserMessage:
				if len(body.Files) > 0 {
					return true
				}
			case store.ToolResult:
				if body.Kernel != "" {
					return false
				}
			}
		}
	}
	return false
}

// A source is where a session's files are read from: a [workspace.Folder], [storedFiles] or [transcriptFiles].
type source interface {
	// List returns the file of that name, or the folder and then all that is in it.
	List(ctx context.Context, name string) (store.Workspace, error)
	Read(ctx context.Context, file store.File, w io.Writer) error
}

// storedFiles is a session's latest snapshot, with what was handed in since.
type storedFiles struct {
	client  *starter.Client
	session string
}

func (r Reader) stored(session string) storedFiles {
	return storedFiles{starter.New(nil, r.Store, starter.Options{}), session}
}

func (s storedFiles) List(ctx context.Context, name string) (store.Workspace, error) {
	w, err := s.client.Files(ctx, s.session)
	if err != nil || name == "." {
		return w, err
	}
	w = workspace.Under(w, name)
	switch {
	case len(w.Files) > 0:
		return w, nil
	case len(w.LeftOut) > 0:
		return w, fmt.Errorf("%w, which leaves out %s", ErrLeftOut, w.LeftOut[0])
	}
	return w, fs.ErrNotExist
}

func (s storedFiles) Read(ctx context.Context, file store.File, w io.Writer) error {
	return s.client.CopyFile(ctx, s.session, file, w)
}

// transcriptFiles is the files that a session's transcript keeps: each picture that its model was shown, and a
// folder for each message that it sent with files, which has the message's id for its name.
type transcriptFiles struct{ storedFiles }

func (t transcriptFiles) List(ctx context.Context, name string) (store.Workspace, error) {
	for event, err := range t.client.Events(ctx, t.session, 0) {
		if err != nil {
			return store.Workspace{}, err
		}
		files := blobfile.InEvent(event.Body)
		if _, sent := event.Body.(store.Speech); sent && len(files) > 0 {
			files = append([]store.File{{Path: event.ID, Mode: fs.ModeDir | 0o755}}, under(event.ID, files...)...)
		}
		files = slices.DeleteFunc(slices.Clone(files), func(file store.File) bool { return !strings.HasPrefix(file.Path+"/", name+"/") })
		if _, handedIn := event.Body.(store.UserMessage); len(files) > 0 && (!handedIn || strings.HasPrefix(name, blobfile.ShownPrefix)) {
			return store.Workspace{Files: files}, nil
		}
	}
	return store.Workspace{}, fs.ErrNotExist
}

// under returns files as they would be in a folder.
func under(folder string, files ...store.File) []store.File {
	moved := slices.Clone(files)
	for i := range moved {
		moved[i].Path = path.Join(folder, moved[i].Path)
	}
	return moved
}
