package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/internal/app/backend"
	"github.com/dormouse/dormouse/internal/data/backup"
	"github.com/dormouse/dormouse/internal/kernel/workspace"
	"github.com/dormouse/dormouse/internal/render"
)

func (a *cli) backupCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "backup FILE",
		Short: "Write the data folder to one archive",
		Long: "Write Temporal's histories, the store and the knowledge bases to one archive. The engine may be\n" +
			"running, and none is started. Variables and workspaces are in it as of their last snapshots.\n" +
			"If one of those lacks files, they are named and the exit status is 1.",
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return a.backup(cmd.Context(), args[0]) },
	}
}

func (a *cli) backup(ctx context.Context, archive string) error {
	c, err := a.app.FindEngine(ctx) // It knows which store is in use.
	if err != nil {
		return err
	}
	defer c.Close()
	if err := a.app.CheckNotMoved(c.Location); err != nil {
		return err
	}
	source := backup.Source{DataDir: a.settings.DataDir, Temporal: a.settings.Address == "", Store: c.Location.File(), Version: version()}
	if !source.Temporal {
		a.notef("the backup lacks the Temporal at %s, with all open turns, timers and schedules: back its database up BEFORE the store", a.settings.Address)
	}
	if source.Store == "" {
		a.notef("the backup lacks the store at %s, with all transcripts, variables, files and runs: "+
			"run `mongodump --oplog` (or, with the workers stopped, `mongodump`) AFTER Temporal is backed up", c.Location)
	}
	m, err := backup.Write(ctx, archive, source)
	if err != nil {
		return blameArchive(err)
	}
	maps.DeleteFunc(m.LeftOut, func(_ string, lines []string) bool { return !slices.ContainsFunc(lines, workspace.HoldsData) })
	if err := a.reportArchive(fmt.Sprintf("backed up %s to %s", contents(m), archive), archive, m); err != nil || len(m.LeftOut) == 0 {
		return err
	}
	for _, session := range slices.Sorted(maps.Keys(m.LeftOut)) {
		a.complain("left out of "+render.Quote(session)+":", m.LeftOut[session])
	}
	return errors.New("the backup can be restored, but lacks what is named above, which no snapshot holds: " +
		"`dormouse cp SESSION:. DIR` copies a workspace past a snapshot's limits")
}

func (a *cli) restoreCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "restore FILE",
		Short: "Fill an empty data folder from a backup",
		Long: "Check an archive that `dormouse backup` wrote, and unpack it into a data folder that is empty or absent.\n" +
			"Whatever ran after the backup was made can run again.",
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return a.restore(cmd.Context(), args[0]) },
	}
}

func (a *cli) restore(ctx context.Context, archive string) error {
	dir := a.settings.DataDir
	m, err := backup.Restore(ctx, archive, dir, func(path string) error {
		s, err := backend.Location(path).Open(ctx)
		if err != nil {
			return err
		}
		return s.Close()
	})
	if err != nil {
		return blameArchive(err)
	}
	restored := filepath.Join(dir, backup.StoreFile)
	switch {
	case m.Has(backup.TemporalFile) && !m.Has(backup.StoreFile):
		a.notef("the backup has no store: before an engine starts, bring MongoDB back with `mongorestore`, and name it with --store")
	case m.Has(backup.StoreFile) && a.settings.Store.File() != restored:
		a.notef("the restored store is %s, and %s names another: drop that setting before an engine starts", restored, a.settings.Source("store"))
	}
	if m.Has(backup.StoreFile) && !m.Has(backup.TemporalFile) {
		a.notef("the backup has no Temporal: if yours is ahead of this store, end its open workflows before a worker starts")
	}
	a.notef("whatever ran after %s can run again once an engine starts", m.CreatedAt.Local().Format(time.DateTime))
	return a.reportArchive(fmt.Sprintf("restored %s to %s", contents(m), dir), archive, m)
}

func contents(m backup.Manifest) string {
	names := make([]string, len(m.Files))
	for i, file := range m.Files {
		names[i] = file.Name
	}
	return strings.Join(names, ", ")
}

func (a *cli) reportArchive(line, archive string, m backup.Manifest) error {
	return a.report(line, struct {
		Archive string `json:"archive"`
		backup.Manifest
		LeftOut map[string][]string `json:"left_out,omitempty"`
	}{archive, m, m.LeftOut})
}

func blameArchive(err error) error {
	if errors.Is(err, backup.ErrRefused) {
		return usageError{err}
	}
	return err
}
