package workspace

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/dormouse/dormouse/internal/kernel/disk"
	"github.com/dormouse/dormouse/store"
)

// Save returns the folder as it is now, and puts the pieces of its files in blobs.
//
// A file whose size, mode and times are as in previous is not read again. What is new or changed is
// marked as written at seq, unless it equals one of given, the files that the user handed in.
// Python's caches are skipped. What cannot be kept is named in LeftOut, with the reason. If there
// is no such folder, the error wraps [os.ErrNotExist].
func Save(ctx context.Context, dir string, previous store.Workspace, given []store.File, seq int64, blobs Blobs) (store.Workspace, error) {
	root, err := openWorkspace(dir)
	if err != nil {
		return store.Workspace{}, fmt.Errorf("save the workspace: %w", err)
	}
	defer root.Close()
	s := saver{previous: previous.Files, given: map[string][]store.File{}, seq: seq, blobs: blobs, room: MaxBytes, diskRoom: disk.Of(dir).ForSnapshot()}
	for _, file := range given {
		s.given[file.Path] = append(s.given[file.Path], file)
	}
	w := walk{root: root, limit: MaxFiles, visit: func(e entry) error { return s.save(ctx, e) }}
	if err := w.under(ctx, "."); err != nil {
		return store.Workspace{}, fmt.Errorf("save the workspace: %w", err)
	}
	slices.SortFunc(s.files, byPath)
	return store.Workspace{Seq: seq, Files: s.files, LeftOut: w.leftOut.lines()}, nil
}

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
	previous []store.File
	given    map[string][]store.File
	seq      int64
	blobs    Blobs
	// room is how many more bytes may be kept.
	room int64
	// diskRoom is how many of them may be new to the store, which may share the workspace's disk.
	diskRoom int64
	files    []store.File
}

func (s *saver) save(ctx context.Context, e entry) (err error) {
	if e.Size > s.room {
		return errTooLarge
	}
	var before store.File
	if i, found := slices.BinarySearchFunc(s.previous, e.File, byPath); found {
		before = s.previous[i]
	}
	file := e.File
	if s.unchanged(file, before) {
		file.Blobs = before.Blobs
	} else if file.Mode.IsRegular() {
		if e.Size > s.diskRoom && !s.mayBeGiven(file) {
			return errNoRoom
		}
		file.Blobs, file.Size, err = s.read(ctx, e)
		if err != nil {
			return err
		}
	}
	switch {
	case slices.ContainsFunc(s.given[file.Path], func(given store.File) bool { return sameContent(file, given) }):
		file.Written = 0
	case sameStat(file, before) && sameContent(file, before):
		file.Written = before.Written
	default:
		file.Written = s.seq
	}
	s.room -= file.Size
	s.files = append(s.files, file)
	return nil
}

// unchanged reports whether the pieces that a file had before can be taken for its own.
func (s *saver) unchanged(file, before store.File) bool {
	missing := func(hash string) bool { return !s.blobs.Has(hash) }
	return sameStat(file, before) && file.Stamp == before.Stamp && !slices.ContainsFunc(before.Blobs, missing)
}

func sameStat(a, b store.File) bool {
	return a.Path == b.Path && a.Mode == b.Mode && a.Size == b.Size && a.ModTime.Equal(b.ModTime)
}

func sameContent(a, b store.File) bool {
	return a.Mode.Type() == b.Mode.Type() && a.Link == b.Link && slices.Equal(a.Blobs, b.Blobs)
}

// read stores a file's pieces. Of one that is growing, it takes what was there when it was found.
func (s *saver) read(ctx context.Context, e entry) (hashes []string, size int64, _ error) {
	if e.Size == 0 {
		return nil, 0, nil
	}
	if err := awaitNextTick(ctx, time.Unix(0, e.Stamp)); err != nil {
		return nil, 0, err
	}
	file, err := e.open()
	if err != nil {
		return nil, 0, err
	}
	defer file.Close()
	for short := false; size < e.Size && !short; {
		piece := make([]byte, min(e.Size-size, BlobBytes))
		n, err := io.ReadFull(file, piece)
		if errors.Is(err, io.EOF) {
			break
		}
		short = errors.Is(err, io.ErrUnexpectedEOF)
		if err != nil && !short {
			return nil, 0, err
		}
		hash, err := s.put(ctx, piece[:n])
		if err != nil {
			return nil, 0, err
		}
		hashes = append(hashes, hash)
		size += int64(n)
	}
	return hashes, size, nil
}

func (s *saver) put(ctx context.Context, piece []byte) (string, error) {
	if hash := store.BlobHash(piece); s.blobs.Has(hash) {
		return hash, ctx.Err()
	}
	if int64(len(piece)) > s.diskRoom {
		return "", errNoRoom
	}
	s.diskRoom -= int64(len(piece))
	hash, err := s.blobs.Put(ctx, piece)
	if err != nil {
		return "", storeError{err}
	}
	return hash, nil
}

// mayBeGiven reports whether the user handed in such a file, which the store has then.
func (s *saver) mayBeGiven(file store.File) bool {
	return slices.ContainsFunc(s.given[file.Path], func(given store.File) bool { return given.Size == file.Size })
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
