package starter

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/internal/job/blobfile"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/store"
)

// Upload stores files and folders for the session's workspace, where each will have its base name.
// It returns the value for [api.TurnInput.FilesBlob]. A link that is named is followed, and one
// inside a folder stays a link. Nothing is stored, and the error is an [ErrInvalid], if a path cannot be read,
// if two have one base name, or if together they hold more than 10,000 files or 2 GiB.
func (c *Client) Upload(ctx context.Context, session string, paths ...string) (filesBlob string, _ error) {
	if err := limits.CheckName(session); err != nil {
		return "", err
	}
	files, err := blobfile.PutLocal(ctx, c.store, session, paths...)
	if err != nil || len(files) == 0 {
		return "", err
	}
	list, err := json.Marshal(files)
	if err != nil {
		return "", fmt.Errorf("list the files: %w", err)
	}
	return c.store.PutBlob(ctx, session, list)
}

// ErrFileGone means that the store no longer has a file as it was listed. Either a newer snapshot
// has replaced it, and listing again finds that, or the store is damaged.
var ErrFileGone = errors.New("its content is no longer in the store")

// Files lists the session's workspace as of its latest snapshot, with what was handed in since.
// Cells chose the paths and the links, so trust neither.
func (c *Client) Files(ctx context.Context, session string) (store.Workspace, error) {
	// In this order, a file that moves on meanwhile, from inbox to transcript, is not missed.
	unread, err := c.store.Inbox(ctx, session)
	if err != nil {
		return store.Workspace{}, err
	}
	snapshot, err := orZero(c.store.Snapshot(ctx, session))
	if err != nil {
		return store.Workspace{}, err
	}
	w := snapshot.Workspace
	files := map[string]store.File{}
	note := func(newer []store.File) {
		for _, file := range newer {
			files[file.Path] = file
		}
	}
	note(w.Files)
	for event, err := range c.Events(ctx, session, w.Seq) {
		if err != nil {
			return store.Workspace{}, err
		}
		if message, ok := event.Body.(store.UserMessage); ok {
			note(message.Files)
		}
	}
	for _, message := range unread {
		note(message.Files)
	}
	w.Files = slices.SortedFunc(maps.Values(files), func(a, b store.File) int { return strings.Compare(a.Path, b.Path) })
	return w, nil
}

// CopyFile writes the content of a file that [Client.Files] listed to w, a piece at a time. It may
// have written some when it returns [ErrFileGone].
func (c *Client) CopyFile(ctx context.Context, session string, file store.File, w io.Writer) error {
	err := blobfile.Copy(ctx, c.store, session, file, w)
	if errors.Is(err, store.ErrNotFound) {
		return ErrFileGone
	}
	return err
}

// ReadFile returns the content of the session's file of that name, such as one in a turn's result.
// If there is no such regular file, the error wraps [fs.ErrNotExist].
func (c *Client) ReadFile(ctx context.Context, session, name string) ([]byte, error) {
	var gone []string
	for {
		w, err := c.Files(ctx, session)
		if err != nil {
			return nil, err
		}
		i := slices.IndexFunc(w.Files, func(file store.File) bool { return file.Path == name && file.Mode.IsRegular() })
		if i < 0 {
			return nil, fmt.Errorf("read %q: %w", name, fs.ErrNotExist)
		}
		var content bytes.Buffer
		err = c.CopyFile(ctx, session, w.Files[i], &content)
		if err == nil {
			return content.Bytes(), nil
		}
		if !errors.Is(err, ErrFileGone) || slices.Equal(gone, w.Files[i].Blobs) {
			return nil, fmt.Errorf("read %q: %w", name, err)
		}
		gone = w.Files[i].Blobs
	}
}
