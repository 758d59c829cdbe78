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

	"golang.org/x/sys/unix"

	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/tools/workspace"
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
	w.Files = slices.DeleteFunc(w.Files, func(file store.File) bool { return !strings.HasPrefix(file.Path+"/", name+"/") })
	w.LeftOut = slices.DeleteFunc(w.LeftOut, func(line string) bool {
		return !strings.HasPrefix(line, name+"/") && !strings.HasPrefix(line, name+" (")
	})
	switch {
	case len(w.Files) > 0:
		return w, nil
	case len(w.LeftOut) > 0:
		return w, fmt.Errorf("the snapshot leaves out %s", w.LeftOut[0])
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

// copied is what a copy did.
type copied struct{ files, leftOut []string }

func (c copied) line(dest string) string {
	return fmt.Sprintf("copied %s to %s", render.Count(len(c.files), "file"), render.Quote(dest))
}

// maxComplaints is how many files a copy names as left out, and how many as failed.
const maxComplaints = 20

// copyOut copies all that it can, and says what it leaves out. A file that fails costs only itself.
func (a *app) copyOut(ctx context.Context, source fileSource, found store.Workspace, out destination) (copied, error) {
	done := copied{files: []string{}, leftOut: append([]string{}, found.LeftOut...)}
	var failed []string
	for _, file := range found.Files {
		if file.Mode.Type() == fs.ModeSymlink {
			done.leftOut = append(done.leftOut, fmt.Sprintf("%s (it is a link to %s)", file.Path, file.Link))
			continue
		}
		switch err := out.copy(ctx, source, file); {
		case ctx.Err() != nil:
			return done, ctx.Err()
		case err != nil:
			failed = append(failed, fmt.Sprintf("%s: %v", file.Path, err))
		case file.Mode.IsRegular():
			done.files = append(done.files, path.Join(out.Name(), out.pathOf(file)))
		}
	}
	a.complain("left out", done.leftOut)
	a.complain("could not copy", failed)
	if len(failed) > 0 {
		return done, fmt.Errorf("copied %s, and failed on %d", render.Count(len(done.files), "file"), len(failed))
	}
	return done, nil
}

func (a *app) complain(what string, lines []string) {
	for i, line := range lines {
		if i == maxComplaints && len(lines) > i+1 {
			a.notef("%s %d more", what, len(lines)-i)
			return
		}
		a.notef("%s %s", what, render.Line(line, 0))
	}
}

// copyWritten copies the files that a turn wrote or sent: all since the event whose Seq is after, and those
// that its result names, since a turn that was open already may have written some before that.
func (a *app) copyWritten(ctx context.Context, c *connection, session string, after int64, named []string, out destination) error {
	source := storedFiles{c.starter(), session}
	found, err := source.List(ctx, ".")
	if errors.Is(err, store.ErrNotFound) {
		return nil // The turn never began.
	} else if err != nil {
		return fmt.Errorf("--out: %w", err)
	}
	written := slices.Concat(workspace.Written(found, after), named)
	slices.Sort(written)
	found.Files = slices.DeleteFunc(found.Files, func(file store.File) bool {
		_, wanted := slices.BinarySearch(written, file.Path)
		return !wanted
	})
	files, others, err := withSent(ctx, source, after, found.Files)
	if err != nil {
		return fmt.Errorf("--out: %w", err)
	}
	for _, other := range others {
		render.Note(a.stderr, "%s is another version of a file that was sent", render.Quote(other.Path))
	}
	found.Files = slices.Concat(files, others)
	done, err := a.copyOut(ctx, source, found, out)
	if err != nil {
		return fmt.Errorf("--out: %w: `dormouse cp %s DIR` tries again", err, render.Quote(session+":."))
	}
	render.Note(a.stderr, "%s", done.line(out.Name()))
	return nil
}
