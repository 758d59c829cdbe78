package starter

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/internal/job/blobfile"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/internal/kernel/workspace"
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
	return blobfile.PutLocal(ctx, c.store, session, nil, paths...)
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
	w, err := c.savedFiles(ctx, session)
	if err != nil {
		return store.Workspace{}, err
	}
	var messages []store.UserMessage
	for event, err := range c.Events(ctx, session, w.Seq) {
		if err != nil {
			return store.Workspace{}, err
		}
		if message, ok := event.Body.(store.UserMessage); ok {
			messages = append(messages, message)
		}
	}
	for _, message := range unread {
		messages = append(messages, message.UserMessage)
	}
	var newer []store.File
	for _, message := range messages {
		if message.Folder != nil {
			copied, err := workspace.FolderFiles(ctx, *message.Folder, c.blobs(session))
			if err != nil {
				return store.Workspace{}, fmt.Errorf("list the session's folder: %w", err)
			}
			newer = append(newer, copied...)
		}
		newer = append(newer, message.Files...)
	}
	if len(newer) > 0 {
		files := map[string]store.File{}
		for _, file := range slices.Concat(w.Files, newer) {
			files[file.Path] = file
		}
		w.Files = slices.SortedFunc(maps.Values(files), func(a, b store.File) int { return strings.Compare(a.Path, b.Path) })
	}
	return w, nil
}

// savedFiles returns the files of the latest snapshot, even if a newer one replaces that while its list is read.
func (c *Client) savedFiles(ctx context.Context, session string) (store.Workspace, error) {
	var damaged []string
	for {
		snapshot, err := orZero(c.store.Snapshot(ctx, session))
		if err != nil {
			return store.Workspace{}, err
		}
		if slices.Equal(damaged, snapshot.Workspace.Pages) {
			return workspace.Salvage(ctx, snapshot.Workspace, c.blobs(session))
		}
		w, err := workspace.Load(ctx, snapshot.Workspace, c.blobs(session))
		if !errors.Is(err, workspace.ErrDamaged) {
			return w, err
		}
		damaged = snapshot.Workspace.Pages
	}
}

func (c *Client) blobs(session string) blobfile.Session {
	return blobfile.Session{Store: c.store, Name: session}
}

// CopyFile writes the content of a file that [Client.Files] listed to w, a piece at a time. It may
// have written some when it returns [ErrFileGone].
func (c *Client) CopyFile(ctx context.Context, session string, file store.File, w io.Writer) error {
	err := c.reader.Copy(ctx, file, c.blobs(session), w)
	if errors.Is(err, workspace.ErrDamaged) {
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
