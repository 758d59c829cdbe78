// Package blobfile moves the content of a session's files into the store's blobs, and out of them. It writes to no
// workspace: package workspace does.
package blobfile

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"

	"github.com/dormouse/dormouse/internal/kernel/workspace"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

// Session is one session's blobs, as a [workspace.Blobs]. What it puts stays as long as the session.
type Session struct {
	Store store.Blobs
	Name  string
}

// Has reports false, since it does not know.
func (Session) Has(string) bool { return false }

// Put is [store.Blobs.PutBlob].
func (s Session) Put(ctx context.Context, data []byte) (string, error) {
	return s.Store.PutBlob(ctx, s.Name, data)
}

// Get is [store.Blobs.Blob], and counts a damaged blob as missing.
func (s Session) Get(ctx context.Context, hash string) ([]byte, error) {
	data, err := s.Store.Blob(ctx, s.Name, hash)
	if errors.Is(err, store.ErrDamaged) {
		return nil, store.ErrNotFound
	}
	return data, err
}

// Put stores the next file.Size bytes of r under a session's blobs, and returns the file with its
// pieces. If r has fewer, the error is [io.ErrUnexpectedEOF].
func Put(ctx context.Context, blobs store.Blobs, session string, file store.File, r io.Reader) (store.File, error) {
	for left := file.Size; left > 0; left -= workspace.BlobBytes {
		piece := make([]byte, min(left, workspace.BlobBytes))
		if _, err := io.ReadFull(r, piece); errors.Is(err, io.EOF) {
			return file, io.ErrUnexpectedEOF
		} else if err != nil {
			return file, err
		}
		hash, err := blobs.PutBlob(ctx, session, piece)
		if err != nil {
			return file, err
		}
		file.Blobs = append(file.Blobs, hash)
	}
	return file, nil
}

// Copy writes the content of a file that [Put] stored to w, a piece at a time. A piece that is missing or damaged is
// [store.ErrNotFound].
func Copy(ctx context.Context, blobs store.Blobs, session string, file store.File, w io.Writer) error {
	for _, hash := range file.Blobs {
		piece, err := Session{blobs, session}.Get(ctx, hash)
		if err != nil {
			return err
		}
		if store.BlobHash(piece) != hash {
			return store.ErrNotFound
		}
		if _, err := w.Write(piece); err != nil {
			return err
		}
	}
	return nil
}

// ShownPrefix starts the name of each file that [Shown] returns.
const ShownPrefix = "shown_"

// Shown returns an attachment as a file, under a name that no other has.
func Shown(a llm.Attachment) store.File {
	name := fmt.Sprintf("%s%.12s.%s", ShownPrefix, a.SHA256, path.Base(a.MediaType))
	return store.File{Path: name, Mode: 0o644, Size: a.Size, Blobs: []string{a.SHA256}}
}

// InEvent returns the files whose content an event keeps in blobs: those that were handed in, shown or sent.
func InEvent(body store.Body) (files []store.File) {
	var shown []llm.Attachment
	switch body := body.(type) {
	case store.UserMessage:
		files, shown = slices.Clip(body.Files), body.Attachments
	case store.ToolResult:
		shown = body.Attachments
	case store.Speech:
		files = body.Files
	}
	for _, a := range shown {
		files = append(files, Shown(a))
	}
	return files
}
