package folder

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"

	"github.com/dormouse/dormouse/internal/job/crashpoint"
	"github.com/dormouse/dormouse/internal/kernel/workspace"
	"github.com/dormouse/dormouse/internal/text/phrase"
	"github.com/dormouse/dormouse/store"
)

// An apply first writes every new file into a staging folder, and then a journal that lists its steps. Each step only
// renames: the old file into the staging folder, and the new one out of it. So what is in that folder tells how far an
// apply got, and all of it can be undone until the journal is deleted.
const (
	staging     = workspace.PartPrefix + "apply"
	journalFile = staging + "/journal"
)

type journal struct {
	Steps []Change
	// Made lists the folders that were not there before, the outermost first.
	Made []string
}

func oldOf(step int) string { return fmt.Sprintf("%s/%d.old", staging, step) }
func newOf(step int) string { return fmt.Sprintf("%s/%d.new", staging, step) }

// change makes all the changes, or none.
func (t target) change(ctx context.Context, changes []Change, from *sessionCopy) error {
	if len(changes) == 0 {
		return nil
	}
	j := t.journalOf(changes)
	err := t.stage(ctx, j, from)
	for i := 0; err == nil && i < len(j.Steps); i++ {
		err = t.step(i, j.Steps[i])
		crashpoint.Pass(crashpoint.Applying, from.row.Name)
		err = cmp.Or(err, ctx.Err())
	}
	if err == nil {
		err = t.Remove(journalFile)
	}
	if err != nil {
		_, undoErr := t.undoUnfinished()
		if undoErr != nil {
			return errors.Join(err, undoErr)
		}
		return fmt.Errorf("nothing was applied: %w", err)
	}
	for _, change := range changes {
		for _, dir := range slices.Backward(parents(change.Path)) {
			if change.New == nil && t.isFolder(dir) {
				_ = t.Remove(dir) // As with git, a folder goes with its last file.
			}
		}
	}
	_ = t.RemoveAll(staging) // What it leaves, the next apply clears.
	return nil
}

// isFolder reports whether a path is a folder, and leads through no link.
func (t target) isFolder(dir string) bool {
	info, err := t.Lstat(dir)
	return err == nil && info.IsDir() && t.checkParents(dir) == nil
}

// journalOf puts the deletions first, as they may make way for the rest.
func (t target) journalOf(changes []Change) (j journal) {
	var others []Change
	seen := map[string]bool{}
	for _, change := range changes {
		if change.New == nil {
			j.Steps = append(j.Steps, change)
			continue
		}
		others = append(others, change)
		for _, dir := range parents(change.Path) {
			if !seen[dir] && !t.isFolder(dir) {
				j.Made = append(j.Made, dir)
			}
			seen[dir] = true
		}
	}
	j.Steps = append(j.Steps, others...)
	return j
}

func (t target) stage(ctx context.Context, j journal, from *sessionCopy) error {
	if err := t.Mkdir(staging, 0o700); err != nil {
		return err
	}
	if err := t.WriteFile(staging+"/.gitignore", []byte("*\n"), 0o600); err != nil {
		return err
	}
	for i, change := range j.Steps {
		if err := t.stageFile(ctx, newOf(i), change, from); err != nil {
			return err
		}
	}
	err := t.writeSynced(journalFile+".new", 0o600, func(w io.Writer) error { return json.NewEncoder(w).Encode(j) })
	if err := errors.Join(err, ctx.Err()); err != nil {
		return err
	}
	if err := t.Rename(journalFile+".new", journalFile); err != nil {
		return err
	}
	if dir, err := t.Open(staging); err == nil { // After a power cut, old files with no journal would be cleared away.
		_ = errors.Join(dir.Sync(), dir.Close()) // Some file systems cannot sync a folder.
	}
	return nil
}

// stageFile writes a change's new file. It gets the old one's permissions, but for those to execute it.
func (t target) stageFile(ctx context.Context, name string, change Change, from *sessionCopy) error {
	if change.New == nil {
		return from.checkKept(ctx, change.Path)
	}
	if workspace.IsLink(*change.New) {
		return t.Symlink(change.New.Link, name)
	}
	executable := gitMode(*change.New) == modeExecutable
	if err := t.writeSynced(name, permissions(0o666, executable), func(w io.Writer) error { return from.readNow(ctx, *change.New, w) }); err != nil {
		return err
	}
	if old, err := t.Lstat(change.Path); err == nil && old.Mode().IsRegular() && change.Old != nil {
		return t.Chmod(name, permissions(old.Mode().Perm(), executable))
	}
	return nil
}

func permissions(old fs.FileMode, executable bool) fs.FileMode {
	switch {
	case executable == (old&0o100 != 0):
		return old
	case executable:
		return old | old&0o444>>2
	}
	return old &^ 0o111
}

