package files

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"github.com/dormouse/dormouse/internal/data/sessions"
	"github.com/dormouse/dormouse/internal/job/blobfile"
	"github.com/dormouse/dormouse/store"
)

// Content is one regular file, ready to be read.
type Content struct {
	store.File
	from source
}

// Copy writes the file's content to w, a piece at a time.
func (c Content) Copy(ctx context.Context, w io.Writer) error { return c.from.Read(ctx, c.File, w) }

// List returns the files, folders and links of a session's workspace, in order of path.
func (r Reader) List(ctx context.Context, session string) ([]store.File, error) {
	found, err := r.find(ctx, session, ".")
	return found.listed.Files, err
}

// Open is [Reader.Find] for one regular file. For a folder, a link or a path outside the workspace, its error wraps
// [fs.ErrNotExist] too.
func (r Reader) Open(ctx context.Context, session, name string) (Content, error) {
	if !blobfile.IsPath(name) {
		return Content{}, fs.ErrNotExist
	}
	found, err := r.find(ctx, session, name)
	if err != nil {
		return Content{}, err
	}
	return pick(found.listed.Files, name, found.source)
}

// OpenSent returns a file of a message, as it was when the message was sent. No file of the workspace can pass for it.
func (r Reader) OpenSent(ctx context.Context, session, speechID, name string) (Content, error) {
	row, err := r.Store.Session(ctx, session)
	if err != nil {
		return Content{}, err
	}
	for event, err := range sessions.Backward(ctx, r.Store, session, row.Head+1) {
		if err != nil {
			return Content{}, err
		}
		if _, sent := event.Body.(store.Speech); sent && event.ID == speechID {
			return pick(blobfile.InEvent(event.Body), name, r.stored(session))
		}
	}
	return Content{}, fmt.Errorf("message %q: %w", speechID, fs.ErrNotExist)
}

// OpenHeld returns a file that a hold would send.
func (r Reader) OpenHeld(hold store.FollowUp, name string) (Content, error) {
	return pick(hold.Files, name, r.stored(hold.Session))
}

func pick(files []store.File, name string, from source) (Content, error) {
	i := slices.IndexFunc(files, func(file store.File) bool { return file.Path == name && file.Mode.IsRegular() })
	if i < 0 {
		return Content{}, fmt.Errorf("file %q: %w", name, fs.ErrNotExist)
	}
	return Content{files[i], from}, nil
}
