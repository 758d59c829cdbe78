package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/app/backend"
	"github.com/dormouse/dormouse/internal/data/retention"
	"github.com/dormouse/dormouse/internal/engine"
	"github.com/dormouse/dormouse/internal/render"
)

func (a *cli) pruneCommand() *cobra.Command {
	var (
		age    string
		dryRun bool
	)
	cmd := &cobra.Command{
		Use:   "prune --older-than DURATION",
		Short: "Delete what ended long ago",
		Long: "Delete the sessions, runs, batches and ReAct runs that ended longer ago than DURATION, and what nothing\n" +
			"refers to. A session stays while it has a turn, hold, child, delivery, unread message or schedule.",
		Example: "  dormouse prune --older-than 30d --dry-run",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			d, err := api.ParseDuration(age)
			if err != nil || d <= 0 {
				return usagef("--older-than needs a duration above zero, such as 30d or 12h")
			}
			policy := retention.Policy{OlderThan: time.Duration(d), Now: time.Now(), DryRun: dryRun}
			return a.withRoom(func() error { return a.prune(cmd.Context(), policy) })
		},
	}
	cmd.Flags().StringVar(&age, "older-than", "", "keep what has changed within this `DURATION`, such as 30d")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "list what would go, and delete nothing")
	return cmd
}

func (a *cli) prune(ctx context.Context, policy retention.Policy) error {
	if err := a.app.CheckNoOutsideWorker(ctx); err != nil {
		return err
	}
	c, err := a.look(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	switch {
	case c.Temporal != nil:
	case a.app.HasHistories() && (!policy.DryRun || engine.MayHaveSchedules(ctx, a.settings.DataDir)):
		if c, err = a.connect(ctx); err != nil {
			return err
		}
		defer c.Close()
	case !a.app.HasHistories() && c.Location.Remote():
		return usagef("only Temporal knows which sessions a schedule wakes: name it with --address")
	}
	report, err := a.app.Keeper(c.Conn).Prune(ctx, policy)
	if err == nil && !policy.DryRun {
		err = backend.Vacuum(ctx, c.Store)
	}
	if err != nil {
		return fmt.Errorf("%w; some may have been pruned, so run it again", err)
	}
	if report.Note != "" {
		a.notef("%s", report.Note)
	}
	return a.report(pruned(report, policy.DryRun), struct {
		retention.Report
		DryRun bool `json:"dry_run"`
	}{report, policy.DryRun})
}

// pruned is a line for each thing, and one that counts them.
func pruned(r retention.Report, dryRun bool) string {
	var lines, counts []string
	for _, kind := range []struct {
		noun  string
		names []string
	}{{"session", r.Sessions}, {"run", r.Runs}, {"ReAct run", r.Trajectories}, {"leftover", r.Leftovers}, {"workspace", r.Workspaces}} {
		for _, name := range kind.names {
			lines = append(lines, kind.noun+" "+render.Quote(name))
		}
		counts = append(counts, render.Count(len(kind.names), kind.noun))
	}
	verb := "pruned "
	if dryRun {
		verb = "would prune "
	}
	return strings.Join(append(lines, verb+strings.Join(counts, ", ")), "\n")
}
