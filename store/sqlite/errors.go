package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/dormouse/dormouse/store"
)

const foreignAdvice = "move it away, or choose another path for the store"

// advice says what a person can do about each of SQLite's failures.
var advice = map[int]string{
	sqlite3.SQLITE_BUSY:     "another process has kept it locked: end that process, such as a sqlite3 shell or a suspended dormouse",
	sqlite3.SQLITE_FULL:     "free some space on its disk",
	sqlite3.SQLITE_IOERR:    "check that its disk is sound, is local and has free space",
	sqlite3.SQLITE_CANTOPEN: "check that it is a file, and that you can write to it and to its folder",
	sqlite3.SQLITE_READONLY: "check that you can write to it and to its folder",
	sqlite3.SQLITE_CORRUPT:  "restore it from a backup, or move it away to start afresh",
	sqlite3.SQLITE_NOTADB:   "this is not a dormouse store: " + foreignAdvice,
}

// outcomes are the errors that say nothing about the file.
var outcomes = []error{
	store.ErrNotFound, store.ErrNotOwner, store.ErrConflict, context.Canceled, context.DeadlineExceeded,
}

// explain adds the file's name to a failure, and what to do about it, if that is known.
func (s *Store) explain(err error) error {
	if err == nil {
		return nil
	}
	for _, outcome := range outcomes {
		if errors.Is(err, outcome) {
			return err
		}
	}
	if advice, ok := advice[resultCode(err)]; ok {
		return fmt.Errorf("store %s: %w: %s", s.path, err, advice)
	}
	return fmt.Errorf("store %s: %w", s.path, err)
}

// resultCode returns SQLite's primary result code, or 0 if err is not from SQLite.
func resultCode(err error) int {
	if failure, ok := errors.AsType[*sqlite.Error](err); ok {
		return failure.Code() & 0xff
	}
	return 0
}

// orNotFound turns a missing row into [store.ErrNotFound].
func orNotFound(err error, kind, name string) error {
	if errors.Is(err, sql.ErrNoRows) {
		return fmt.Errorf("%s %q: %w", kind, name, store.ErrNotFound)
	}
	return err
}
