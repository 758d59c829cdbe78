package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"

	"github.com/dormouse/dormouse/llm"
)

// PutFile stores the next file.Size bytes of r under a session's blobs, and returns the file with its
// pieces. If r has fewer, the error is [io.ErrUnexpectedEOF].
func PutFile(ctx context.Context, blobs Blobs, session string, file File, r io.Reader) (File, error) {
	for left := file.Size; left > 0; left -= BlobBytes {
		piece := make([]byte, min(left, BlobBytes))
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

// CopyFile writes a stored file's content to w, a piece at a time. A piece that is missing or damaged is
// [ErrNotFound].
func CopyFile(ctx context.Context, blobs Blobs, session string, file File, w io.Writer) error {
	for _, hash := range file.Blobs {
		piece, err := blobs.Blob(ctx, session, hash)
		if err != nil && !errors.Is(err, ErrDamaged) {
			return err
		}
		if err != nil || BlobHash(piece) != hash {
			return ErrNotFound
		}
		if _, err := w.Write(piece); err != nil {
			return err
		}
	}
	return nil
}

// ShownPrefix starts the name of each [ShownFile].
const ShownPrefix = "shown_"

// ShownFile returns an attachment as a file, under a name that no other has.
func ShownFile(a llm.Attachment) File {
	name := fmt.Sprintf("%s%.12s.%s", ShownPrefix, a.SHA256, path.Base(a.MediaType))
	return File{Path: name, Mode: 0o644, Size: a.Size, Blobs: []string{a.SHA256}}
}

// FilesOf returns the files whose content an event keeps in blobs: those that were handed in, shown or sent.
func FilesOf(body Body) (files []File) {
	var shown []llm.Attachment
	switch body := body.(type) {
	case UserMessage:
		files, shown = slices.Clip(body.Files), body.Attachments
	case ToolResult:
		shown = body.Attachments
	case Speech:
		files = body.Files
	}
	for _, a := range shown {
		files = append(files, ShownFile(a))
	}
	return files
}
