package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

// verdictPatience is how long a command waits for a worker to record its verdict.
const verdictPatience = 30 * time.Second

// A decision is [starter.Client.Approve] or [starter.Client.Reject].
type decision func(*starter.Client, context.Context, api.Verdict) (store.FollowUp, error)

func (a *cli) approveCommand() *cobra.Command {
	var verdict api.Verdict
	cmd := &cobra.Command{
		Use:   "approve ID",
		Short: "Let a held message or tool call go ahead",
		Long: "Let one held message or tool call go ahead, as it is or with an edit, and wake its agent.\n" +
			"`dormouse held` lists the ids, and the start of one is enough.",
		Example: "  dormouse approve say_k3\n" +
			"  dormouse approve say_k3 --text \"Your refund is on its way.\"\n" +
			"  dormouse approve call_p7 --text '{\"order\": 7, \"usd\": 20}'",
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if verdict.Text, err = a.readText(verdict.Text); err != nil {
				return err
			}
			if cmd.Flags().Changed("text") && strings.TrimSpace(verdict.Text) == "" {
				return usagef("--text is empty, so nothing is approved: give the new text, or leave the flag out to approve the original")
			}
			return a.decide(cmd.Context(), (*starter.Client).Approve, args[0], verdict)
		},
	}
	cmd.Flags().StringVar(&verdict.Text, "text", "", `replaces the message, or as a JSON object a call's arguments; "-" reads standard input`)
	return a.bindVerdict(cmd, &verdict)
}

func (a *cli) rejectCommand() *cobra.Command {
	var verdict api.Verdict
	cmd := &cobra.Command{
		Use:   "reject ID",
		Short: "Drop a held message or tool call",
		Long: "Drop one held message or tool call, and wake its agent with the reason.\n" +
			"`dormouse held` lists the ids, and the start of one is enough.",
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if verdict.Reason, err = a.readText(verdict.Reason); err != nil {
				return err
			}
			return a.decide(cmd.Context(), (*starter.Client).Reject, args[0], verdict)
		},
	}
	cmd.Flags().StringVar(&verdict.Reason, "reason", "", `why, for the agent to read; "-" reads standard input`)
	return a.bindVerdict(cmd, &verdict)
}

func (a *cli) bindVerdict(cmd *cobra.Command, verdict *api.Verdict) *cobra.Command {
	cmd.Args, cmd.ValidArgsFunction = cobra.ExactArgs(1), a.completeHold
	cmd.Flags().StringVar(&verdict.By, "by", "", "who decides, for the record (default: your user name)")
	return cmd
}

func (a *cli) decide(ctx context.Context, decide decision, prefix string, verdict api.Verdict) error {
	if err := verdict.Validate(); err != nil {
		return usagef("%w", err)
	}
	c, err := a.look(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	hold, err := c.findHold(ctx, prefix)
	if err != nil {
		return err
	}
	if c.Temporal == nil && hold.Verdict == nil {
		if c, err = a.connect(ctx); err != nil {
			return err
		}
		defer c.Close()
	}

	verdict.ID, verdict.By = hold.ID, cmp.Or(verdict.By, userName())
	ctx, cancel := context.WithTimeout(ctx, verdictPatience)
	defer cancel()
	decided, err := decide(c.starter(), ctx, verdict)
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("%w: see that `%s` runs", err, c.workerFor(hold.Queue))
	} else if err != nil {
		return blame(hold.Session, err)
	}
	status := "rejected"
	if decided.Verdict.Approved {
		status = "approved"
	}
	if a.settings.JSON {
		return render.JSON(a.stdout, struct {
			store.FollowUp
			Status string `json:"status"`
		}{decided, status})
	}
	return a.report(status+" "+render.Quote(hold.ID), nil)
}

// findHold returns the one hold whose id is, or starts with, prefix. Holds that are decided count too,
// so that a command which is run again never decides a later one.
func (c *connection) findHold(ctx context.Context, prefix string) (store.FollowUp, error) {
	if hold, err := c.Store.FollowUp(ctx, prefix); err == nil && hold.IsHold() || err != nil && !errors.Is(err, store.ErrNotFound) {
		return hold, err
	}
	holds, err := c.Store.FollowUps(ctx, store.FollowUpFilter{Kinds: []store.FollowUpKind{store.FollowUpSpeech, store.FollowUpCall}})
	holds = slices.DeleteFunc(holds, func(hold store.FollowUp) bool { return prefix == "" || !strings.HasPrefix(hold.ID, prefix) })
	switch {
	case err != nil:
		return store.FollowUp{}, err
	case len(holds) == 0:
		return store.FollowUp{}, usagef("there is no hold %s: `dormouse held` lists them", render.Quote(prefix))
	case len(holds) > 1:
		return store.FollowUp{}, usagef("the ids of %d holds start with %s: give more of one, as `dormouse held` lists it", len(holds), render.Quote(prefix))
	}
	return holds[0], nil
}

func userName() string {
	if me, err := user.Current(); err == nil {
		return me.Username
	}
	return cmp.Or(os.Getenv("USER"), fmt.Sprint("uid ", os.Getuid()))
}
