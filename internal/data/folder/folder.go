// Package folder copies a folder of the user's into a session, finds what the agent has changed in the copy, and makes
// those changes in the folder. It runs git only to read the user's own settings, and never on what a cell wrote.
package folder

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/internal/data/files"
	"github.com/dormouse/dormouse/internal/job/blobfile"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/internal/kernel/workspace"
	"github.com/dormouse/dormouse/internal/text/phrase"
	"github.com/dormouse/dormouse/starter"
)

// Folders works with the folders of one store's sessions.
type Folders struct {
	files.Reader
	// Hidden are the paths that no cell may read, with no link in them. They are neither copied nor written to.
	Hidden []string
}

// Resolve returns the absolute path, with no link in it, of a folder that can be copied.
func Resolve(dir string, hidden []string) (string, error) {
	if dir == "" {
		return "", limits.Invalidf("it is empty: name a folder, such as .")
	}
	path, err := realPath(dir)
	if err != nil {
		return "", blobfile.Unreadable(dir, err)
	}
	switch {
	case !isDir(path):
		return "", limits.Invalidf("%s is not a folder: hand in a file with --file", phrase.Quote(dir))
	case path == "/":
		return "", limits.Invalidf("the root folder cannot be copied: name a folder in it")
	case withinAny(path, hidden):
		return "", limits.Invalidf("%s is hidden from cells, as dormouse's data and keys are: name another folder", phrase.Quote(dir))
	case workspace.InGit(path) || isGitDir(path):
		return "", limits.Invalidf("%s is git's own folder: name a working tree", phrase.Quote(dir))
	}
	return path, nil
}

func realPath(path string) (string, error) {
	if !filepath.IsAbs(path) {
		here, err := os.Getwd()
		if err != nil {
			return "", err
		}
		path = here + "/" + path // Not Join, which would take ".." after a link for its parent.
	}
	return filepath.EvalSymlinks(path)
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func withinAny(path string, dirs []string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool {
		rest, ok := strings.CutPrefix(path, dir)
		return ok && (rest == "" || rest[0] == '/')
	})
}

func (f Folders) blobs(session string) blobfile.Session {
	return blobfile.Session{Store: f.Store, Name: session}
}

func (f Folders) client() *starter.Client { return starter.New(nil, f.Store, starter.Options{}) }