func (t target) writeSynced(name string, perm fs.FileMode, write func(io.Writer) error) error {
	file, err := t.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, perm)
	if err != nil {
		return err
	}
	return errors.Join(write(file), file.Sync(), file.Close())
}

func (t target) step(i int, change Change) error {
	err := t.takeOut(i, change)
	if err == nil && change.New != nil {
		err = t.move(newOf(i), change.Path)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", phrase.Quote(change.Path), cause(err))
	}
	return nil
}

// takeOut moves away what has a change's path. It looks at that again once nobody else can save over it.
func (t target) takeOut(i int, change Change) error {
	if err := t.checkParents(change.Path); err != nil {
		return err
	}
	if err := t.Rename(change.Path, oldOf(i)); errors.Is(err, fs.ErrNotExist) && change.Old == nil {
		return nil
	} else if err != nil {
		return err
	}
	_, err := t.takenOut(i, change)
	return err
}

// takenOut returns what a step has moved away, and fails unless that is what the change meant to replace.
func (t target) takenOut(i int, change Change) (*store.File, error) {
	old, err := t.describe(oldOf(i))
	switch {
	case err != nil:
		return nil, err
	case old.Mode.IsDir() && change.Old == nil: // The deletions have left only folders in it.
		return old, fs.WalkDir(t.FS(), oldOf(i), func(_ string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() {
				return errChanged
			}
			return err
		})
	case !same(old, change.Old):
		return nil, errChanged
	}
	return old, nil
}

// move renames a staged file to a name that must be free.
func (t target) move(staged, name string) error {
	if err := t.checkParents(name); err != nil {
		return err
	}
	if t.exists(name) {
		return fs.ErrExist
	}
	if err := t.MkdirAll(path.Dir(name), 0o777); err != nil {
		return err
	}
	return t.Rename(staged, name)
}

// checkParents refuses a path that leads through a link, which an [os.Root] would follow if it stays inside.
func (t target) checkParents(name string) error {
	for _, dir := range parents(name) {
		if info, err := t.Lstat(dir); err == nil && !info.IsDir() {
			return fmt.Errorf("%s is a link or a file, and no folder", dir)
		}
	}
	return nil
}

func (t target) exists(name string) bool {
	_, err := t.Lstat(name)
	return err == nil
}

// undoUnfinished undoes an apply that did not end, and reports whether there was one. It may itself be cut short, and run again.
func (t target) undoUnfinished() (undone bool, _ error) {
	if info, err := t.Lstat(staging); err != nil || !info.IsDir() {
		return false, nil //nolint:nilerr // If something else has the name, the next apply fails before it changes anything.
	}
	data, err := t.ReadFile(journalFile)
	if errors.Is(err, fs.ErrNotExist) {
		return false, t.RemoveAll(staging)
	}
	var j journal
	if err == nil {
		err = json.Unmarshal(data, &j)
	}
	if err == nil {
		err = t.undo(j)
	}
	if err == nil {
		err = t.Remove(journalFile)
	}
	if err != nil {
		return false, fmt.Errorf("an apply is half made, and cannot be undone: %w: fix that and run apply again, or take the old files from %s and delete it",
			err, phrase.Quote(path.Join(t.Name(), staging)))
	}
	return true, t.RemoveAll(staging)
}

func (t target) undo(j journal) error {
	for i, change := range slices.Backward(j.Steps) {
		if err := t.checkName(change.Path); err != nil {
			return fmt.Errorf("%s: %w", phrase.Quote(change.Path), err)
		}
		if change.New != nil && !t.exists(newOf(i)) && t.holds(*change.New, change.Path) { // One that the user has edited stays.
			if err := t.Rename(change.Path, newOf(i)); err != nil {
				return err
			}
		}
	}
	for _, dir := range slices.Backward(j.Made) {
		if t.checkName(dir) == nil && t.isFolder(dir) {
			_ = t.Remove(dir) // It stays if somebody has put a file in it.
		}
	}
	var failures []error
	for i, change := range slices.Backward(j.Steps) {
		if !t.exists(oldOf(i)) {
			continue
		}
		if old, err := t.takenOut(i, change); err == nil && t.holds(*old, change.Path) {
			continue // The user has put it back, as git restore does.
		}
		if err := t.move(oldOf(i), change.Path); err != nil {
			failures = append(failures, fmt.Errorf("%s, whose old version is %s: %w", phrase.Quote(change.Path), path.Base(oldOf(i)), cause(err)))
		}
	}
	return errors.Join(failures...)
}

// holds reports whether name has that version of a file.
func (t target) holds(file store.File, name string) bool {
	if t.checkParents(name) != nil {
		return false
	}
	there, err := t.describe(name)
	return err == nil && same(there, &file)
}
