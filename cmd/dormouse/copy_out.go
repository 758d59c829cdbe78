package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/dormouse/dormouse/internal/kernel/workspace"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

// A fileSource is where a session's files are read from: a [workspace.Folder], or [storedFiles].
type fileSource interface {
	// List returns the file of that name, or the folder and then all that is in it.
	List(ctx context.Context, name string) (store.Workspace, error)
	Read(ctx context.Context, file store.File, w io.Writer) error
}

// storedFiles is a session's files as the store has them.
type storedFiles struct {
	client  *starter.Client
	session string
}

func (s storedFiles) List(ctx context.Context, name string) (store.Workspace, error) {
	w, err := s.client.Files(ctx, s.session)
	if err != nil || name == "." {
		return w, err
	}
	w = workspace.Under(w, name)
	switch {
	case len(w.Files) > 0:
		return w, nil
	case len(w.LeftOut) > 0:
		return w, fmt.Errorf("it is not in the snapshot, which leaves out %s", w.LeftOut[0])
	}
	return w, fs.ErrNotExist
}

func (s storedFiles) Read(ctx context.Context, file store.File, w io.Writer) error {
	return s.client.CopyFile(ctx, s.session, file, w)
}

// A destination is a folder of the user's, in which the workspace's path from becomes the path to.
type destination struct {
	*os.Root
	from, to string
}

// openFolder makes the folder if need be.
func openFolder(dir, from, to string) (destination, error) {
	err := os.MkdirAll(dir, 0o777)
	out := destination{from: from, to: to}
	if err == nil {
		err = unix.Access(dir, unix.W_OK)
	}
	if err == nil {
		out.Root, err = os.OpenRoot(dir)
	}
	if err != nil {
		return out, usagef("cannot copy files to %s: %w: name another folder", render.Quote(dir), err)
	}
	return out, nil
}

func (d destination) pathOf(file store.File) string {
	if d.from == "." {
		return path.Join(d.to, file.Path)
	}
	return path.Join(d.to, strings.TrimPrefix(file.Path, d.from))
}

// copyAttempts is how often a file is looked up, if newer snapshots keep replacing it.
const copyAttempts = 5

func (d destination) copy(ctx context.Context, source fileSource, file store.File) error {
	for attempt := 1; ; attempt++ {
		renamed := file
		renamed.Path = d.pathOf(file)
		err := workspace.Export(d.Root, renamed, func(w io.Writer) error { return source.Read(ctx, file, w) })
		if !errors.Is(err, starter.ErrFileGone) || attempt == copyAttempts {
			return err
		}
		newer, err := source.List(ctx, file.Path)
		if err != nil {
			return err
		}
		file = newer.Files[0]
	}
}

// copied is what a copy did. Each line of links, leftOut and failed has a path, and the reason.
type copied struct{ files, links, leftOut, failed []string }

func (c copied) line(dest string) string {
	return fmt.Sprintf("copied %s to %s", render.Count(len(c.files), "file"), render.Quote(dest))
}

// copyAll copies what it can, and adds to done. A file that fails costs only itself.
func (d destination) copyAll(ctx context.Context, source fileSource, files []store.File, done *copied) error {
	for _, file := range files {
		if file.Mode.Type() == fs.ModeSymlink {
			done.links = append(done.links, fmt.Sprintf("%s (it is a link to %s)", file.Path, file.Link))
			continue
		}
		switch err := d.copy(ctx, source, file); {
		case ctx.Err() != nil:
			return ctx.Err()
		case err != nil:
			done.failed = append(done.failed, fmt.Sprintf("%s: %v", file.Path, err))
		case file.Mode.IsRegular():
			done.files = append(done.files, path.Join(d.Name(), d.pathOf(file)))
		}
	}
	return nil
}

