package folder

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent/carried"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/internal/kernel/workspace"
	"github.com/dormouse/dormouse/internal/text/phrase"
	"github.com/dormouse/dormouse/store"
)

// A Change is a file or a link that is new, gone or different. Old or New is nil where there is none.
type Change struct {
	Path     string
	Old, New *store.File
}

// Kind is "added", "deleted" or "modified".
func (c Change) Kind() string {
	switch {
	case c.Old == nil:
		return "added"
	case c.New == nil:
		return "deleted"
	}
	return "modified"
}

// Changes is what an agent has changed in its copy of a folder.
type Changes struct {
	// Folder is the path of the original.
	Folder string
	// List is in order of path.
	List []Change
	// Skipped names the new files that are not in List on purpose, each with the reason.
	Skipped []string
	// Unknown names what may have changed and cannot be read, each with the reason.
	Unknown []string
	// Working means that the agent, or a job that it waits for, may be half-way through a change.
	Working bool

	copy *sessionCopy
}

// Changes compares a session's files with its folder as that was copied. It reads the workspace itself on the host that
// ran the last cell, and elsewhere the latest snapshot.
func (f Folders) Changes(ctx context.Context, session string) (Changes, error) {
	c, err := f.open(ctx, session)
	if err != nil {
		return Changes{}, err
	}
	return c.changes(ctx, nil)
}

// A sessionCopy is a session's copy of its folder, as it began and as it is.
type sessionCopy struct {
	row    store.Session
	folder store.Folder
	origin workspace.Origin
	began  []store.File
	now    store.Workspace
	// live is the workspace that now was read from, or empty if now is a snapshot.
	live workspace.Folder
	// handedIn has the files that dormouse put in the workspace for a message.
	handedIn map[string][]store.File
	// lastCell is the Seq of the result of the last cell that ran.
	lastCell int64
	// hasJobs means that processes which cells started were running when that was last recorded.
	hasJobs bool
	// hidden is [Folders.Hidden].
	hidden []string

	blobs  workspace.Blobs
	reader workspace.Reader
}

func (f Folders) open(ctx context.Context, session string) (*sessionCopy, error) {
	row, err := f.Store.Session(ctx, session)
	if err != nil {
		return nil, err
	}
	folder, _, err := f.FolderOf(ctx, session)
	if err != nil {
		return nil, err
	}
	if folder == nil {
		return nil, limits.Invalidf("%s was not started with --dir, so it has no folder: `dormouse cp %s DIR` copies its files", phrase.Quote(session), phrase.Quote(session+":."))
	}
	c := &sessionCopy{row: row, folder: *folder, handedIn: map[string][]store.File{}, hidden: f.Hidden, blobs: f.blobs(session), reader: workspace.NewReader()}
	if err := f.readFiles(ctx, c); err != nil {
		return nil, fmt.Errorf("read the files of %s: %w", phrase.Quote(session), err)
	}
	return c, nil
}

func (f Folders) readFiles(ctx context.Context, c *sessionCopy) (err error) {
	c.origin, err = workspace.ReadOrigin(ctx, c.folder, c.blobs)
	if err != nil {
		return err
	}
	began, err := workspace.Load(ctx, c.origin.Workspace, c.blobs)
	if err != nil {
		return err
	}
	c.began = began.Files
	c.now, err = f.client().Files(ctx, c.row.Name)
	if err != nil {
		return err
	}
	if err := f.readMessages(ctx, c); err != nil {
		return err
	}
	live, here, err := f.WorkspaceOf(c.row)
	if err != nil || !here {
		return err
	}
	c.live = live
	c.now, err = live.Hash(ctx, c.now, workspace.Given{Folder: c.began})
	return err
}

func (f Folders) readMessages(ctx context.Context, c *sessionCopy) error {
	note := func(message store.UserMessage) {
		for _, file := range message.Files {
			c.handedIn[file.Path] = append(c.handedIn[file.Path], file)
		}
	}
	unread, err := f.Store.Inbox(ctx, c.row.Name)
	if err != nil {
		return err
	}
	for _, message := range unread {
		note(message.UserMessage)
	}
	pruned, err := carried.Pruned(ctx, f.Store, c.row)
	if err != nil {
		return err
	}
	note(store.UserMessage{Files: pruned.Files()})
	for event, err := range f.client().Events(ctx, c.row.Name, 0) {
		if err != nil {
			return err
		}
		switch body := event.Body.(type) {
		case store.UserMessage:
			note(body)
		case store.ToolResult:
			if body.Kernel != "" {
				c.lastCell = event.Seq
			}
		case store.Jobs:
			c.hasJobs = len(body.Running) > 0
		}
	}
	return nil
}

