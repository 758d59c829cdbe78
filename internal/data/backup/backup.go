// Package backup writes a data folder's databases to one archive, and reads them back. It changes
// none of them, and needs no engine.
//
// An archive is a gzipped tar file. Its first entry is a [Manifest], and the files follow in its order.
package backup

import (
	"errors"
	"fmt"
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

// ErrRefused marks a failure that lies in what was asked for, such as an archive that is not sound.
var ErrRefused = errors.New("refused")

type refusalError struct{ error }

func (refusalError) Is(target error) bool { return target == ErrRefused }

func refusef(format string, args ...any) error { return refusalError{fmt.Errorf(format, args...)} }

// Manifest says what an archive holds.
type Manifest struct {
	Format int `json:"format"`
	// Version is that of the dormouse which wrote it.
	Version   string    `json:"version"`
	CreatedAt time.Time `json:"created_at"`
	// Files is in the order in which they were copied.
	Files []File `json:"files"`
	// LeftOut names, by session, what is in a workspace and not in the archive. Only [Write] gives it.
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
