package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/internal/backup"
	"github.com/dormouse/dormouse/internal/config"
	"github.com/dormouse/dormouse/internal/daemon"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/internal/retention"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/store/mongo"
	"github.com/dormouse/dormouse/store/sqlite"
)

// movedSuffix names the file beside a SQLite store that says where migrate copied it to.
const movedSuffix = ".moved"

func (a *app) migrateCommand() *cobra.Command {
	var to string
	cmd := &cobra.Command{
		Use:   "migrate --to URL",
		Short: "Copy the SQLite store to MongoDB",
		Long: "Copy all of the SQLite store to MongoDB, and read it back. The engine and every worker must be stopped.\n" +
			"Open turns and sleeping agents then go on with --store URL. The SQLite store is not altered.\n" +
			"If it is cut short, run it again.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.migrate(cmd.Context(), to) },
	}
	cmd.Flags().StringVar(&to, "to", "", "the mongodb:// `URL` to copy to; give one with a password in DORMOUSE_TO")
	return cmd
}

func (a *app) migrate(ctx context.Context, url string) (err error) {
	switch _, err := os.Stat(a.settings.Store); {
	case !config.IsMongo(url):
		return usagef("say where to copy to, with --to mongodb://HOST/DATABASE")
	case config.IsMongo(a.settings.Store):
		return usagef("%s names MongoDB, and migrate copies from SQLite: give --store the path of the SQLite file", a.settings.Source("store"))
	case errors.Is(err, fs.ErrNotExist):
		return usagef("there is no store at %s: check --data-dir and --store", a.settings.Store)
	}
	claim, err := a.folder().Claim(daemon.State{}) // No engine runs, and none can start meanwhile.
	if err != nil {
		return usageError{err}
	}
	defer func() { err = errors.Join(err, claim.Release()) }()
	to, err := mongo.Open(ctx, url)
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
	copied, err := to.Import(ctx, from)
	switch {
	case errors.Is(err, mongo.ErrOccupied):
		return usageError{err}
	case errors.Is(err, store.ErrDamaged):
		return fmt.Errorf("migrate %w; remove what is damaged, and run it again", err)
	case err != nil:
		return fmt.Errorf("migrate %w; what was copied stays, so run it again", err)
	}
	if err := (retention.Keeper{Store: from, DataDir: a.settings.DataDir}).Part(ctx); err != nil {
		return err
	}
	if err := os.WriteFile(a.settings.Store+movedSuffix, []byte(mongo.Redact(url)+"\n"), 0o600); err != nil {
		a.notef("warning: `dormouse backup` will not know that the store has moved: %v", err)
	}
	render.Note(a.stderr, "before the next engine starts, put that URL under `store` in the config file, or in DORMOUSE_STORE")
	return a.report(fmt.Sprintf("copied to %s, and read back: %s, %s, %s, %s, %s, %s", mongo.Redact(url),
		render.Count(copied.Sessions, "session"), render.Count(copied.Templates, "template"), render.Count(copied.Chains, "chain"),
		render.Count(copied.Runs, "run"), render.Count(copied.Rows, "row"), render.Count(copied.Trajectories, "ReAct run")), copied)
}

// copyStore opens a private copy of the store, as opening the store itself may bring its format up to date.
func (a *app) copyStore(ctx context.Context, dir string) (*sqlite.Store, error) {
	if err := errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o700)); err != nil {
		return nil, err
	}
	path := filepath.Join(dir, backup.StoreFile)
	if err := backup.CopyDatabase(ctx, a.settings.Store, path); err != nil {
		return nil, err
	}
	s, err := sqlite.Open(ctx, path)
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
