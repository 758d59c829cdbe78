package agent

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"path"
	"strings"

	"github.com/dormouse/dormouse/internal/kernel/workspace"
	"github.com/dormouse/dormouse/store"
)

// fileFunctions tells of the cell's `workspace`, which a session with a folder will need.
//
//go:embed folder.md
var fileFunctions string

// describeFolder is what the system prompt says of the folder that the workspace is a copy of, if there is one.
func describeFolder(folder *store.Folder) string {
	if folder == nil {
		return ""
	}
	git := "It has no .git."
	if folder.Git {
		git = "It has .git, so git works there, and you need not commit."
	}
	parts := []string{fmt.Sprintf("Your workspace, where cells start, is a copy of the user's folder %q, without what git ignores. %s "+
		"Edit its files in place: the user will review your changes as a diff, so keep scratch files in TMPDIR.", path.Base(folder.Path), git)}
	parts = append(parts, fileFunctions)
	if len(folder.LeftOut) > 0 {
		parts = append(parts, "These could not be copied: "+strings.Join(folder.LeftOut, ", ")+".")
	}
	if folder.Instructions != "" {
		parts = append(parts, "Follow the folder's AGENTS.md:\n<AGENTS.md>\n"+folder.Instructions+"\n</AGENTS.md>")
	}
	if len(folder.MoreInstructions) > 0 {
		parts = append(parts, "Before you change a file, read and follow the AGENTS.md nearest above it: "+strings.Join(folder.MoreInstructions, ", ")+".")
	}
	return paragraphs(parts...)
}

// dropLateFolder takes the folder out of a message that comes after another folder, or after a cell. It would replace the
// agent's work. A client refuses to send one, so this is for two that race.
func (s *session) dropLateFolder(message *store.UserMessage, ahead []store.Event) {
	if message.Folder == nil {
		return
	}
	late := s.folder != nil || s.last.Seq > 0
	for _, event := range ahead {
		earlier, _ := event.Body.(store.UserMessage)
		late = late || earlier.Folder != nil
	}
	if late {
		message.Unshown = append(message.Unshown, fmt.Sprintf("The folder %q was not copied, as the session has a workspace already.", message.Folder.Path))
		message.Folder = nil
	}
}

// given returns all that was handed in, and the session's folder as the store keeps it.
func (s *session) given(ctx context.Context) (workspace.Given, store.Workspace, error) {
	given := workspace.Given{Files: s.handedInAfter(0)}
	if s.folder == nil {
		return given, store.Workspace{}, nil
	}
	blobs := &snapshotBlobs{session: s}
	origin, err := workspace.ReadOrigin(ctx, *s.folder, blobs)
	if err != nil && !errors.Is(err, workspace.ErrDamaged) {
		return given, store.Workspace{}, err
	}
	copied, err := workspace.Salvage(ctx, origin.Workspace, blobs)
	given.Folder, given.HasFolder = copied.Files, true
	return given, origin.Workspace, err
}

// folderAfter returns the files of the session's folder, if that came after an event.
func (s *session) folderAfter(ctx context.Context, seq int64) (files []store.File, notes []string, _ error) {
	if s.folder == nil || s.folderSeq <= seq {
		return nil, nil, nil
	}
	files, err := workspace.FolderFiles(ctx, *s.folder, &snapshotBlobs{session: s})
	if errors.Is(err, workspace.ErrDamaged) {
		return files, []string{"The workspace lacks some or all of the user's folder, as the store has lost the list of its files."}, nil
	}
	return files, nil, err
}
