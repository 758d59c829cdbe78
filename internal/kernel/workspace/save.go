package workspace

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/dormouse/dormouse/internal/kernel/disk"
	"github.com/dormouse/dormouse/store"
)

// Save returns the folder as it is now, in the form that a store keeps, and puts the content of its files in blobs.
//
// A file whose size, mode and times are as in previous is not read again. What is new or changed is
// marked as written at seq, unless it is as it was given, or is in the .git of a workspace that has a folder.
// Python's caches are skipped. What cannot be kept is named in LeftOut, with the reason. If there
// is no such folder, the error wraps [os.ErrNotExist].
func Save(ctx context.Context, dir string, previous store.Workspace, given Given, seq int64, blobs Blobs) (store.Workspace, error) {
	saved, err := save(ctx, dir, previous, given, seq, blobs)
	if err != nil {
		return store.Workspace{}, fmt.Errorf("save the workspace: %w", err)
	}
	return saved, nil
}

func save(ctx context.Context, dir string, previous store.Workspace, given Given, seq int64, blobs Blobs) (store.Workspace, error) {
	root, err := openWorkspace(dir)
	if err != nil {
		return store.Workspace{}, err
	}
	defer root.Close()
	before, err := Salvage(ctx, previous, blobs)
	if err != nil {
		return store.Workspace{}, err
	}
	s := newSaver(before.Files, given, blobs)
	s.seq = seq
	s.diskRoom = disk.Of(dir).ForSnapshot()
	leftOut, err := s.walk(ctx, root, maxFiles)
	if err != nil {
		return store.Workspace{}, err
	}
	saved, err := s.Finish(ctx, previous)
	saved.Seq, saved.LeftOut = seq, leftOut
	return saved, err
}

// Hash returns the files that [Save] would, with their hashes, but stores nothing and has no limit on size.
// Previous is a loaded snapshot, which spares it reading what has not changed since.
func (f Folder) Hash(ctx context.Context, previous store.Workspace, given Given) (store.Workspace, error) {
	root, err := os.OpenRoot(string(f) + "/.")
	if err != nil {
		return store.Workspace{}, err
	}
	defer root.Close()
	s := newSaver(previous.Files, given, hasAll{})
	s.limit, s.diskRoom = math.MaxInt64, math.MaxInt64
	leftOut, err := s.walk(ctx, root, maxListed)
	slices.SortFunc(s.files, byPath)
	return store.Workspace{Files: s.files, LeftOut: leftOut}, err
}

// hasAll is a store that nothing needs to be put in.
type hasAll struct{ Blobs }

func (hasAll) Has(string) bool { return true }

// openWorkspace opens the folder, even if a cell has taken its permissions away.
func openWorkspace(dir string) (*os.Root, error) {
	if info, err := os.Lstat(dir); err == nil && info.IsDir() && info.Mode()&0o700 != 0o700 {
		_ = os.Chmod(dir, 0o700) // If it fails, so does what follows.
	}
	return os.OpenRoot(dir + "/.")
}

func byPath(a, b store.File) int { return strings.Compare(a.Path, b.Path) }

var errNoRoom = errors.New("the disk has too little room for a copy of it")

type saver struct {
	Builder
	previous []store.File
	given    Given
	// handedIn has the files of given.Files by path.
	handedIn map[string][]store.File
	seq      int64
	// Up to limit bytes may be kept, and kept have been.
	limit, kept int64
	// diskRoom is how many more of them may be new to the store, which may share the workspace's disk.
	diskRoom int64
}

func newSaver(previous []store.File, given Given, blobs Blobs) *saver {
	s := &saver{Builder: Builder{Blobs: blobs}, previous: previous, given: given, handedIn: map[string][]store.File{}, limit: MaxBytes}
	s.files = slices.Grow(s.files, len(previous))
	if given.HasFolder {
		s.limit += MaxFolderBytes
	}
	for _, file := range given.Files {
		s.handedIn[file.Path] = append(s.handedIn[file.Path], file)
	}
	return s
}

func (s *saver) walk(ctx context.Context, root *os.Root, limit int) (leftOut []string, _ error) {
	w := walk{root: root, limit: limit, folder: s.given.Folder, visit: func(e entry) error { return s.save(ctx, e) }}
	err := w.under(ctx, ".")
	return w.leftOut.lines(), err
}

