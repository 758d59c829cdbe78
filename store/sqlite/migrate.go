package sqlite

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
)

// applicationID marks a file as a dormouse store. It reads "dorm".
const applicationID = 0x646f726d

// Migration N takes a store from format N-1 to format N. One that has been released never changes.
//
//go:embed migrations/*.sql
var migrationFiles embed.FS

var errForeign = errors.New("this database is not a dormouse store: " + foreignAdvice)

// readMigrations returns the scripts in the order of their names.
func readMigrations() ([]string, error) {
	names, err := fs.Glob(migrationFiles, "migrations/*.sql")
	if err != nil {
		return nil, err
	}
	scripts := make([]string, len(names))
	for i, name := range names {
		script, err := migrationFiles.ReadFile(name)
		if err != nil {
			return nil, err
		}
		scripts[i] = string(script)
	}
	return scripts, nil
}

// migrate applies the migrations that the file lacks, all or none.
func (s *Store) migrate(ctx context.Context, migrations []string) error {
	format, err := read(ctx, s, s.identify)
	if err != nil {
		return err
	}
	// The file remembers its journal mode, so this takes a lock only in a new store or in a copy.
	pragmas := "PRAGMA journal_mode = WAL"
	if format == 0 { // Only a file with no pages can be given this cheaply.
		pragmas = "PRAGMA auto_vacuum = INCREMENTAL; " + pragmas
	}
	err = s.use(ctx, s.writer, func(c *conn) error { return c.script(pragmas) })
	if err != nil || format == s.format {
		return err
	}
	return s.write(ctx, survivesPowerCut, func(c *conn) error {
		format, err := s.identify(c) // Another process may have got here first.
		if err != nil {
			return err
		}
		for ; format < s.format; format++ {
			if err := c.script(migrations[format]); err != nil {
				return fmt.Errorf("migrate to format %d: %w", format+1, err)
			}
		}
		return c.script(fmt.Sprintf("PRAGMA application_id = %d; PRAGMA user_version = %d", applicationID, format))
	})
}

// identify returns the format of a dormouse store, or 0 for an empty file.
func (s *Store) identify(c *conn) (int, error) {
	var application, format, objects int
	err := c.row(`
		SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
		FROM pragma_application_id, pragma_user_version`).Scan(&application, &format, &objects)
	switch {
	case err != nil:
		return 0, err
	case application == applicationID && format > 0:
		return s.readFormat(c)
	case application == 0 && format == 0 && objects == 0:
		return 0, nil
	}
	return 0, errForeign
}

// readFormat returns the file's format, unless it is newer than this code.
func (s *Store) readFormat(c *conn) (int, error) {
	var format int
	if err := c.row("PRAGMA user_version").Scan(&format); err != nil {
		return 0, err
	}
	if format > s.format {
		return 0, fmt.Errorf("it has format %d, and this dormouse knows formats up to %d: upgrade dormouse", format, s.format)
	}
	return format, nil
}
