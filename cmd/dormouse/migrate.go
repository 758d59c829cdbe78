package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/internal/app/backend"
	"github.com/dormouse/dormouse/internal/data/backup"
	"github.com/dormouse/dormouse/internal/data/retention"
	"github.com/dormouse/dormouse/internal/engine/daemon"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/store"
)

func (a *cli) migrateCommand() *cobra.Command {
	var to string
	cmd := &cobra.Command{
		Use:   "migrate --to URL",
		Short: "Copy the SQLite store to MongoDB",
		Long: "Copy all of the SQLite store to MongoDB, and read it back. The engine and every worker must be stopped.\n" +
			"Open turns and sleeping agents then go on with --store URL. The SQLite store is not altered,\n" +
			"but commands refuse it until you delete the .moved file beside it.\n" +
			"If it is cut short, run it again.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.migrate(cmd.Context(), backend.Location(to)) },
	}
	cmd.Flags().StringVar(&to, "to", "", "the mongodb:// `URL` to copy to; give one with a password in DORMOUSE_TO")
	return cmd
}

func (a *cli) checkMigration(target backend.Location) error {
	source := a.settings.Store
	moved, hasMoved := errors.AsType[*backend.MovedError](source.CheckNotMoved())
	switch {
	case !target.Remote():
		return usagef("say where to copy to, with --to mongodb://HOST/DATABASE")
	case source.Remote():
		return usagef("%s names MongoDB, and migrate copies from SQLite: give --store the path of the SQLite file", a.settings.Source("store"))
	case source.Absent():
		return usagef("there is no store at %s: check --data-dir and --store", source)
	case hasMoved && moved.To.String() == target.String(): // It is run again, and overwrites nothing.
		return nil
	}
	return a.app.CheckNotMoved(source)
}

func (a *cli) migrate(ctx context.Context, target backend.Location) (err error) {
	if err := a.checkMigration(target); err != nil {
		return err
	}
	claim, err := a.folder().Claim(daemon.State{}) // No engine runs, and none can start meanwhile.
	if err != nil {
		return usageError{err}
	}
	defer func() { err = errors.Join(err, claim.Release()) }()
	to, err := target.Open(ctx)
	if err != nil {
		return err
	}
	defer to.Close()

	scratch := filepath.Join(a.settings.DataDir, ".migrating")
	defer os.RemoveAll(scratch)
	from, err := a.copyStore(ctx, scratch)
	if err != nil {
		return err
	}
	defer from.Close()
	copied, err := backend.Import(ctx, to, from)
	switch {
	case errors.Is(err, backend.ErrOccupied):
		return usageError{err}
	case errors.Is(err, store.ErrDamaged):
		return fmt.Errorf("migrate %w; remove what is damaged, and run it again", err)
	case err != nil:
		return fmt.Errorf("migrate %w; what was copied stays, so run it again", err)
	}
	if err := (retention.Keeper{Store: from, DataDir: a.settings.DataDir}).Part(ctx); err != nil {
		return err
	}
	if err := a.settings.Store.MarkMoved(target); err != nil {
		return fmt.Errorf("note that the store has moved: %w; what was copied stays, so run it again", err)
	}
	render.Note(a.stderr, "put that URL under `store` in the config file, or in DORMOUSE_STORE: commands now refuse the SQLite store")
	return a.report(fmt.Sprintf("copied to %s, and read back: %s, %s, %s, %s, %s, %s", target,
		render.Count(copied.Sessions, "session"), render.Count(copied.Templates, "template"), render.Count(copied.Chains, "chain"),
		render.Count(copied.Runs, "run"), render.Count(copied.Rows, "row"), render.Count(copied.Trajectories, "ReAct run")), copied)
}

// copyStore opens a private copy of the store, as opening the store itself may bring its format up to date.
func (a *cli) copyStore(ctx context.Context, dir string) (store.Store, error) {
	if err := errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o700)); err != nil {
		return nil, err
	}
	path := filepath.Join(dir, backup.StoreFile)
	if err := backup.CopyDatabase(ctx, a.settings.Store.File(), path); err != nil {
		return nil, err
	}
	s, err := backend.Location(path).Open(ctx)
	if err != nil {
		return nil, fmt.Errorf("a copy of %s: %w", a.settings.Store, err)
	}
	leases, err := s.Leases(ctx)
	for _, lease := range leases { // A worker for an outside Temporal holds no lock, but it does hold one of these.
		if lease.Left > 0 {
			err = usagef("a worker uses %s, or did a few seconds ago: stop it, and migrate again", a.settings.Store)
		}
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}