// versions has files by path. A nil file is one that has been deleted.
type versions map[string]*store.File

// changes compares the copy with how it began, except that the applied versions stand in for those.
func (c *sessionCopy) changes(ctx context.Context, applied versions) (Changes, error) {
	old := make(versions, len(c.began))
	for i, file := range c.began {
		if !file.Mode.IsDir() && !workspace.InGit(file.Path) {
			old[file.Path] = &c.began[i]
		}
	}
	maps.Copy(old, applied)

	var readErr error
	ignorer := c.ignorer(ctx, &readErr)
	working := c.row.Status == api.StatusRunning || c.row.Status.Open() && c.hasJobs
	changes := Changes{Folder: c.folder.Path, Working: working, copy: c}
	skipped := map[string]bool{}
	for i, file := range c.now.Files {
		if file.Mode.IsDir() || workspace.InGit(file.Path) {
			continue
		}
		change := Change{Path: file.Path, New: &c.now.Files[i]}
		before, known := old[file.Path]
		change.Old = before
		delete(old, file.Path)
		switch {
		case same(change.Old, change.New), c.isHandedIn(file):
		case known:
			changes.List = append(changes.List, change)
		case inCache.MatchString(file.Path), fromTool(file):
		case reserved(file.Path):
			skipped[file.Path+" (its name is git's own on some systems)"] = true
		case withinAny(c.folder.Path+"/"+file.Path, c.hidden): // If it was committed, git brings it back in a cell.
			skipped[file.Path+" (it is hidden from cells)"] = true
		case ignorer.ignores(file.Path, false):
			skipped[outermostIgnored(ignorer, file.Path)+" (git ignores it)"] = true
		default:
			changes.List = append(changes.List, change)
		}
	}
	for name, before := range old {
		unread := slices.ContainsFunc(c.now.LeftOut, func(line string) bool { return workspace.HoldsData(line) && workspace.MayConcern(line, name) })
		if before != nil && !unread {
			changes.List = append(changes.List, Change{Path: name, Old: before})
		}
	}
	slices.SortFunc(changes.List, func(a, b Change) int { return strings.Compare(a.Path, b.Path) })
	changes.Skipped = slices.Sorted(maps.Keys(skipped))
	changes.Unknown = c.unknown(ignorer)
	return changes, readErr
}

// unknown names what the listing lacks, unless it would be no change anyway.
func (c *sessionCopy) unknown(ignorer ignorer) (lines []string) {
	for _, line := range c.now.LeftOut {
		name, _, _ := strings.Cut(line, " (")
		_, original := workspace.Find(c.began, name)
		if workspace.HoldsData(line) && !workspace.InGit(name) && (original || !ignorer.ignores(name, false)) {
			lines = append(lines, line)
		}
	}
	if c.live == "" && c.now.Seq < c.lastCell {
		lines = append(lines, "what the last cells did (the snapshot is older, and the workspace is not on this host)")
	}
	return lines
}

// ignorer judges the copy as git would in a cell. What it cannot read counts as empty, and the error goes to failure.
func (c *sessionCopy) ignorer(ctx context.Context, failure *error) ignorer {
	i := ignorer{scopes: map[string]*scope{}, read: func(name string) []byte {
		file, found := workspace.Find(c.now.Files, name)
		if !found || !file.Mode.IsRegular() || file.Size > maxGitFileBytes {
			return nil
		}
		var content bytes.Buffer
		*failure = errors.Join(*failure, c.readNow(ctx, file, &content))
		return content.Bytes()
	}}
	begin := func(dir string, origin workspace.Origin) {
		origin.Ignore = append(slices.Clip(origin.Ignore), workspace.IgnoreFile{Rules: i.read(path.Join(dir, ".git/info/exclude"))})
		tracked := map[string]bool{}
		track(tracked, i.read(path.Join(dir, ".git/index"))) // If a cell has spoilt it, the rules alone decide.
		i.begin(newScope(dir, origin, tracked))
	}
	begin(".", c.origin)
	for _, file := range c.now.Files {
		if dir, ok := strings.CutSuffix(file.Path, "/.git"); ok && !workspace.InGit(dir) && !i.ignores(dir, true) {
			begin(dir, workspace.Origin{IgnoreCase: c.origin.IgnoreCase})
		}
	}
	return i
}

