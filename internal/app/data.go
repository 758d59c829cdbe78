package app

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/dormouse/dormouse/internal/app/backend"
	"github.com/dormouse/dormouse/internal/data/backup"
	"github.com/dormouse/dormouse/internal/data/retention"
	"github.com/dormouse/dormouse/internal/engine/daemon"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/store"
)

// WithDiskReserve runs something that deletes. It frees the data folder's reserve of disk space meanwhile,
// since on a full disk the store would not even open.
func (a *App) WithDiskReserve(remove func() error) error {
	return kernel.LendBallast(a.Settings.DataDir, remove)
}

// Remove ends and deletes the session of that name or, if there is none, the ReAct run of that id.
// With neither, its error wraps [store.ErrNotFound].
func (a *App) Remove(ctx context.Context, name string) (wasSession bool, err error) {
	err = a.WithDiskReserve(func() error {
		wasSession, err = a.remove(ctx, name)
		return err
	})
	return wasSession, err
}

func (a *App) remove(ctx context.Context, name string) (wasSession bool, _ error) {
	if err := a.prepareToRemove(ctx, name); err != nil {
		return false, err
	}
	c, err := a.reachFollowUps(ctx, name, func(row store.Session) bool {
		return row.Status.Open() || retention.MayHaveSchedules(ctx, a.Settings.DataDir) // A schedule would bring the session back.
	})
	if err != nil {
		return false, err
	}
	defer c.Close()
	if _, err := c.Store.Session(ctx, name); err == nil {
		c = a.ReachHistories(ctx, c)
		defer c.Close()
	}
	if err := a.Deleter(c).RemoveSession(ctx, name); errors.Is(err, store.ErrNotFound) {
		return false, a.removeReAct(ctx, c, name)
	} else if err != nil {
		return false, err
	}
	if err := backend.Shrink(ctx, c.Store); err != nil {
		a.Warnf("the store keeps its room until `dormouse prune` gives it back to the disk: %v", err)
	}
	return true, nil
}

