// Package sqlite keeps dormouse's store in one SQLite file, which the processes of one machine may
// share. It stores records and does not interpret them: the meaning of each method is in package
// store.
package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/dormouse/dormouse/store"
)

const (
	maxReaders = 4
	// lockTimeout is how long a call waits for another process to let go of the file.
	lockTimeout = 30 * time.Second
)

// Store is a [store.Store] in a SQLite file. Reads never wait for a write.
type Store struct {
	path     string
	format   int
	lockWait time.Duration

	db      *sql.DB
	writer  *pool // of one, so that writers queue here, in order, and do not poll for the file's lock
	readers *pool
}

var _ store.Store = (*Store)(nil)

// Open opens the store at path. It creates one that only this user can read if there is none, and
// brings an older format up to date. It refuses a newer format, and any other kind of file.
//
// Opening a store that is up to date writes nothing, and does not wait for a writer.
func Open(ctx context.Context, path string) (*Store, error) {
	migrations, err := readMigrations()
	if err != nil {
		return nil, err
	}
	return open(ctx, path, migrations)
}

func open(ctx context.Context, path string, migrations []string) (*Store, error) {
	path, err := filepath.Abs(path)
	if err == nil {
		err = create(path)
	}
	if err != nil {
		return nil, fmt.Errorf("create the store: %w: choose a folder that you can write to", err)
	}
	db, err := sql.Open("sqlite", dataSource(path))
	if err != nil {
		return nil, fmt.Errorf("store %s: %w", path, err)
	}
	s := &Store{
		path:     path,
		format:   len(migrations),
		lockWait: lockTimeout,
		db:       db,
		writer:   newPool(db, 1),
		readers:  newPool(db, maxReaders),
	}
	if err := s.migrate(ctx, migrations); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Close waits for the calls under way, and closes the file. Later calls fail.
func (s *Store) Close() error {
	return s.explain(errors.Join(s.readers.close(), s.writer.close(), s.db.Close()))
}

// creating keeps this process from using a new file until its creator has closed it. Closing any
// descriptor of a file drops every POSIX lock that the process holds on it, SQLite's included.
var creating sync.Mutex

// create makes the file if it is absent, because SQLite would let everyone read it. SQLite gives
// its -wal and -shm files the same mode.
func create(path string) error {
	creating.Lock()
	defer creating.Unlock()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return file.Close()
}

func dataSource(path string) string {
	options := url.Values{
		"mode": {"rw"},
		"_pragma": {
			"busy_timeout(50)",             // Nothing can cancel this wait, so Store.use does the long one.
			"journal_size_limit(16777216)", // One large blob does not leave a large log for good.
			"fullfsync(on)",                // On macOS, a plain fsync stops at the drive's cache.
		},
	}
	return (&url.URL{Scheme: "file", Path: path, RawQuery: options.Encode()}).String()
}