// outermostIgnored returns the folder for whose sake a file is ignored, or else the file.
func outermostIgnored(i ignorer, name string) string {
	for dir := path.Dir(name); dir != "." && i.ignores(dir, true); dir = path.Dir(dir) {
		name = dir + "/"
	}
	return name
}

// inCache matches what Python's tools leave behind, which nobody wants whatever .gitignore says.
var inCache = regexp.MustCompile(`(^|/)(__pycache__|\.(pytest|mypy|ruff)_cache)/`)

func (c *sessionCopy) isHandedIn(file store.File) bool {
	return slices.ContainsFunc(c.handedIn[file.Path], func(given store.File) bool { return same(&given, &file) })
}

// toolFile matches the names under which the pictures and long texts of a tool's result are put in the workspace.
var toolFile = regexp.MustCompile(`^tool-([0-9a-f]{8})\.\w+$`)

// fromTool reports whether a file is one of those, as it came. Its name has the start of its hash.
func fromTool(file store.File) bool {
	match := toolFile.FindStringSubmatch(file.Path)
	return match != nil && (len(file.Blobs) > 1 || len(file.Blobs) == 1 && strings.HasPrefix(file.Blobs[0], match[1]))
}

// same reports whether git would take two files for the same. Either may be nil.
func same(a, b *store.File) bool {
	if a == nil || b == nil {
		return a == b
	}
	return workspace.SameContent(*a, *b) && gitMode(*a) == gitMode(*b)
}

// The modes that git knows.
const (
	modeFile       = 0o100644
	modeExecutable = 0o100755
	modeLink       = 0o120000
)

func gitMode(file store.File) int {
	switch {
	case workspace.IsLink(file):
		return modeLink
	case file.Mode&0o100 != 0:
		return modeExecutable
	}
	return modeFile
}

var errMoving = errors.New("it changed while it was read: try again")

// readNow writes the content of one of the files in now.
func (c *sessionCopy) readNow(ctx context.Context, file store.File, w io.Writer) error {
	if c.live == "" {
		return c.readStored(ctx, file, w)
	}
	var read hasher
	err := c.live.Read(ctx, file, io.MultiWriter(w, &read))
	if err == nil && !slices.Equal(read.sums(), file.Blobs) {
		err = errMoving
	}
	if err != nil {
		return fmt.Errorf("read %s: %w", phrase.Quote(file.Path), err)
	}
	return nil
}

func (c *sessionCopy) readStored(ctx context.Context, file store.File, w io.Writer) error {
	if err := c.reader.Copy(ctx, file, c.blobs, w); err != nil {
		return fmt.Errorf("read %s: %w", phrase.Quote(file.Path), err)
	}
	return nil
}

// checkKept fails if the store has lost a file that was copied. No restored workspace has that file, which is not
// the agent's doing, and the user's may be the last copy.
func (c *sessionCopy) checkKept(ctx context.Context, name string) error {
	original, _ := workspace.Find(c.began, name)
	return c.readStored(ctx, original, io.Discard)
}

// A hasher works out the [store.File.Blobs] of what is written to it.
type hasher struct {
	hashes []string
	rest   []byte
}

func (h *hasher) Write(p []byte) (int, error) {
	h.rest = append(h.rest, p...)
	for len(h.rest) >= workspace.BlobBytes {
		h.hashes = append(h.hashes, store.BlobHash(h.rest[:workspace.BlobBytes]))
		h.rest = slices.Delete(h.rest, 0, workspace.BlobBytes)
	}
	return len(p), nil
}

func (h *hasher) sums() []string {
	if len(h.rest) == 0 {
		return h.hashes
	}
	return append(h.hashes, store.BlobHash(h.rest))
}
