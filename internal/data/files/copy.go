package files

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/internal/kernel/workspace"
	"github.com/dormouse/dormouse/internal/text/phrase"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

// A Report says what a copy did.
type Report struct {
	// Files are the paths of the copies.
	Files []string
	// Each line of LeftOut, Links and Failed has a path and the reason why it was not copied.
	LeftOut, Links, Failed []string
	// Versions are the paths that earlier or later versions of a sent file were given.
	Versions []string
}

// LacksData reports whether any data is missing from the copy. A link has none but what its line says.
func (r Report) LacksData() bool {
	return len(r.Failed) > 0 || slices.ContainsFunc(r.LeftOut, workspace.HoldsData)
}

// Copy copies as cp(1) does: into dest if that is a folder or ends in a slash, and else under that name.
// A file that fails is in the report, and does not stop the others.
func (f Found) Copy(ctx context.Context, dest string) (Report, error) {
	dir, to := dest, "."
	if info, err := os.Stat(dest); err == nil && info.IsDir() || strings.HasSuffix(dest, "/") {
		to = path.Base(f.name)
	} else if !f.isFolder() {
		dir, to = filepath.Split(dest)
		dir += "."
	}
	out, err := OpenFolder(dir)
	if err != nil {
		return Report{}, err
	}
	defer out.Close()
	out.from, out.to = f.name, to
	report := Report{LeftOut: f.listed.LeftOut}
	files := f.listed.Files
	if f.hasFolder {
		files = out.sparingGit(files, &report)
	}
	err = out.copyAll(ctx, f.source, files, &report)
	return report, err
}

// A Folder is one of the user's, which files are copied to.
type Folder struct {
	*os.Root
	// The workspace's path from becomes the folder's path to.
	from, to string
}

// OpenFolder makes the folder if need be, and checks that it can be written.
func OpenFolder(dir string) (Folder, error) {
	out := Folder{from: ".", to: "."}
	err := os.MkdirAll(dir, 0o777)
	if err == nil {
		err = unix.Access(dir, unix.W_OK)
	}
	if err == nil {
		out.Root, err = os.OpenRoot(dir)
	}
	if err != nil {
		return out, limits.Invalidf("cannot copy files to %s: %w: name another folder", phrase.Quote(dir), err)
	}
	return out, nil
}

func (f Folder) copyAll(ctx context.Context, from source, files []store.File, report *Report) error {
	for _, file := range files {
		if file.Mode.Type() == fs.ModeSymlink {
			report.Links = append(report.Links, fmt.Sprintf("%s (it is a link to %s)", file.Path, file.Link))
			continue
		}
		switch err := f.copy(ctx, from, file); {
		case ctx.Err() != nil:
			return ctx.Err()
		case err != nil:
			report.Failed = append(report.Failed, fmt.Sprintf("%s: %v", file.Path, err))
		case file.Mode.IsRegular():
			report.Files = append(report.Files, path.Join(f.Name(), f.pathOf(file)))
		}
	}
	return nil
}

// copyAttempts is how often a file is looked up, if newer snapshots keep replacing it.
const copyAttempts = 5

func (f Folder) copy(ctx context.Context, from source, file store.File) error {
	for attempt := 1; ; attempt++ {
		renamed := file
		renamed.Path = f.pathOf(file)
		err := workspace.Export(f.Root, renamed, func(w io.Writer) error { return from.Read(ctx, file, w) })
		if !errors.Is(err, starter.ErrFileGone) || attempt == copyAttempts {
			return err
		}
		newer, err := from.List(ctx, file.Path)
		if err != nil {
			return err
		}
		file = newer.Files[0]
	}
}

func (f Folder) pathOf(file store.File) string {
	if f.from == "." {
		return path.Join(f.to, file.Path)
	}
	return path.Join(f.to, strings.TrimPrefix(file.Path, f.from))
}

// A TurnStart tells the files that a turn wrote from older ones.
type TurnStart struct {
	session string
	// head is the Seq of the last event before the turn.
	head int64
	// at is a time before the turn's first cell, or zero if the turn was open already.
	at time.Time
}

