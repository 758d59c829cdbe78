package store

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"io/fs"
	"slices"
	"time"
)

// Snapshot is what brings a session's Python back in a new process, on any host. Its two halves can
// be of different ages: files can be saved when the kernel is gone, and variables cannot.
type Snapshot struct {
	Variables Variables `json:"variables"`
	Workspace Workspace `json:"workspace"`
	// KeepEarlier asks [Snapshots.SaveSnapshot] to keep the snapshots of earlier cells. It is not stored.
	KeepEarlier bool `json:"-"`
}

// Age says which cells a snapshot's halves are of, by the Seq of their results.
type Age struct {
	Variables int64 `json:"variables"`
	Workspace int64 `json:"workspace"`
}

// Seq is that of the newer half. No two snapshots that a session keeps have the same.
func (a Age) Seq() int64 { return max(a.Variables, a.Workspace) }

// Age returns the snapshot's age.
func (s Snapshot) Age() Age { return Age{Variables: s.Variables.Seq, Workspace: s.Workspace.Seq} }

// Variables is a kernel's namespace, as it was after one cell.
type Variables struct {
	// Execution is that cell, and Seq its result's place in the transcript. Both are zero if no
	// variables were ever saved.
	Execution string `json:"execution_id,omitempty"`
	Seq       int64  `json:"seq,omitempty"`
	// Manifest is the kernel's own. Only a kernel of the same session, or of a fork, reads it.
	Manifest json.RawMessage `json:"manifest,omitempty"`
	Blobs    []string        `json:"blobs,omitempty"`
}

// Workspace is a session's files, as they were after the event whose Seq this is.
type Workspace struct {
	Seq int64 `json:"seq,omitempty"`
	// Files is in order of Path. A stored snapshot of more than 256 has Pages and Blobs in its place, which
	// starter.Client.Files reads.
	Files []File `json:"files,omitempty"`
	// Pages are the blobs that list the files, and Blobs those that hold their content.
	Pages []string `json:"pages,omitempty"`
	Blobs []string `json:"blobs,omitempty"`
	// LeftOut names what was in the workspace and is not in Files, each with the reason.
	LeftOut []string `json:"left_out,omitempty"`
}

// File is a file, folder or link in a workspace.
type File struct {
	// Path is relative to the workspace, with slashes.
	Path    string      `json:"path"`
	Mode    fs.FileMode `json:"mode"`
	Size    int64       `json:"size,omitempty"`
	ModTime time.Time   `json:"mod_time,omitzero"`
	// Stamp is the file system's own time of the last change, in Unix nanoseconds. Unlike ModTime
	// it cannot be set, so it tells a rewritten file from one that is untouched.
	Stamp int64 `json:"stamp,omitempty"`
	// Link is a link's target, as text. The worker never follows it out of the workspace.
	Link string `json:"link,omitempty"`
	// Blobs holds a file's content, in order.
	Blobs []string `json:"blobs,omitempty"`
	// Pack, if set, is a blob that has a small file's content at Offset, among that of others. Blobs is then
	// only the content's hash.
	Pack   string `json:"pack,omitempty"`
	Offset int64  `json:"offset,omitempty"`
	// Written is the Seq of the first snapshot that had the file as a cell last left it. It is 0 for
	// a file that was handed in and has not changed.
	Written int64 `json:"written,omitempty"`
}

// Folder is a folder of the user's that a workspace began as a copy of. Its size does not depend on the folder's.
type Folder struct {
	// Path is absolute, on the machine that it was copied from.
	Path string `json:"path"`
	// Origin is the blob that lists what was copied.
	Origin string `json:"origin"`
	// Files counts the files and links outside .git.
	Files int `json:"files"`
	// Git means that the copy is a git repository.
	Git bool `json:"git,omitempty"`
	// Instructions is the text of its AGENTS.md, and MoreInstructions names the first of those further down.
	Instructions     string   `json:"instructions,omitempty"`
	MoreInstructions []string `json:"more_instructions,omitempty"`
	// LeftOut names the first of the things that were not copied though git does not ignore them, each with the reason.
	LeftOut []string `json:"left_out,omitempty"`
}

// Blobs returns the set of blobs that the snapshot needs.
func (s Snapshot) Blobs() map[string]bool {
	needed := map[string]bool{}
	for _, hash := range slices.Concat(s.Variables.Blobs, s.Workspace.Pages, s.Workspace.Blobs) {
		needed[hash] = true
	}
	for _, file := range s.Workspace.Files {
		if file.Pack != "" {
			needed[file.Pack] = true
			continue
		}
		for _, hash := range file.Blobs {
			needed[hash] = true
		}
	}
	return needed
}

// BlobHash returns the name that data is stored under.
func BlobHash(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}
