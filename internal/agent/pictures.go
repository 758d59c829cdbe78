package agent

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/job/attachment"
	"github.com/dormouse/dormouse/internal/job/blobfile"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/kernel/workspace"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

// This file takes in the pictures and PDFs that the model is to see: a cell's, a tool's, and those that
// are handed in. One that cannot be shown costs only itself, and a note tells the model and the person why.

func notShown(name string, why error) string {
	return fmt.Sprintf("%q cannot be shown: %v.", name, why)
}

// takePictures stores what a cell showed. Its notes are for the model.
func (s *session) takePictures(ctx context.Context, k *kernel.Kernel, pictures []kernel.Picture) (shown []llm.Attachment, notes []string, _ error) {
	for _, picture := range pictures {
		data, err := k.ReadPicture(picture, attachment.MaxFileBytes+1)
		var prepared llm.Attachment
		if err == nil {
			prepared, err = attachment.Prepare(picture.Name, data)
		}
		if err != nil {
			notes = append(notes, notShown(picture.Name, err))
			continue
		}
		ctx, cancel := job.Uncancelled(ctx)
		kept, err := attachment.Put(ctx, s.Store, s.run.Session, prepared)
		cancel()
		if err != nil {
			return nil, nil, err
		}
		shown = append(shown, kept...)
	}
	return shown, notes, nil
}

// folder is the running cell's workspace.
func (h *host) folder() workspace.Folder {
	dir, _ := h.bench.Workspace(h.row.ID, h.running.Kernel)
	return workspace.Folder(dir)
}

// showHandedIn attaches each picture and PDF that came by itself, and not in a folder.
func (a *Agent) showHandedIn(ctx context.Context, session string, message *store.UserMessage) error {
	message.Attachments, message.Unshown = nil, nil
	for _, file := range message.Files {
		if strings.Contains(file.Path, "/") || !file.Mode.IsRegular() {
			continue
		}
		head, err := a.readStart(ctx, session, file, 1)
		if err != nil {
			return err
		}
		if attachment.Sniff(head) == "" && !attachment.Expected(file.Path) {
			continue
		}
		if len(message.Attachments) == attachment.MaxPerMessage {
			message.Unshown = append(message.Unshown, fmt.Sprintf("Only the first %d pictures and PDFs are shown.", attachment.MaxPerMessage))
			return nil
		}
		data, err := a.readStart(ctx, session, file, attachment.MaxFileBytes/workspace.BlobBytes+1)
		if err != nil {
			return err
		}
		prepared, err := attachment.Prepare(file.Path, data)
		if err != nil {
			message.Unshown = append(message.Unshown, notShown(file.Path, err))
			continue
		}
		kept, err := attachment.Put(ctx, a.Store, session, prepared)
		if err != nil {
			return err
		}
		message.Attachments = append(message.Attachments, kept...)
	}
	return nil
}

// readStart returns the first pieces of a stored file, or nothing if the store has lost one of those.
func (a *Agent) readStart(ctx context.Context, session string, file store.File, pieces int) ([]byte, error) {
	var data bytes.Buffer
	file.Blobs = file.Blobs[:min(len(file.Blobs), pieces)]
	err := blobfile.Copy(ctx, a.Store, session, file, &data)
	if errors.Is(err, store.ErrNotFound) {
		return nil, nil
	}
	return data.Bytes(), err
}
