// Package backend opens the store that a user has named. It alone tells a SQLite file from a MongoDB URL.
package backend

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/store/mongo"
	"github.com/dormouse/dormouse/store/sqlite"
)

// Location is the path of a SQLite file, or a MongoDB URL. It prints without the URL's secrets.
type Location string

// Check refuses the URL of any other kind of database. It may hold a password, so it is not shown.
func (l Location) Check() error {
	if file := l.File(); strings.Contains(file, "://") || strings.HasPrefix(file, "mongodb:") || strings.HasPrefix(file, "mongodb+srv:") {
		return errors.New("dormouse does not support this kind of store: give a mongodb:// or mongodb+srv:// URL, or the path of a SQLite file")
	}
	return nil
}

// Remote reports whether the store is a database server, which other machines may use too. Its URL may
// hold a password.
func (l Location) Remote() bool {
	return strings.HasPrefix(string(l), "mongodb://") || strings.HasPrefix(string(l), "mongodb+srv://")
}

// File returns the path, or "" for a remote store.
func (l Location) File() string {
	if l.Remote() {
		return ""
	}
	return string(l)
}

// Files returns all that hold the store's data on this machine.
func (l Location) Files() []string {
	if file := l.File(); file != "" {
		return []string{file, file + "-wal", file + "-shm", file + "-journal"}
	}
	return nil
}

func (l Location) String() string {
	if l.Remote() {
		return mongo.Redact(string(l))
	}
	return l.File()
}

// Absent reports whether the store is a file that has yet to be made.
func (l Location) Absent() bool {
	_, err := os.Stat(l.File())
	return l.File() != "" && errors.Is(err, fs.ErrNotExist)
}

// Open opens the store, and creates it if need be.
func (l Location) Open(ctx context.Context) (store.Store, error) {
	if l.Remote() {
		return orNil(mongo.Open(ctx, string(l)))
	}
	return orNil(sqlite.Open(ctx, l.File()))
}

// orNil keeps a nil pointer out of the interface.
func orNil(s store.Store, err error) (store.Store, error) {
	if err != nil {
		return nil, err
	}
	return s, nil
}

// A fileStore keeps the space of what was deleted until it is told to give it back. A server sees to that itself.
type fileStore interface {
	Vacuum(ctx context.Context) error
	Tidy(ctx context.Context, before time.Time) error
}

// Shrink gives the space of what was deleted back to the disk, if the store needs to be told. Writers hardly wait.
func Shrink(ctx context.Context, s store.Store) error {
	if file, ok := s.(fileStore); ok {
		return file.Tidy(ctx, time.Time{})
	}
	return nil
}

// Vacuum rewrites a store that [Shrink] cannot shrink yet, if it is one. Writers wait meanwhile.
func Vacuum(ctx context.Context, s store.Store) error {
	if file, ok := s.(fileStore); ok {
		return file.Vacuum(ctx)
	}
	return nil
}

// Imported counts what [Import] has copied.
type Imported = mongo.Imported

// ErrOccupied says that the target of an [Import] holds other data of the same names.
var ErrOccupied = mongo.ErrOccupied

// Import copies all of a store that is a file to a remote one, and reads it back.
func Import(ctx context.Context, to, from store.Store) (Imported, error) {
	target, isRemote := to.(*mongo.Store)
	source, isFile := from.(*sqlite.Store)
	if !isRemote || !isFile {
		return Imported{}, fmt.Errorf("copy a %T to a %T: %w", from, to, errors.ErrUnsupported)
	}
	return target.Import(ctx, source)
}

// movedSuffix names the file beside a SQLite store that says where it has moved to.
const movedSuffix = ".moved"

// MovedError says that a SQLite store has been copied to MongoDB, and may be behind it.
type MovedError struct{ From, To Location }

func (e *MovedError) Error() string {
	return fmt.Sprintf("%s was migrated to %s, and lacks all that has happened there: "+
		"name that store, with any password, under `store` in the config file or in DORMOUSE_STORE. "+
		"To go back to the file as it was, delete %s", e.From, e.To, e.From.File()+movedSuffix)
}

// MarkMoved has [Location.CheckNotMoved] fail from now on.
func (l Location) MarkMoved(to Location) error {
	return os.WriteFile(l.File()+movedSuffix, []byte(to.String()+"\n"), 0o600)
}

// CheckNotMoved returns a [*MovedError] for a store that has moved.
func (l Location) CheckNotMoved() error {
	if l.File() == "" {
		return nil
	}
	to, err := os.ReadFile(l.File() + movedSuffix)
	if err != nil {
		return nil //nolint:nilerr // As a rule there is no such file. If its folder is at fault, opening the store says so.
	}
	return &MovedError{From: l, To: Location(strings.TrimSpace(string(to)))}
}
