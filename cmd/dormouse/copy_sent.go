package main

import (
	"cmp"
	"context"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/internal/job/blobfile"
	"github.com/dormouse/dormouse/store"
)

// transcriptFiles is the files that a session's transcript keeps: each picture that its model was shown, and a
// folder for each message that it sent with files, which has the message's id.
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

// withSent adds to a turn's written files those that it sent after the event with this Seq. A file's name goes
// to the version that was last sent, as the speech refers to that. Each other version is in others, under the
// id of its message, or under "unsent".
func withSent(ctx context.Context, source storedFiles, after int64, written []store.File) (files, others []store.File, _ error) {
	type version struct {
		store.File
		folder string
	}
	var versions []version
	for _, file := range written {
		versions = append(versions, version{file, "unsent"})
	}
	for event, err := range source.client.Events(ctx, source.session, after) {
		if err != nil {
			return nil, nil, err
		}
		if speech, _ := event.Body.(store.Speech); speech.Status == store.SpeechConfirmed {
			for _, file := range speech.Files {
				versions = append(versions, version{file, cmp.Or(speech.Hold, event.ID)})
			}
		}
	}
	copied := map[string][][]string{} // the contents so far, by path
	for _, v := range slices.Backward(versions) {
		contents := copied[v.Path]
		switch {
		case len(contents) == 0:
			files = append(files, v.File)
		case !slices.ContainsFunc(contents, func(blobs []string) bool { return slices.Equal(blobs, v.Blobs) }):
			others = append(others, under(v.folder, v.File)...)
		}
		copied[v.Path] = append(contents, v.Blobs)
	}
	slices.Reverse(files)
	return files, others, nil
}
