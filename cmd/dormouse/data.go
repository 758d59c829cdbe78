package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/app"
	"github.com/dormouse/dormouse/internal/app/backend"
	"github.com/dormouse/dormouse/internal/data/backup"
	"github.com/dormouse/dormouse/internal/data/retention"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/internal/text/phrase"
)

func backupCommand(c *cli) *cobra.Command {
	return &cobra.Command{
		Use:   "backup FILE",
		Short: "Write the data folder to one archive",
		Long: `Write Temporal's histories, the store and the knowledge bases to one archive. The engine may be
running. Variables and workspaces are in it as of their last snapshots. If one of those lacks files,
they are named and the exit status is 1.`,
		Example:     "  dormouse backup monday.tar.gz",
		Annotations: about{takesStore, "`archive`, `format`, `version`, `created_at`, `files` (`name`, `size`, `sha256`), and perhaps `left_out`, by session"}.annotations(),
		Args:        cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			m, err := c.app.Backup(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			err = c.report(fmt.Sprintf("backed up %s to %s", render.Archived(m), args[0]), archiveJSON{args[0], m, m.LeftOut})
			if err != nil || len(m.LeftOut) == 0 {
				return err
			}
			for _, session := range slices.Sorted(maps.Keys(m.LeftOut)) {
				c.nameFiles("left out of "+phrase.Quote(session)+":", m.LeftOut[session])
			}
			return errors.New("the backup can be restored, but lacks what is named above, which no snapshot holds: " +
				"`dormouse cp SESSION:. DIR` copies a workspace past a snapshot's limits")
		},
	}
}

type archiveJSON struct {
	Archive string `json:"archive"`
	backup.Manifest
	LeftOut map[string][]string `json:"left_out,omitempty"`
}

func restoreCommand(c *cli) *cobra.Command {
	return &cobra.Command{
		Use:   "restore FILE",
		Short: "Fill an empty data folder from a backup",
		Long: `Check a backup, and unpack it into a data folder that is empty or absent. Whatever ran after the
backup was made can run again.`,
		Example:     "  dormouse restore monday.tar.gz --data-dir ~/restored",
		Annotations: about{json: "as `backup`"}.annotations(),
		Args:        cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			m, err := c.app.Restore(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			return c.report(fmt.Sprintf("restored %s to %s", render.Archived(m), c.settings.DataDir), archiveJSON{Archive: args[0], Manifest: m})
		},
	}
}

type pruneCmd struct {
	*cli
	olderThan   string
	dryRun      bool
	transcripts bool
}

func pruneCommand(c *cli) *cobra.Command {
	p := &pruneCmd{cli: c}
	cmd := &cobra.Command{
		Use:   "prune --older-than DURATION [SESSION...]",
		Short: "Delete what ended long ago",
		Long: `Delete the sessions and runs that ended longer ago than DURATION, and what nothing refers to.
A session stays while it has anything open, an unread message or a schedule. Packages that
were not used for that long go too, and are installed again if a session needs them.

With --transcripts no session or run is deleted. Instead the named sessions, or all, lose their events
that are older than DURATION and that a summary has replaced for the model, with the pictures and sent
files that only those had. A session may be running, and goes on as before.`,
		Example: `  dormouse prune --older-than 30d --dry-run
  dormouse prune --older-than 30d --transcripts watcher`,
		Annotations: about{startsEngine, "the names under `sessions`, `runs`, `react_runs`, `leftovers` and `workspaces`; `dry_run`, and perhaps a `note`. " +
			"With `--transcripts`: `transcripts` (`session`, `events`, `pruned_through`, `bytes`), the names under `uncompacted`, and `dry_run`"}.annotations(),
		Args:              cobra.ArbitraryArgs,
		ValidArgsFunction: c.completeSession,
		RunE:              p.run,
	}
	cmd.Flags().StringVar(&p.olderThan, "older-than", "", "keep what has changed within this `duration`, such as 30d")
	cmd.Flags().BoolVar(&p.transcripts, "transcripts", false, "prune only the old events of sessions, which themselves stay")
	cmd.Flags().BoolVar(&p.dryRun, "dry-run", false, "list what would go, and delete nothing")
	return cmd
}

func (p *pruneCmd) run(cmd *cobra.Command, sessions []string) error {
	age, err := api.ParseDuration(p.olderThan)
	if err != nil || age <= 0 {
		return app.Invalidf("--older-than needs a duration above zero, such as 30d or 12h")
	}
	policy := retention.Policy{OlderThan: time.Duration(age), Now: time.Now(), DryRun: p.dryRun}
	switch {
	case p.transcripts:
		return p.pruneTranscripts(cmd.Context(), policy, sessions)
	case len(sessions) > 0:
		return app.Invalidf("prune takes sessions only with --transcripts: add that to shorten them, or delete them with `dormouse rm`")
	}
	report, err := p.app.Prune(cmd.Context(), policy)
	if err != nil {
		return err
	}
	return p.report(render.Pruned(report, p.dryRun), struct {
		retention.Report
		DryRun bool `json:"dry_run"`
	}{report, p.dryRun})
}

func (p *pruneCmd) pruneTranscripts(ctx context.Context, policy retention.Policy, sessions []string) error {
	report, err := p.app.PruneTranscripts(ctx, policy, sessions...)
	if err != nil {
		return err
	}
	render.Uncompacted(p.stderr, report.Uncompacted)
	return p.report(render.PrunedTranscripts(report, p.dryRun), struct {
		retention.TranscriptReport
		DryRun bool `json:"dry_run"`
	}{report, p.dryRun})
}

func migrateCommand(c *cli) *cobra.Command {
	var to string
	cmd := &cobra.Command{
		Use:   "migrate --to URL",
		Short: "Copy the SQLite store to MongoDB",
		Long: `Copy the SQLite store to MongoDB, and read it back. The engine and every worker must be stopped.
The SQLite file is not altered, but commands refuse it until you delete the .moved file beside it.`,
		Example:     "  dormouse migrate --to mongodb://db/dormouse",
		Annotations: about{takesStoreAlone, "the counts of `sessions`, `templates`, `chains`, `runs`, `rows` and `react_runs`"}.annotations(),
		Args:        cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			target := backend.Location(to)
			copied, err := c.app.Migrate(cmd.Context(), target)
			if err != nil {
				return err
			}
			render.Note(c.stderr, "put that URL under `store` in the config file, or in DORMOUSE_STORE: commands now refuse the SQLite store")
			return c.report(fmt.Sprintf("copied to %s, and read back: %s, %s, %s, %s, %s, %s", target,
				phrase.Count(copied.Sessions, "session"), phrase.Count(copied.Templates, "template"), phrase.Count(copied.Chains, "chain"),
				phrase.Count(copied.Runs, "run"), phrase.Count(copied.Rows, "row"), phrase.Count(copied.Trajectories, "ReAct run")), copied)
		},
	}
	cmd.Flags().StringVar(&to, "to", "", "the mongodb:// `URL` to copy to; give one with a password in DORMOUSE_TO")
	return cmd
}
