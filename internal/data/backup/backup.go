// Package backup writes a data folder's databases to one archive, and reads them back. It changes
// none of them, and needs no engine. A failure that lies in what was asked for, such as an archive that is
// not sound, is a [limits.ErrInvalid].
//
// An archive is a gzipped tar file. Its first entry is a [Manifest], and the files follow in its order.
package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"time"
)

const (
	// format rises when an older dormouse could not restore an archive.
	format = 1

	manifestName     = "manifest.json"
	maxManifestBytes = 4 << 20
	// maxFileBytes is SQLite's own limit. It keeps the sum of a manifest's sizes from overflowing.
	maxFileBytes = 1 << 44
)

// The names of the databases, in an archive as in a data folder.
const (
	TemporalFile = "temporal.db"
	StoreFile    = "store.db"
	knowledgeDir = "kb"
)

// allowed matches all that an archive may hold, so that no entry can lead out of the data folder.
var allowed = regexp.MustCompile(`^(temporal|store|kb/[\pL\pN][\pL\pM\pN_-]*)\.db$`)

// Manifest says what an archive holds.
type Manifest struct {
	Format int `json:"format"`
	// Version is that of the dormouse which wrote it.
	Version   string    `json:"version"`
	CreatedAt time.Time `json:"created_at"`
	// Files is in the order in which they were copied.
	Files []File `json:"files"`
	// LeftOut names what is in a workspace and not in the archive, for each session that lacks data so. Only [Write] sets it.
	LeftOut map[string][]string `json:"-"`
}

// File is one database.
type File struct {
	Name   string `json:"name"`
	Size   int64  `json:"size"`
	SHA256 string `json:"sha256"`
}

// Has reports whether the archive holds a file.
func (m Manifest) Has(name string) bool {
	return slices.ContainsFunc(m.Files, func(f File) bool { return f.Name == name })
}

// Size is that of all the files, unpacked.
func (m Manifest) Size() (bytes int64) {
	for _, file := range m.Files {
		bytes += file.Size
	}
	return bytes
}

func (m Manifest) check() error {
	if m.Format < 1 || len(m.Files) == 0 {
		return errors.New("its manifest is not dormouse's")
	}
	seen := map[string]bool{}
	for _, file := range m.Files {
		if !allowed.MatchString(file.Name) || seen[file.Name] || file.Size < 0 || file.Size > maxFileBytes {
			return fmt.Errorf("its manifest lists %.80q, which no backup holds", file.Name)
		}
		seen[file.Name] = true
	}
	return nil
}

// create makes a new file that only this user can read, and returns once it is on disk.
func create(path string, fill func(io.Writer) error) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	err = fill(file)
	if err == nil {
		err = file.Sync()
	}
	return cmp.Or(err, file.Close())
}

// copyFile writes a file's content to w.
func copyFile(ctx context.Context, w io.Writer, path string) (int64, error) {
	file, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	return io.Copy(w, interruptible{ctx, file})
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return cmp.Or(dir.Sync(), dir.Close())
}

// interruptible lets Ctrl-C end a long copy.
type interruptible struct {
	ctx context.Context
	r   io.Reader
}

func (i interruptible) Read(p []byte) (int, error) {
	if err := i.ctx.Err(); err != nil {
		return 0, err
	}
	return i.r.Read(p)
}