// prepareToRemove checks that the session may be removed from here. On a full disk it makes room for that.
func (a *App) prepareToRemove(ctx context.Context, session string) error {
	if err := a.CheckNoOutsideWorker(ctx); err != nil {
		return err
	}
	if !retention.TooFullToRemove(a.Settings.DataDir) {
		return nil
	}
	c, err := a.Look(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	return a.Deleter(c).RemoveFolders(ctx, session)
}

// removeReAct starts an engine for a run that is open, whose workflow must end too, or that has a history.
func (a *App) removeReAct(ctx context.Context, c *Conn, id string) error {
	run, err := c.Store.Trajectory(ctx, id)
	if err != nil {
		return err
	}
	if c.Temporal == nil && run.Status.Open() {
		c, err = a.Connect(ctx)
		if err != nil {
			return err
		}
	}
	c = a.ReachHistories(ctx, c)
	defer c.Close()
	if c.Temporal == nil { // The run has ended, so it has no workflow to cancel.
		return c.Store.DeleteTrajectory(ctx, id)
	}
	if err := c.Starter().RemoveReAct(ctx, id); err != nil {
		return err
	}
	return a.Deleter(c).DeleteRunHistories(ctx, id)
}

// Prune is [retention.Deleter.Prune], and then gives the store's free room back to the disk. A dry run
// starts an engine only if there may be a schedule.
func (a *App) Prune(ctx context.Context, policy retention.Policy) (report retention.Report, err error) {
	err = a.WithDiskReserve(func() error {
		report, err = a.prune(ctx, policy)
		return err
	})
	return report, err
}

func (a *App) prune(ctx context.Context, policy retention.Policy) (report retention.Report, _ error) {
	if err := a.CheckNoOutsideWorker(ctx); err != nil {
		return report, err
	}
	c, err := a.Look(ctx)
	if err != nil {
		return report, err
	}
	defer c.Close()
	switch {
	case c.Temporal != nil:
	case a.HasHistories() && (!policy.DryRun || retention.MayHaveSchedules(ctx, a.Settings.DataDir)):
		c, err = a.Connect(ctx)
		if err != nil {
			return report, err
		}
		defer c.Close()
	case !a.HasHistories() && c.Location.Remote():
		return report, Invalidf("only Temporal knows which sessions a schedule wakes: name it with --address")
	}
	report, err = a.Deleter(c).Prune(ctx, policy)
	if err == nil && !policy.DryRun {
		err = backend.Vacuum(ctx, c.Store)
	}
	if err != nil {
		return report, fmt.Errorf("%w; some may have been pruned, so run it again", err)
	}
	if report.Note != "" {
		a.Notify(report.Note)
	}
	return report, nil
}

// Backup writes the data folder's databases to an archive, and says which of the user's lie elsewhere.
func (a *App) Backup(ctx context.Context, archive string) (backup.Manifest, error) {
	c, err := a.FindEngine(ctx) // A running engine knows which store is in use.
	if err != nil {
		return backup.Manifest{}, err
	}
	defer c.Close()
	if err := a.CheckNotMoved(c.Location); err != nil {
		return backup.Manifest{}, err
	}
	if !a.embedded() {
		a.Notef("the backup lacks the Temporal at %s, with all open turns, timers and schedules: back its database up BEFORE the store", a.Settings.Address)
	}
	if c.Location.Remote() {
		a.Notef("the backup lacks the store at %s, with all transcripts, variables, files and runs: "+
			"run `mongodump --oplog` (or, with the workers stopped, `mongodump`) AFTER Temporal is backed up", c.Location)
	}
	return backup.Write(ctx, archive, backup.Source{DataDir: a.Settings.DataDir, Temporal: a.embedded(), Store: c.Location.File(), Version: a.Version})
}

// Restore fills the empty data folder from an archive, and says what must be done before an engine starts.
func (a *App) Restore(ctx context.Context, archive string) (backup.Manifest, error) {
	m, err := backup.Restore(ctx, archive, a.Settings.DataDir, func(path string) error {
		s, err := backend.Location(path).Open(ctx)
		if err != nil {
			return err
		}
		return s.Close()
	})
	if err != nil {
		return m, err
	}
	restored := filepath.Join(a.Settings.DataDir, backup.StoreFile)
	switch {
	case m.Has(backup.TemporalFile) && !m.Has(backup.StoreFile):
		a.Notef("the backup has no store: before an engine starts, bring MongoDB back with `mongorestore`, and name it with --store")
	case m.Has(backup.StoreFile) && a.Settings.Store.File() != restored:
		a.Notef("the restored store is %s, and %s names another: drop that setting before an engine starts", restored, a.Settings.Source("store"))
	}
	if m.Has(backup.StoreFile) && !m.Has(backup.TemporalFile) {
		a.Notef("the backup has no Temporal: if yours is ahead of this store, end its open workflows before a worker starts")
	}
	a.Notef("whatever ran after %s can run again once an engine starts", m.CreatedAt.Local().Format(time.DateTime))
	return m, nil
}

// Migrate copies the SQLite store to MongoDB, and marks the file as moved. If it is cut short, it can be called again.
func (a *App) Migrate(ctx context.Context, target backend.Location) (copied backend.Imported, err error) {
	if err := a.checkMigration(target); err != nil {
		return copied, err
	}
	claim, err := a.Folder().Claim(daemon.State{}) // This shows that no engine runs, and none can start meanwhile.
	if err != nil {
		return copied, Invalid(err)
	}
	defer func() { err = errors.Join(err, claim.Release()) }()
	to, err := target.Open(ctx)
	if err != nil {
		return copied, err
	}
	defer to.Close()

	scratch := filepath.Join(a.Settings.DataDir, ".migrating")
	defer os.RemoveAll(scratch)
	from, err := a.openCopyOfStore(ctx, scratch)
	if err != nil {
		return copied, err
	}
	defer from.Close()
	if err := a.checkNoWorker(ctx, from); err != nil {
		return copied, err
	}
	copied, err = backend.Import(ctx, to, from)
	switch {
	case errors.Is(err, backend.ErrOccupied):
		return copied, Invalid(err)
	case errors.Is(err, store.ErrDamaged):
		return copied, fmt.Errorf("migrate %w; remove what is damaged, and run it again", err)
	case err != nil:
		return copied, fmt.Errorf("migrate %w; what was copied stays, so run it again", err)
	}
	if err := (retention.Deleter{Store: from, DataDir: a.Settings.DataDir}).UnregisterStore(ctx); err != nil {
		return copied, err
	}
	if err := a.Settings.Store.MarkMoved(target); err != nil {
		return copied, fmt.Errorf("note that the store has moved: %w; what was copied stays, so run it again", err)
	}
	return copied, nil
}

func (a *App) checkMigration(target backend.Location) error {
	source := a.Settings.Store
	moved, hasMoved := errors.AsType[*backend.MovedError](source.CheckNotMoved())
	switch {
	case !target.Remote():
		return Invalidf("say where to copy to, with --to mongodb://HOST/DATABASE")
	case source.Remote():
		return Invalidf("%s names MongoDB, and migrate copies from SQLite: give --store the path of the SQLite file", a.Settings.Source("store"))
	case source.Absent():
		return Invalidf("there is no store at %s: check --data-dir and --store", source)
	case hasMoved && moved.To.String() == target.String(): // The same migration again overwrites nothing.
		return nil
	}
	return a.CheckNotMoved(source)
}

// openCopyOfStore leaves the store itself unopened, as opening it may bring its format up to date.
func (a *App) openCopyOfStore(ctx context.Context, dir string) (store.Store, error) {
	if err := errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o700)); err != nil {
		return nil, err
	}
	path := filepath.Join(dir, backup.StoreFile)
	if err := backup.CopyDatabase(ctx, a.Settings.Store.File(), path); err != nil {
		return nil, err
	}
	s, err := backend.Location(path).Open(ctx)
	if err != nil {
		return nil, fmt.Errorf("a copy of %s: %w", a.Settings.Store, err)
	}
	return s, nil
}

// checkNoWorker finds a worker of an outside Temporal by its lease, since it takes no lock on the data folder.
func (a *App) checkNoWorker(ctx context.Context, s store.Store) error {
	leases, err := s.Leases(ctx)
	for _, lease := range leases {
		if lease.Left > 0 {
			return Invalidf("a worker uses %s, or did a few seconds ago: stop it, and migrate again", a.Settings.Store)
		}
	}
	return err
}