// checkWhole names what a copy lacks, and returns an error if that is any data. All that a link holds is in its line.
func (a *cli) checkWhole(done copied) error {
	a.complain("left out", done.leftOut)
	a.complain("left out", done.links)
	a.complain("could not copy", done.failed)
	if len(done.failed) > 0 || slices.ContainsFunc(done.leftOut, workspace.HoldsData) {
		return errors.New("the copy lacks what is named above")
	}
	return nil
}

// maxComplaints is how many files a copy names as left out, and how many as failed.
const maxComplaints = 20

func (a *cli) complain(what string, lines []string) {
	for i, line := range lines {
		if i == maxComplaints && len(lines) > i+1 {
			a.notef("%s %d more", what, len(lines)-i)
			return
		}
		a.notef("%s %s", what, render.Line(line, 0))
	}
}

// A turnStart tells the files that a turn wrote from older ones.
type turnStart struct {
	session string
	// head is the Seq of the last event before it, and at the time before its first cell.
	head int64
	at   time.Time
}

// startAfter is for a turn that is about to be started or joined.
func startAfter(session string, before store.Session) turnStart {
	start := turnStart{session: session, head: before.Head}
	if !before.Status.Open() {
		const fileClockLag = 20 * time.Millisecond
		start.at = time.Now().Add(-fileClockLag)
	}
	return start
}

// copyWritten copies the files that a turn wrote or sent: all since its start, and those that its result
// names, since a turn that was open already may have written some before that.
func (a *cli) copyWritten(ctx context.Context, c *connection, start turnStart, named []string, out destination) error {
	source := storedFiles{c.starter(), start.session}
	saved, err := source.List(ctx, ".")
	if errors.Is(err, store.ErrNotFound) {
		return nil // The turn never began.
	} else if err != nil {
		return fmt.Errorf("--out: %w", err)
	}
	slices.Sort(named)
	written := slices.DeleteFunc(slices.Clone(saved.Files), func(file store.File) bool {
		_, isNamed := slices.BinarySearch(named, file.Path)
		return file.Mode.IsDir() || file.Written <= start.head && !isNamed
	})
	files, others, err := withSent(ctx, source, start.head, written)
	if err != nil {
		return fmt.Errorf("--out: %w", err)
	}
	for _, other := range others {
		render.Note(a.stderr, "%s is another version of a file that was sent", render.Quote(other.Path))
	}
	done := copied{leftOut: saved.LeftOut}
	if len(saved.LeftOut) > 0 {
		err = a.copyUnsaved(ctx, c, start, saved, out, &done)
	}
	if err == nil { // These come last, so that a file that was sent is left as it was then.
		err = out.copyAll(ctx, source, slices.Concat(files, others), &done)
	}
	if err != nil {
		return fmt.Errorf("--out: %w", err)
	}
	render.Note(a.stderr, "%s", done.line(out.Name()))
	if err := a.checkWhole(done); err != nil {
		return fmt.Errorf("--out: %w: the workspace still has it, and `dormouse cp %s DIR` tries again", err, render.Quote(start.session+":."))
	}
	return nil
}

// copyUnsaved copies what a turn wrote past the limits of a snapshot, if its workspace is on this host.
func (a *cli) copyUnsaved(ctx context.Context, c *connection, start turnStart, saved store.Workspace, out destination, done *copied) error {
	row, err := c.Store.Session(ctx, start.session)
	if err != nil {
		return err
	}
	folder, here, err := a.workspaceOf(row)
	if err != nil || !here {
		return err
	}
	all, err := folder.List(ctx, ".")
	if err != nil {
		return err
	}
	unsaved := slices.DeleteFunc(all.Files, func(file store.File) bool {
		_, isSaved := slices.BinarySearchFunc(saved.Files, file.Path, func(f store.File, name string) int { return strings.Compare(f.Path, name) })
		return isSaved || file.Mode.IsDir() || file.Mode.IsRegular() && time.Unix(0, file.Stamp).Before(start.at)
	})
	done.leftOut = all.LeftOut
	return out.copyAll(ctx, folder, unsaved, done)
}
