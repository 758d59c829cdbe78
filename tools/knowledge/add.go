package knowledge

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// Added says what [Library.Add] did.
type Added struct {
	// Records were read from Files, which were new or edited.
	Records int `json:"records"`
	Files   int `json:"files"`
	// Unchanged counts the files whose contents the base had already.
	Unchanged int `json:"unchanged"`
	// Dropped counts the old records of files that were edited, or are gone from their folder.
	Dropped int `json:"dropped"`
	// Skipped is what the folders have that is not knowledge.
	Skipped []Skip `json:"skipped"`
	// Total is how many records the base has now.
	Total int `json:"total"`
}

// Add brings a base up to date with files and folders, and makes it if need be. Contents that it
// has already are not added twice. A file that was edited replaces its old records, and one that is
// gone from a folder takes them with it. After an error the base is as it was.
func (l *Library) Add(ctx context.Context, base string, paths ...string) (Added, error) {
	if err := checkName(base); err != nil {
		return Added{}, err
	}
	if isTemporary(base) {
		return Added{}, inputError{fmt.Errorf("names like %q are kept for the bases that --kb FILE makes: choose another", base)}
	}
	found, err := l.findSources(ctx, paths)
	if err != nil {
		return Added{}, err
	}
	var added Added
	err = l.locked(ctx, func() (err error) {
		added, err = l.add(ctx, base, found)
		return err
	})
	return added, err
}

// add is [Library.Add] for a caller that has the lock.
func (l *Library) add(ctx context.Context, base string, found *sources) (Added, error) {
	a := addition{Added: Added{Skipped: found.skipped}}
	err := l.rewrite(ctx, base, func(db *database) error {
		a.db = db
		a.index = newIndexer(db)
		return a.run(ctx, found)
	})
	switch {
	case err == nil:
		return a.Added, nil
	case ctx.Err() != nil:
		return Added{}, ctx.Err()
	case errors.Is(err, ErrBadInput):
		return Added{}, err
	default:
		return Added{}, fmt.Errorf("add to knowledge base %q: %w", base, err)
	}
}

// addition is one call of Add, under way.
type addition struct {
	Added
	db    *database
	index *indexer
}

func (a *addition) run(ctx context.Context, found *sources) (err error) {
	for _, file := range found.files {
		if err := a.addFile(ctx, file); err != nil {
			return err
		}
	}
	if err := a.forgetRemoved(ctx, found.folders); err != nil {
		return err
	}
	a.Dropped, err = a.index.dropOrphans(ctx)
	if err != nil {
		return err
	}
	if a.Files+a.Unchanged+a.Dropped == 0 {
		return found.nothing(a.Skipped)
	}
	a.Total, err = a.index.finish(ctx)
	return err
}

func (a *addition) addFile(ctx context.Context, file source) error {
	wasAdded, err := a.forgetAliases(ctx, file)
	if err != nil {
		return err
	}
	var known bool
	if err := a.db.QueryRowContext(ctx, "SELECT EXISTS (SELECT 1 FROM records WHERE digest = ?)", file.digest).Scan(&known); err != nil {
		return err
	}
	if known {
		a.Unchanged++
	} else if err := a.readFile(ctx, file); err != nil {
		// Emptying a file is an edit like any other.
		if unfit, ok := errors.AsType[unfitError](err); ok && (file.inFolder || wasAdded && unfit.reason == reasonEmpty) {
			a.Skipped = append(a.Skipped, Skip{Path: file.given, Reason: unfit.reason})
			return nil
		}
		return err
	}
	_, err = a.db.ExecContext(ctx, "INSERT INTO files VALUES (?, ?)", file.path, file.digest)
	return err
}

func (a *addition) readFile(ctx context.Context, file source) error {
	for record, err := range file.records() {
		if sheet, ok := errors.AsType[unfitSheetError](err); ok {
			a.Skipped = append(a.Skipped, Skip{Path: fmt.Sprintf("%s, sheet %q", file.given, string(sheet)), Reason: reasonNoAnswers})
			continue
		}
		if err != nil {
			return inputError{err}
		}
		if err := a.index.add(ctx, file.digest, record); err != nil {
			return err
		}
		a.Records++
	}
	a.Files++
	return nil
}

// forgetAliases forgets a file's path, and the other names that it has had: one that it was moved
// from, or a hard link. They would keep its old records alive when it is edited.
func (a *addition) forgetAliases(ctx context.Context, file source) (wasAdded bool, err error) {
	var old string
	err = a.db.QueryRowContext(ctx, "DELETE FROM files WHERE path = ? RETURNING digest", file.path).Scan(&old)
	if err != nil && !errors.Is(err, sql.ErrNoRows) {
		return false, err
	}
	return old != "", a.forget(ctx, func(path string) bool {
		info, err := os.Stat(path)
		return errors.Is(err, fs.ErrNotExist) || err == nil && os.SameFile(info, file.info)
	}, "SELECT path FROM files WHERE digest IN (?, ?)", old, file.digest)
}

// forgetRemoved forgets the files that the folders no longer have.
func (a *addition) forgetRemoved(ctx context.Context, folders []string) error {
	for _, folder := range folders {
		err := a.forget(ctx, func(path string) bool {
			_, err := os.Stat(path)
			return errors.Is(err, fs.ErrNotExist)
		}, "SELECT path FROM files WHERE instr(path, ?) = 1", strings.TrimSuffix(folder, string(filepath.Separator))+string(filepath.Separator))
		if err != nil {
			return err
		}
	}
	return nil
}

// forget forgets those of a query's paths that are stale.
func (a *addition) forget(ctx context.Context, stale func(path string) bool, query string, args ...any) error {
	paths, err := column[string](ctx, a.db, query, args...)
	if err != nil {
		return err
	}
	for _, path := range paths {
		if !stale(path) {
			continue
		}
		if _, err := a.db.ExecContext(ctx, "DELETE FROM files WHERE path = ?", path); err != nil {
			return err
		}
	}
	return nil
}