func (s *saver) save(ctx context.Context, e entry) (err error) {
	if e.Size > s.limit-s.kept {
		return tooLargeError(s.limit)
	}
	file := e.File
	before, _ := Find(s.previous, file.Path)
	var toPack []byte
	if sameStat(file, before) && file.Stamp == before.Stamp && s.isStored(before) {
		file.Blobs, file.Pack, file.Offset = before.Blobs, before.Pack, before.Offset
	} else if file.Size > 0 {
		file, toPack, err = s.store(ctx, e, before)
		if err != nil {
			return err
		}
	}
	file.Written = s.written(file, before)
	s.kept += file.Size
	if toPack != nil {
		return s.Pack(ctx, file, toPack)
	}
	s.Add(file)
	return nil
}

// written returns a file's [store.File.Written].
func (s *saver) written(file, before store.File) int64 {
	untouched := sameStat(file, before) && SameContent(file, before)
	switch {
	case untouched && before.Written == 0, s.given.HasFolder && InGit(file.Path):
		return 0
	case slices.ContainsFunc(s.givenAs(file.Path), func(given store.File) bool { return SameContent(file, given) }):
		return 0
	case untouched:
		return before.Written
	}
	return s.seq
}

// givenAs returns the files that were handed in under a name. The store has their content.
func (s *saver) givenAs(name string) []store.File {
	if original, ok := Find(s.given.Folder, name); ok {
		return append([]store.File{original}, s.handedIn[name]...)
	}
	return s.handedIn[name]
}

func (s *saver) isStored(file store.File) bool {
	if file.Pack != "" {
		return s.Blobs.Has(file.Pack)
	}
	return !slices.ContainsFunc(file.Blobs, func(hash string) bool { return !s.Blobs.Has(hash) })
}

func sameStat(a, b store.File) bool {
	return a.Path == b.Path && a.Mode == b.Mode && a.Size == b.Size && a.ModTime.Equal(b.ModTime)
}

// SameContent reports whether two files are of one type, and hold the same.
func SameContent(a, b store.File) bool {
	return a.Mode.Type() == b.Mode.Type() && a.Link == b.Link && slices.Equal(a.Blobs, b.Blobs)
}

// store reads a file, and stores the pieces that the store lacks. If the file is to be packed, it returns its content instead.
func (s *saver) store(ctx context.Context, e entry, before store.File) (file store.File, toPack []byte, _ error) {
	given := s.givenAs(e.Path)
	if e.Size > s.diskRoom && !slices.ContainsFunc(given, func(given store.File) bool { return given.Size == e.Size }) {
		return file, nil, errNoRoom
	}
	file = e.File
	file.Size = 0
	err := e.read(ctx, func(piece []byte) error {
		hash := store.BlobHash(piece)
		file.Blobs = append(file.Blobs, hash)
		file.Size += int64(len(piece))
		if s.Blobs.Has(hash) {
			return ctx.Err()
		}
		for _, known := range append(slices.Clip(given), before) {
			if known.Pack != "" && SameContent(file, known) && s.isStored(known) {
				file.Pack, file.Offset = known.Pack, known.Offset
				return nil
			}
		}
		if int64(len(piece)) > s.diskRoom {
			return errNoRoom
		}
		s.diskRoom -= int64(len(piece))
		if Packs(e.File) && max(len(s.previous), len(s.files)) > pageFiles {
			toPack = piece
		} else if _, err := s.Blobs.Put(ctx, piece); err != nil {
			return storeError{err}
		}
		return nil
	})
	return file, toPack, err
}

// read gives each piece of a file to take. Of one that is growing, it gives what was there when it was found.
func (e entry) read(ctx context.Context, take func(piece []byte) error) error {
	if err := awaitNextTick(ctx, time.Unix(0, e.Stamp)); err != nil {
		return err
	}
	file, err := e.open()
	if err != nil {
		return err
	}
	defer file.Close()
	for left := e.Size; left > 0; left -= BlobBytes {
		piece := make([]byte, min(left, BlobBytes))
		switch n, err := io.ReadFull(file, piece); {
		case errors.Is(err, io.EOF):
			return nil
		case errors.Is(err, io.ErrUnexpectedEOF):
			return take(piece[:n])
		case err != nil:
			return err
		}
		if err := take(piece); err != nil {
			return err
		}
	}
	return nil
}

// awaitNextTick returns once a write would get a later time than modified. Files are stamped by a clock
// that ticks every few milliseconds, and one that was read within the tick of its last write could
// change again without a trace.
func awaitNextTick(ctx context.Context, modified time.Time) error {
	if modified.After(time.Now()) {
		return nil
	}
	if modified.Nanosecond() == 0 { // This file system may keep only seconds.
		modified = modified.Add(time.Second)
	}
	for !fileClock().After(modified) && ctx.Err() == nil {
		time.Sleep(250 * time.Microsecond)
	}
	return ctx.Err()
}