// MarkTurn is called before a turn is started or joined, for [Reader.CopyTurn].
func (r Reader) MarkTurn(ctx context.Context, session string) (TurnStart, error) {
	row, err := r.Store.Session(ctx, session)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return TurnStart{}, err
	}
	start := TurnStart{session: session, head: row.Head}
	if !row.Status.Open() {
		const fileClockLag = 20 * time.Millisecond
		start.at = time.Now().Add(-fileClockLag)
	}
	return start, nil
}

// CopyTurn copies the files that a turn wrote or sent: all since its start, and those that its result
// names, since a turn that was open already may have written some before that. Its error wraps
// [store.ErrNotFound] if the turn never began.
func (r Reader) CopyTurn(ctx context.Context, start TurnStart, named []string, out Folder) (Report, error) {
	stored := r.stored(start.session)
	saved, err := stored.List(ctx, ".")
	if err != nil {
		return Report{}, err
	}
	named = slices.Sorted(slices.Values(named))
	written := slices.DeleteFunc(slices.Clone(saved.Files), func(file store.File) bool {
		_, isNamed := slices.BinarySearch(named, file.Path)
		return file.Mode.IsDir() || file.Written <= start.head && !isNamed
	})
	files, versions, err := stored.withSent(ctx, start.head, written)
	if err != nil {
		return Report{}, err
	}
	report := Report{LeftOut: saved.LeftOut}
	for _, version := range versions {
		report.Versions = append(report.Versions, version.Path)
	}
	if len(saved.LeftOut) > 0 {
		if err := r.copyUnsaved(ctx, start, saved, out, &report); err != nil {
			return report, err
		}
	}
	// The stored files come last, so that one that was sent is left as it was then.
	err = out.copyAll(ctx, stored, slices.Concat(files, versions), &report)
	return report, err
}

// withSent adds to a turn's written files those that it sent after the event with this Seq. A file's name goes
// to the version that was last sent, as the speech refers to that. Each other version is in others, under the
// id of its message, or under "unsent".
func (s storedFiles) withSent(ctx context.Context, after int64, written []store.File) (files, others []store.File, _ error) {
	type version struct {
		store.File
		folder string
	}
	var versions []version
	for _, file := range written {
		versions = append(versions, version{file, "unsent"})
	}
	for event, err := range s.client.Events(ctx, s.session, after) {
		if err != nil {
			return nil, nil, err
		}
		if speech, _ := event.Body.(store.Speech); speech.Status == store.SpeechConfirmed {
			for _, file := range speech.Files {
				versions = append(versions, version{file, cmp.Or(speech.Hold, event.ID)})
			}
		}
	}
	contentsByPath := map[string][][]string{}
	for _, v := range slices.Backward(versions) {
		contents := contentsByPath[v.Path]
		switch {
		case len(contents) == 0:
			files = append(files, v.File)
		case !slices.ContainsFunc(contents, func(blobs []string) bool { return slices.Equal(blobs, v.Blobs) }):
			others = append(others, under(v.folder, v.File)...)
		}
		contentsByPath[v.Path] = append(contents, v.Blobs)
	}
	slices.Reverse(files)
	return files, others, nil
}

// copyUnsaved copies what a turn wrote past the limits of a snapshot, if its workspace is on this host.
func (r Reader) copyUnsaved(ctx context.Context, start TurnStart, saved store.Workspace, out Folder, report *Report) error {
	row, err := r.Store.Session(ctx, start.session)
	if err != nil {
		return err
	}
	folder, here, err := r.WorkspaceOf(row)
	if err != nil || !here {
		return err
	}
	all, err := folder.List(ctx, ".")
	if err != nil {
		return err
	}
	original, _, err := r.FolderOf(ctx, start.session)
	if err != nil {
		return err
	}
	unsaved := slices.DeleteFunc(all.Files, func(file store.File) bool {
		_, isSaved := workspace.Find(saved.Files, file.Path)
		inCopiedGit := original != nil && workspace.InGit(file.Path)
		return isSaved || inCopiedGit || file.Mode.IsDir() || file.Mode.IsRegular() && time.Unix(0, file.Stamp).Before(start.at)
	})
	report.LeftOut = all.LeftOut
	return out.copyAll(ctx, folder, unsaved, report)
}
