package workspace

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/store"
)

// The most that the user's folder may hold, with its .git. A workspace has room for more.
const (
	MaxFolderFiles = 400_000
	MaxFolderBytes = 16 << 30
)

// Origin is the user's folder as it was copied. Its JSON is the blob that [store.Folder.Origin] names.
type Origin struct {
	store.Workspace
	// Prefix is the folder's path in a repository whose root is above it, with a final slash.
	Prefix string `json:"prefix,omitempty"`
	// Ignore holds the rules that apply to the folder and are in none of its files, the weakest first.
	Ignore []IgnoreFile `json:"ignore,omitempty"`
	// IgnoreCase is git's setting of that name.
	IgnoreCase bool `json:"ignore_case,omitempty"`
}

// An IgnoreFile is git's rules for Dir, which is relative to the repository's root.
type IgnoreFile struct {
	Dir   string `json:"dir,omitempty"`
	Rules []byte `json:"rules"`
}

// ReadOrigin returns a folder as it was copied, or [ErrDamaged]. [Load] gives its files.
func ReadOrigin(ctx context.Context, folder store.Folder, blobs Blobs) (origin Origin, _ error) {
	data, err := getBlob(ctx, folder.Origin, blobs)
	if err == nil && json.Unmarshal(data, &origin) != nil {
		err = ErrDamaged
	}
	return origin, err
}

// FolderFiles returns the files of a folder as it was copied, or those that are left and [ErrDamaged].
func FolderFiles(ctx context.Context, folder store.Folder, blobs Blobs) ([]store.File, error) {
	origin, err := ReadOrigin(ctx, folder, blobs)
	if err != nil {
		return nil, err
	}
	loaded, err := Load(ctx, origin.Workspace, blobs)
	return loaded.Files, err
}

// Given is what the user has handed in.
type Given struct {
	// Folder is what the workspace began as a copy of, in order of path. It may be empty though HasFolder is set.
	Folder    []store.File
	HasFolder bool
	Files     []store.File
}

// Find returns the file of that name among files that are in order of path.
func Find(files []store.File, name string) (_ store.File, found bool) {
	i, found := slices.BinarySearchFunc(files, name, func(file store.File, name string) int { return strings.Compare(file.Path, name) })
	if !found {
		return store.File{}, false
	}
	return files[i], true
}

// InGit reports whether a path is a .git, or is in one.
func InGit(name string) bool {
	for part := range strings.SplitSeq(name, "/") {
		if part == ".git" {
			return true
		}
	}
	return false
}
