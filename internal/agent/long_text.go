package agent

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job/blobfile"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

// This file keeps a text within a model's reach where a limit cuts it: the whole becomes a file of its workspace.

// keepWhole hands in a message's text as a file, if the model will be shown only its two ends.
func (s *session) keepWhole(ctx context.Context, message *store.UserMessage) error {
	if len(message.Text) <= MaxMessageBytes {
		return nil
	}
	name := fmt.Sprintf("message-%.8s.txt", store.BlobHash([]byte(message.Text)))
	file, err := s.putText(ctx, s.run.Session, name, message.Text)
	if err != nil {
		return err
	}
	message.Files = append(message.Files, file)
	message.Unshown = append(message.Unshown, fmt.Sprintf(
		"This message has %d bytes, so it is truncated: only the first and last %d KiB are shown to the model. The whole is in the workspace, as %q.",
		len(message.Text), MaxMessageBytes>>11, name))
	return nil
}

// wholeReport returns files for the parent of a child whose result has cut what it said, or its notes. Start
// is the transcript's head when the child's turn began.
func (s *session) wholeReport(ctx context.Context, start int64, result api.TurnResult) ([]store.File, error) {
	if s.row.Parent == "" {
		return nil, nil
	}
	var (
		said  []string
		notes string
	)
	err := eachEvent(ctx, s.Store, s.run.Session, start, s.head, func(event store.Event) {
		switch body := event.Body.(type) {
		case store.Speech:
			if body.Status == store.SpeechConfirmed {
				said = append(said, body.Text)
			}
		case store.ModelResponse:
			if body.Content != "" && llm.EndingOf(body.FinishReason) == llm.Complete {
				notes = body.Content
			}
		}
	})
	if err != nil {
		return nil, err
	}
	var files []store.File
	for _, part := range []struct{ name, whole, given string }{
		{"said", strings.Join(said, "\n\n"), strings.Join(result.Said, "\n\n")},
		{"notes", notes, result.Notes},
	} {
		if part.whole == part.given {
			continue
		}
		if _, err := s.Store.Session(ctx, s.row.Parent); errors.Is(err, store.ErrNotFound) {
			return nil, nil
		}
		name := fmt.Sprintf("child-%s-whole-%.8s.txt", part.name, store.BlobHash([]byte(part.whole)))
		file, err := s.putText(ctx, s.row.Parent, name, part.whole)
		if err != nil {
			return nil, err
		}
		files = append(files, file)
	}
	return files, nil
}

func (s *session) putText(ctx context.Context, session, name, text string) (store.File, error) {
	file := store.File{Path: name, Mode: 0o644, Size: int64(len(text))}
	return blobfile.Put(ctx, s.Store, session, file, strings.NewReader(text))
}
