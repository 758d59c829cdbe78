package folder

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"unicode"

	"github.com/dormouse/dormouse/internal/kernel/workspace"
	"github.com/dormouse/dormouse/internal/text/phrase"
	"github.com/dormouse/dormouse/store"
)

// Applied is what [Folders.Apply] did. Its List has the changes that it made.
type Applied struct {
	Changes
	// Conflicts names the files that made it refuse, each with the reason.
	Conflicts []string
	// Undone means that it first took back the part of an earlier apply that was cut short.
	Undone bool
}

// Apply makes in a session's folder, all or none, the agent's changes that it has not made before.
func (f Folders) Apply(ctx context.Context, session string) (Applied, error) {
	folder, _, err := f.FolderOf(ctx, session)
	if err != nil {
		return Applied{}, err
	}
	var original target
	var result Applied
	if folder != nil { // Otherwise open says what is wrong.
		original, err = openTarget(folder.Path, f.Hidden)
		if err != nil {
			return result, err
		}
		defer original.close()
		result.Undone, err = original.undoUnfinished()
		if err != nil {
			return result, err
		}
	}
	c, err := f.open(ctx, session)
	if err != nil {
		return result, err
	}
	applied, err := c.applied(ctx)
	if err != nil {
		return result, err
	}
	result.Changes, err = c.changes(ctx, applied)
	pending := result.List
	result.List = nil
	switch {
	case err != nil:
		return result, err
	case result.Working:
		return result, fmt.Errorf("%s is still working, so its changes may be half made: wait for it with `dormouse follow %[1]s`, or cancel it", phrase.Quote(session))
	case len(result.Unknown) > 0:
		return result, errors.New("nothing was applied, as the changes that are named above cannot be read: have the agent remove those files, or apply on the host that ran it")
	case len(pending) == 0:
		return result, nil
	}
	needed, conflicts := original.plan(pending)
	if len(conflicts) > 0 {
		result.Conflicts = conflicts
		return result, fmt.Errorf("nothing was applied, because of the files that are named above: put them back as they were, or take what fits with `dormouse diff %s | git apply --reject`", phrase.Quote(session))
	}
	if err := original.change(ctx, needed, c); err != nil {
		return result, err
	}
	result.List = needed
	if err := f.record(context.WithoutCancel(ctx), c, applied, pending); err != nil {
		return result, fmt.Errorf("the changes were made, but the store does not know: %w: run apply again", err)
	}
	return result, nil
}

// applied returns the versions that earlier applies left in the folder.
func (c *sessionCopy) applied(ctx context.Context) (versions, error) {
	applied := versions{}
	if c.row.Settings.Applied == "" {
		return applied, nil
	}
	data, err := c.blobs.Get(ctx, c.row.Settings.Applied)
	if err == nil {
		err = json.Unmarshal(data, &applied)
	}
	if err != nil {
		return nil, fmt.Errorf("read what was applied before: %v", err) //nolint:errorlint // A lost blob must not pass for a missing session.
	}
	return applied, nil
}

func (f Folders) record(ctx context.Context, c *sessionCopy, applied versions, made []Change) error {
	for _, change := range made {
		applied[change.Path] = change.New
	}
	data, err := json.Marshal(applied)
	if err != nil {
		return err
	}
	hash, err := c.blobs.Put(ctx, data)
	if err != nil {
		return err
	}
	_, err = f.Store.UpdateSettings(ctx, c.row.Name, func(settings *store.Settings) error {
		settings.Applied, settings.AppliedAt = hash, c.lastCell
		return nil
	})
	return err
}

// gitName matches .git as NTFS and a file system that ignores case read it.
var gitName = regexp.MustCompile(`(?i)(^|[/\\])((\.git|git~1)[. ]*($|[/\\:])|` + regexp.QuoteMeta(workspace.PartPrefix) + `)`)

// reserved reports whether a path could lead into a .git or a journal on some file system. HFS+ overlooks formatting characters.
func reserved(name string) bool {
	return gitName.MatchString(strings.Map(func(r rune) rune {
		if unicode.Is(unicode.Cf, r) {
			return -1
		}
		return r
	}, name))
}

// A target is the user's folder, locked against other applies.
type target struct {
	*os.Root
	lock *os.File
	// hidden are the absolute paths that may not be written to.
	hidden []string
}

