package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"go.temporal.io/sdk/client"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/app/backend"
	"github.com/dormouse/dormouse/internal/data/backup"
	"github.com/dormouse/dormouse/internal/data/retention"
	"github.com/dormouse/dormouse/internal/engine"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/store/sqlite"
)

const rejoinPatience = 5 * time.Second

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
	if err := a.checkNoOutsideWorker(ctx); err != nil {
		return err
	}
	c, err := a.look(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	switch {
	case c.Temporal != nil:
	case a.hasHistories() && (!policy.DryRun || engine.MayHaveSchedules(ctx, a.settings.DataDir)):
		if c, err = a.connect(ctx); err != nil {
			return err
		}
		defer c.Close()
	case !a.hasHistories() && c.location.URL() != "":
		return usagef("only Temporal knows which sessions a schedule wakes: name it with --address")
	}
	report, err := a.keeper(c).Prune(ctx, policy)
	if s, ok := c.Store.(*sqlite.Store); ok && err == nil && !policy.DryRun {
		err = s.Vacuum(ctx)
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

// hasHistories reports whether an engine has ever run on the data folder.
func (a *cli) hasHistories() bool {
	_, err := os.Stat(filepath.Join(a.settings.DataDir, backup.TemporalFile))
	return err == nil
}

func (a *cli) keeper(c *connection) retention.Keeper {
	return retention.Keeper{Store: c.Store, Temporal: c.Temporal, Namespace: c.Namespace, DataDir: a.settings.DataDir, Embedded: a.settings.Address == ""}
}

// checkNoOutsideWorker is for a command that deletes, before it starts an engine.
func (a *cli) checkNoOutsideWorker(ctx context.Context) error {
	if a.settings.Address != "" {
		return nil
	}
	c, err := a.look(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	return blameAddress(c.location, a.keeper(c).Guard(ctx))
}

func blameAddress(location backend.Location, err error) error {
	if errors.Is(err, retention.ErrOutsideWorker) {
		return usagef("a worker of an outside Temporal uses %s, or did a few seconds ago: name that Temporal with --address", location)
	}
	return err
}

// guardAtStart gives the workers that had joined the embedded engine before a restart a moment to come back.
func guardAtStart(ctx context.Context, keeper retention.Keeper) error {
	for deadline := time.Now().Add(rejoinPatience); ; time.Sleep(100 * time.Millisecond) {
		if err := keeper.Guard(ctx); !errors.Is(err, retention.ErrOutsideWorker) || time.Now().After(deadline) {
			return err
		}
	}
}

// retain is a worker's part in retention, and comes before its first cell. With --retention it prunes
// now and then, until stop is called.
func (a *cli) retain(ctx context.Context, c client.Client, s store.Store) (stop func(), _ error) {
	keeper, age := a.keeper(&connection{Temporal: c, Store: s, Namespace: a.settings.Namespace}), a.settings.Retention
	if err := keeper.Meet(ctx); err != nil {
		return nil, fmt.Errorf("note the store in the data folder: %w", err)
	}
	if age == 0 {
		return func() {}, nil
	}
	if err := guardAtStart(ctx, keeper); err != nil {
		return nil, fmt.Errorf("%s: %w", a.settings.Source("retention"), blameAddress(a.settings.Store, err))
	}
	ctx, cancel := context.WithCancel(ctx)
	var pruning sync.WaitGroup
	pruning.Go(func() {
		every, noted := min(max(age/4, time.Second), time.Hour), ""
		for pause := min(every, 10*time.Second); ; pause = every { // A background engine may not live long.
			select {
			case <-ctx.Done():
				return
			case <-time.After(pause):
			}
			report, err := keeper.Prune(ctx, retention.Policy{OlderThan: age, Now: time.Now()})
			if err != nil && ctx.Err() == nil {
				a.logger().Warn("could not prune, and will try again", "error", err)
			} else if report.Note != "" && report.Note != noted {
				noted = report.Note
				a.logger().Warn(noted)
			}
		}
	})
	return func() { cancel(); pruning.Wait() }, nil
}
