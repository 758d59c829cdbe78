// Package knowledge keeps knowledge bases and searches them with BM25. It knows nothing of models,
// and prints nothing.
//
// A base is one SQLite file that never changes: adding to it builds a new file, which then takes its
// place. So a search needs no lock and never waits, and no crash leaves half of an addition behind.
package knowledge

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

// Default names the base that is meant when none is named.
const Default = "default"

const (
	extension = ".db"
	lockPoll  = 20 * time.Millisecond
)

var (
	// ErrNoBase means that no base has the name.
	ErrNoBase = errors.New("there is no knowledge base")
	// ErrBadInput matches the errors that are the caller's to correct: a name, a path or a file's contents.
	ErrBadInput = errors.New("bad input")
)

// inputError matches [ErrBadInput] and adds nothing to the message.
type inputError struct{ error }

func (e inputError) Unwrap() []error { return []error{e.error, ErrBadInput} }

var validName = regexp.MustCompile(`^[\pL\pN][\pL\pM\pN_-]{0,59}$`)

// Library is a folder of knowledge bases. Any number of goroutines and processes may share it.
// Those that add or remove take turns.
type Library struct {
	// Encoding, such as "windows-1252", is used to read an added file that is not UTF-8. Without it,
	// such a file is an error. Set it before the library is shared.
	Encoding string

	dir string
}

// New returns the library in dir, which is made when something is first added.
func New(dir string) *Library { return &Library{dir: dir} }

// Close ends the use of the library. No file is open between calls, so it cannot fail.
func (l *Library) Close() error { return nil }

// Base describes a knowledge base.
type Base struct {
	Name    string `json:"name"`
	Records int    `json:"records"`
	// Files are the absolute paths that were added, in order.
	Files []string `json:"files"`
	Bytes int64    `json:"bytes"`
	// Temporary means that [Library.ForPath] made it, and will remove it in time.
	Temporary bool `json:"temporary"`
}

// Check returns nil if the base exists. Otherwise the name is bad, or the error is [ErrNoBase].
func (l *Library) Check(base string) error {
	if err := checkName(base); err != nil {
		return err
	}
	_, err := os.Stat(l.path(base))
	if errors.Is(err, fs.ErrNotExist) {
		return l.noBase(base)
	}
	return err
}

// Names returns the names of the bases, in order. It opens none of them.
func (l *Library) Names() ([]string, error) {
	entries, err := os.ReadDir(l.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("list the knowledge bases: %w", err)
	}
	var names []string
	for _, entry := range entries {
		if name, ok := strings.CutSuffix(entry.Name(), extension); ok && validName.MatchString(name) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names, nil
}

// List describes the bases, in order of name.
func (l *Library) List(ctx context.Context) ([]Base, error) {
	names, err := l.Names()
	if err != nil {
		return nil, err
	}
	bases := []Base{}
	for _, name := range names {
		base := Base{Name: name, Temporary: isTemporary(name)}
		err := l.read(ctx, name, func(db *database) error { return db.describe(ctx, &base) })
		if errors.Is(err, ErrNoBase) { // It was removed just now.
			continue
		}
		if err != nil {
			return nil, err
		}
		bases = append(bases, base)
	}
	return bases, nil
}

// Digest returns a hash of a base's contents. Adding a file that it already has does not change that.
func (l *Library) Digest(ctx context.Context, base string) (digest string, _ error) {
	if err := l.Check(base); err != nil {
		return "", err
	}
	err := l.read(ctx, base, func(db *database) error {
		files, err := column[string](ctx, db, "SELECT DISTINCT hex(digest) FROM files ORDER BY 1")
		digest = fmt.Sprintf("%x", sha256.Sum256([]byte(strings.Join(files, " "))))
		return err
	})
	return digest, err
}

// Remove removes a base. Searches that have begun still finish.
func (l *Library) Remove(ctx context.Context, base string) error {
	if err := l.Check(base); err != nil {
		return err
	}
	return l.locked(ctx, func() error {
		if err := l.Check(base); err != nil {
			return err
		}
		return os.Remove(l.path(base))
	})
}

func (l *Library) path(base string) string { return filepath.Join(l.dir, base+extension) }

// locked runs change when no other change is under way, in any process.
func (l *Library) locked(ctx context.Context, change func() error) error {
	if err := os.MkdirAll(l.dir, 0o700); err != nil {
		return fmt.Errorf("%w: choose a data folder that you can write to", err)
	}
	lock := flock.New(filepath.Join(l.dir, ".lock"))
	if _, err := lock.TryLockContext(ctx, lockPoll); err != nil {
		return fmt.Errorf("lock the knowledge bases: %w", err)
	}
	defer lock.Close()
	return change()
}

func checkName(base string) error {
	if validName.MatchString(base) {
		return nil
	}
	return inputError{fmt.Errorf("%.80q is not a name for a knowledge base: use up to 60 letters, digits, - and _, and start with a letter or a digit", base)}
}

func (l *Library) noBase(base string) error {
	if isTemporary(base) {
		return fmt.Errorf("%w %q, which was made from a file: give the file to --kb again", ErrNoBase, base)
	}
	advice := "make it with `dormouse kb add PATH`"
	if base != Default {
		advice = fmt.Sprintf("make it with `dormouse kb add --kb %s PATH`", base)
	}
	names, _ := l.Names() // The list is only a help.
	names = slices.DeleteFunc(names, isTemporary)
	if len(names) > 0 {
		advice = fmt.Sprintf("name one that exists (%s), or %s", strings.Join(names, ", "), advice)
	}
	return fmt.Errorf("%w %q: %s", ErrNoBase, base, advice)
}
