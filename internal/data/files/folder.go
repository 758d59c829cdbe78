package files

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/internal/agent/carried"
	"github.com/dormouse/dormouse/store"
)

// FolderOf returns a session's folder, or nil if it has none. Begun means that a cell has run, so that it is too late for one.
func (r Reader) FolderOf(ctx context.Context, session string) (_ *store.Folder, begun bool, _ error) {
	unread, err := r.Store.Inbox(ctx, session) // It is read first, as a message moves from it to the transcript.
	if err != nil {
		return nil, false, err
	}
	var seen int64
	for event, err := range r.stored(session).client.Events(ctx, session, 0) {
		if errors.Is(err, store.ErrNotFound) {
			break
		} else if err != nil {
			return nil, false, err
		}
		if event.Seq > seen+1 {
			kept, err := carried.Pruned(ctx, r.Store, store.Session{Name: session, Pruned: event.Seq - 1})
			return kept.Folder, kept.Folder == nil, err
		}
		seen = event.Seq
		if message, ok := event.Body.(store.UserMessage); ok && message.Folder != nil {
			return message.Folder, false, nil
		}
		if result, ok := event.Body.(store.ToolResult); ok && result.Kernel != "" {
			return nil, true, nil
		}
	}
	for _, message := range unread {
		if message.Folder != nil {
			return message.Folder, false, nil
		}
	}
	return nil, false, nil
}

// sparingGit returns the files that would not land in a .git that the folder has already, and names each such .git.
// A session's copy of a repository would replace the user's settings, and take their branches back to when it was made.
func (f Folder) sparingGit(files []store.File, report *Report) []store.File {
	spared := map[string]bool{}
	return slices.DeleteFunc(slices.Clone(files), func(file store.File) bool {
		top, _, inGit := strings.Cut("/"+f.pathOf(file)+"/", "/.git/")
		if !inGit {
			return false
		}
		git := path.Join(".", top, ".git")
		if _, known := spared[git]; !known {
			_, err := f.Lstat(git)
			spared[git] = err == nil
			if spared[git] {
				report.LeftOut = append(report.LeftOut, git+" (the destination has its own: use `dormouse apply`, or copy to a new folder)")
			}
		}
		return spared[git]
	})
}
