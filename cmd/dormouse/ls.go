package main

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

// sessionStatuses are those that a session can have.
var sessionStatuses = []string{
	string(api.StatusRunning), string(api.StatusYielded), string(api.StatusCompleted), string(api.StatusExhausted),
	string(api.StatusTimeout), string(api.StatusCut), string(api.StatusRefused), string(api.StatusCancelled), string(api.StatusFailed),
}

type lsFlags struct {
	react    bool
	statuses []string
	agent    string
}

func (a *cli) lsCommand() *cobra.Command {
	var flags lsFlags
	cmd := &cobra.Command{
		Use:     "ls",
		Short:   "List the sessions",
		Example: "  dormouse ls --status exhausted,failed\n  dormouse ls --agent support",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := flags.check(cmd); err != nil {
				return err
			}
			return a.list(cmd.Context(), flags)
		},
	}
	cmd.Flags().BoolVar(&flags.react, "react", false, "list the ReAct runs instead")
	cmd.Flags().StringSliceVar(&flags.statuses, "status", nil, "only sessions with this status; repeatable, or with commas")
	cmd.Flags().StringVar(&flags.agent, "agent", "", "only sessions of this agent")
	cmd.MarkFlagsMutuallyExclusive("react", "status")
	cmd.MarkFlagsMutuallyExclusive("react", "agent")
	_ = cmd.RegisterFlagCompletionFunc("status", cobra.FixedCompletions(sessionStatuses, cobra.ShellCompDirectiveNoFileComp)) // The flag is there.
	return cmd
}

func (f *lsFlags) check(cmd *cobra.Command) error {
	if cmd.Flags().Changed("agent") && f.agent == "" {
		return usagef("--agent is empty: name a profile")
	}
	if cmd.Flags().Changed("status") && len(f.statuses) == 0 {
		f.statuses = []string{""}
	}
	for i, status := range f.statuses {
		if f.statuses[i] = strings.ToLower(strings.TrimSpace(status)); !slices.Contains(sessionStatuses, f.statuses[i]) {
			return usagef("--status: got %q, want one of %s", status, strings.Join(sessionStatuses, ", "))
		}
	}
	return nil
}

func (f *lsFlags) hides(row store.Session) bool {
	return len(f.statuses) > 0 && !slices.Contains(f.statuses, string(row.Status)) || f.agent != "" && row.Agent != f.agent
}

// listing is a session in the documents of ls and show.
type listing struct {
	store.Session
	Spend starter.Spend `json:"spend"`
	// Budget is null if the session has none.
	Budget *starter.Allowance `json:"budget"`
}

func newListing(row store.Session, spends map[string]starter.Spend) listing {
	return listing{row, spends[row.Name], spends[row.Name].Budget}
}

func (a *cli) list(ctx context.Context, flags lsFlags) error {
	c, err := a.look(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	if flags.react {
		return a.listTrajectories(ctx, c)
	}
	rows, err := c.starter().Sessions(ctx)
	if err != nil {
		return err
	}
	all := len(rows)
	rows = slices.DeleteFunc(rows, flags.hides)
	spends, err := c.starter().Spend(ctx, rows...)
	switch {
	case err != nil:
		return err
	case a.settings.JSON:
		listings := make([]listing, len(rows))
		for i, row := range rows {
			listings[i] = newListing(row, spends)
		}
		return render.JSON(a.stdout, listings)
	case all == 0:
		render.Note(a.stderr, "no sessions yet: start one with `dormouse run`, or try `dormouse demo`")
		return nil
	case len(rows) == 0:
		render.Note(a.stderr, "no session matches, out of %d", all)
		return nil
	}
	render.Sessions(a.stdout, rows, spends, time.Now())
	if c.Temporal == nil && slices.ContainsFunc(rows, hasOpenTurn) {
		a.noteNoEngine()
	}
	return nil
}

func (a *cli) noteNoEngine() {
	render.Note(a.stderr, "no engine is running, so open turns stand still: `dormouse serve` starts one")
}
