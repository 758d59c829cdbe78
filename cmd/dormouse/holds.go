package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/user"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/app"
	"github.com/dormouse/dormouse/internal/data/sessions"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/internal/text/phrase"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

func heldCommand(c *cli) *cobra.Command {
	return &cobra.Command{
		Use:   "held [SESSION]",
		Short: "List the messages and tool calls that wait for a person",
		Long: `Print each message and tool call that waits for a person, whole and oldest first. Control codes and
invisible characters are shown as marks.`,
		Example:           "  dormouse held",
		Annotations:       about{takesStore, "a list of [holds](approvals.md)"}.annotations(),
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: c.completeSession,
		RunE: func(cmd *cobra.Command, args []string) error {
			session := strings.Join(args, "")
			if err := limits.CheckName(session); err != nil && len(args) > 0 {
				return err
			}
			return sessions.Explain(session, listHolds(cmd.Context(), c, session))
		},
	}
}

func listHolds(ctx context.Context, c *cli, session string) error {
	conn, err := c.app.Look(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	if session != "" {
		if _, err := conn.Store.Session(ctx, session); err != nil {
			return err
		}
	}
	holds, err := conn.Starter().Held(ctx, session)
	switch {
	case err != nil:
		return err
	case c.settings.JSON:
		return render.JSON(c.stdout, append([]store.FollowUp{}, holds...))
	case len(holds) == 0:
		render.Note(c.stderr, "nothing waits for a person")
	default:
		render.Holds(c.stdout, holds, time.Now())
		render.Note(c.stderr, "to decide: dormouse approve ID [--text …], or dormouse reject ID [--reason …], or in a browser: dormouse console")
	}
	return nil
}

// verdictCmd is approve or reject.
type verdictCmd struct {
	*cli
	decide  app.Decision
	verdict api.Verdict
}

func approveCommand(c *cli) *cobra.Command {
	v := &verdictCmd{cli: c, decide: (*starter.Client).Approve}
	cmd := &cobra.Command{
		Use:   "approve ID",
		Short: "Let a held message or tool call go ahead",
		Long: `Let one held message or tool call go ahead, as it is or with an edit, and wake its agent. The start
of an id is enough. The first verdict stands, and a later one exits 1. The command also exits 1 if
no worker records the verdict within 30 seconds, and the verdict then waits for one.`,
		Example: `  dormouse approve say_k3
  dormouse approve say_k3 --text "Your refund is on its way."
  dormouse approve call_p7 --text '{"order": 7, "usd": 20}'`,
	}
	cmd.Flags().StringVar(&v.verdict.Text, "text", "", `replaces the message, or as a JSON object a call's arguments; "-" reads standard input`)
	return v.bind(cmd)
}

func rejectCommand(c *cli) *cobra.Command {
	v := &verdictCmd{cli: c, decide: (*starter.Client).Reject}
	cmd := &cobra.Command{
		Use:     "reject ID",
		Short:   "Drop a held message or tool call",
		Long:    "Drop one held message or tool call, and wake its agent with the reason. The rules of approve apply.",
		Example: `  dormouse reject say_k3 --reason "Ask for the order number first."`,
	}
	cmd.Flags().StringVar(&v.verdict.Reason, "reason", "", `why, for the agent to read; "-" reads standard input`)
	return v.bind(cmd)
}

func (v *verdictCmd) bind(cmd *cobra.Command) *cobra.Command {
	cmd.Annotations = about{startsEngine | takesEncoding, "the hold, with its `verdict` and a `status` of `approved` or `rejected`"}.annotations()
	cmd.Args = cobra.ExactArgs(1)
	cmd.ValidArgsFunction = v.completeFrom(noFiles, holdIDs)
	cmd.RunE = v.run
	cmd.Flags().StringVar(&v.verdict.By, "by", "", "who decides; it is recorded, not checked (default: your user name)")
	return cmd
}

func (v *verdictCmd) run(cmd *cobra.Command, args []string) (err error) {
	for _, text := range []*string{&v.verdict.Text, &v.verdict.Reason} {
		*text, err = v.readText(*text)
		if err != nil {
			return err
		}
	}
	if cmd.Flags().Changed("text") && strings.TrimSpace(v.verdict.Text) == "" {
		return app.Invalidf("--text is empty, so nothing is approved: give the new text, or leave the flag out to approve the original")
	}
	v.verdict.By = cmp.Or(v.verdict.By, userName())
	hold, err := v.app.Decide(cmd.Context(), v.decide, args[0], v.verdict)
	if err != nil {
		return err
	}
	status := "rejected"
	if hold.Verdict.Approved {
		status = "approved"
	}
	if !v.settings.JSON {
		return v.report(status+" "+phrase.Quote(hold.ID), nil)
	}
	return render.JSON(v.stdout, struct {
		store.FollowUp
		Status string `json:"status"`
	}{hold, status})
}

func userName() string {
	if me, err := user.Current(); err == nil {
		return me.Username
	}
	return cmp.Or(os.Getenv("USER"), fmt.Sprint("uid ", os.Getuid()))
}