func openTarget(dir string, hidden []string) (t target, err error) {
	if now, err := realPath(dir); err != nil || now != dir {
		return t, fmt.Errorf("%s is no longer a folder on this machine: apply where it is, or pipe `dormouse diff` into `git apply` in another checkout", phrase.Quote(dir))
	}
	t.hidden = slices.Clone(hidden)
	if own := gitDirOf(dir); isGitDir(own) {
		t.hidden = append(t.hidden, own, commonDirOf(own))
	}
	t.Root, err = os.OpenRoot(dir)
	if err != nil {
		return t, err
	}
	t.lock, err = t.Open(".")
	if err == nil && errors.Is(syscall.Flock(int(t.lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB), syscall.EWOULDBLOCK) {
		err = fmt.Errorf("another apply is at work in %s: try again", phrase.Quote(dir))
	}
	if err != nil {
		t.close()
	}
	return t, err
}

func (t target) close() {
	_ = t.lock.Close() // Neither was written to.
	_ = t.Close()
}

var errChanged = errors.New("it has changed since it was copied or last applied")

// plan returns the changes that the folder lacks, and names those that cannot be made.
func (t target) plan(changes []Change) (needed []Change, conflicts []string) {
	p := planner{target: t, deleted: map[string]bool{}, names: map[string]map[string]bool{}}
	for _, change := range changes {
		p.deleted[change.Path] = change.New == nil
	}
	for _, change := range changes {
		there, err := p.find(change)
		switch {
		case err == nil && same(there, change.New):
		case err == nil && same(there, change.Old):
			needed = append(needed, change)
		case err == nil:
			conflicts = append(conflicts, fmt.Sprintf("%s (%v)", change.Path, errChanged))
		default:
			conflicts = append(conflicts, fmt.Sprintf("%s (%v)", change.Path, cause(err)))
		}
	}
	return needed, conflicts
}

type planner struct {
	target
	deleted map[string]bool
	// names has what is in each folder, as it is spelt. Where case is ignored, a renamed file would else seem to be there already.
	names map[string]map[string]bool
}

// find returns what a change would replace, or nil if nothing has its name once the deletions are made.
func (p planner) find(change Change) (*store.File, error) {
	if err := p.checkName(change.Path); err != nil {
		return nil, err
	}
	for _, dir := range parents(change.Path) {
		switch info, err := p.Lstat(dir); {
		case errors.Is(err, fs.ErrNotExist), err == nil && !info.IsDir() && (p.deleted[dir] || change.New == nil && info.Mode().IsRegular()):
			return nil, nil
		case err != nil:
			return nil, err
		case !info.IsDir():
			return nil, fmt.Errorf("%s is a link or a file, and no folder", dir)
		}
	}
	if has, err := p.has(change.Path); !has {
		return nil, err
	}
	there, err := p.describe(change.Path)
	if err != nil || !there.Mode.IsDir() {
		return there, err
	}
	if change.New == nil {
		return nil, nil
	}
	return nil, fs.WalkDir(p.FS(), change.Path, func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && !p.deleted[name] {
			return fmt.Errorf("it is a folder, and %s is still in it", name)
		}
		return err
	})
}

func (p planner) has(name string) (bool, error) {
	dir := path.Dir(name)
	if p.names[dir] == nil {
		entries, err := fs.ReadDir(p.FS(), dir)
		if err != nil {
			return false, err
		}
		p.names[dir] = map[string]bool{}
		for _, entry := range entries {
			p.names[dir][entry.Name()] = true
		}
	}
	return p.names[dir][path.Base(name)], nil
}

// checkName refuses a path that apply must never write to.
func (t target) checkName(name string) error {
	if !fs.ValidPath(name) || name == "." || reserved(name) || mayBeWithinAny(t.Name()+"/"+name, t.hidden) {
		return errors.New("it belongs to git or to dormouse")
	}
	return nil
}

// mayBeWithinAny is [withinAny] for a file system that may ignore case.
func mayBeWithinAny(name string, dirs []string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return withinAny(strings.ToLower(name), []string{strings.ToLower(dir)}) })
}

// parents returns the folders that a path is in, the outermost first.
func parents(name string) (dirs []string) {
	for i := range len(name) {
		if name[i] == '/' {
			dirs = append(dirs, name[:i])
		}
	}
	return dirs
}

// describe returns what has a name, with the hashes of its content.
func (t target) describe(name string) (*store.File, error) {
	info, err := t.Lstat(name)
	if err != nil {
		return nil, err
	}
	file := &store.File{Path: name, Mode: info.Mode()}
	if workspace.IsLink(*file) {
		file.Link, err = t.Readlink(name)
	}
	if !file.Mode.IsRegular() {
		return file, err
	}
	content, err := t.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer content.Close()
	var read hasher
	_, err = io.Copy(&read, content)
	file.Blobs = read.sums()
	return file, err
}

// cause returns an error without the path that it names.
func cause(err error) error {
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		return failure.Err
	}
	if failure, ok := errors.AsType[*os.LinkError](err); ok {
		return failure.Err
	}
	return err
}
