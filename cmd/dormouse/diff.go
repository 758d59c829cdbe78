package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/internal/app"
	"github.com/dormouse/dormouse/internal/data/folder"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/internal/text/phrase"
)

const changesJSON = "`session`, `folder`, `files` (each with `path` and `change`), `skipped`, `unknown`"

func diffCommand(c *cli) *cobra.Command {
	return &cobra.Command{
		Use:   "diff SESSION",
		Short: "Show what an agent has changed in its copy of a folder",
		Long: `Show what an agent has changed since run --dir copied the folder, committed or not, as a unified
diff that git apply takes. New files that git ignores are named, and left out. If a change cannot be
shown, it is named and the exit status is 1.`,
		Example: `  dormouse diff alice
  dormouse diff alice | git apply --stat`,
		Annotations:       about{takesStore, changesJSON + ", `patch`"}.annotations(),
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: c.completeSession,
		RunE:              lookAtSession(c, c.diff),
	}
}

func (c *cli) diff(ctx context.Context, conn *app.Conn, args []string) error {
	changes, err := c.app.Folders(conn).Changes(ctx, args[0])
	if err != nil {
		return err
	}
	var patch strings.Builder
	out := c.stdout
	if c.settings.JSON {
		out = &patch
	}
	omitted, err := c.writePatch(ctx, changes, out)
	if err != nil {
		return err
	}
	changes.Unknown = append(changes.Unknown, omitted...)
	if c.settings.JSON {
		err = render.JSONLine(c.stdout, folder.Diff{Report: changes.Report(args[0]), Patch: patch.String()})
	}
	c.nameUnlisted(changes)
	switch {
	case len(changes.Unknown) > 0:
		return errors.New("the diff lacks what is named above")
	case changes.Working:
		c.app.Notef("%s is still working, so there may be more to come", phrase.Quote(args[0]))
	case len(changes.List) == 0:
		c.app.Notef("%s has changed nothing", phrase.Quote(args[0]))
	}
	return err
}

func (c *cli) writePatch(ctx context.Context, changes folder.Changes, out io.Writer) (omitted []string, _ error) {
	if !render.IsTerminal(out) {
		return changes.Patch(ctx, out, c.settings.JSON)
	}
	clean := render.NewCleaner(out)
	omitted, err := changes.Patch(ctx, clean, false)
	return omitted, errors.Join(err, clean.Close())
}

func applyCommand(c *cli) *cobra.Command {
	return &cobra.Command{
		Use:   "apply SESSION",
		Short: "Make an agent's changes in the folder that it copied",
		Long: `Make the changes that diff shows in the folder that run --dir copied, all or none. If you have
changed one of those files since, it is named, nothing is changed and the exit status is 1. A later
apply brings only what is new. Nothing is staged or committed.`,
		Example:           "  dormouse apply alice",
		Annotations:       about{takesStore, changesJSON + ", `conflicts`"}.annotations(),
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: c.completeSession,
		RunE:              lookAtSession(c, c.apply),
	}
}

func (c *cli) apply(ctx context.Context, conn *app.Conn, args []string) error {
	applied, err := c.app.Folders(conn).Apply(ctx, args[0])
	if applied.Undone {
		c.app.Notef("an earlier apply was cut short, and has been undone")
	}
	c.nameUnlisted(applied.Changes)
	c.nameFiles("cannot change", applied.Conflicts)
	document := struct {
		folder.Report
		Conflicts []string `json:"conflicts"`
	}{applied.Report(args[0]), append([]string{}, applied.Conflicts...)}
	switch {
	case err == nil:
		return c.report(appliedLines(applied), document)
	case c.settings.JSON && len(applied.Conflicts)+len(applied.Unknown) > 0:
		return errors.Join(err, c.report("", document))
	}
	return err
}

func appliedLines(applied folder.Applied) string {
	if len(applied.List) == 0 {
		return "nothing to apply: the agent has made no change that " + phrase.Quote(applied.Folder) + " has not been given"
	}
	var lines strings.Builder
	for _, change := range applied.List {
		fmt.Fprintf(&lines, "%-8s %s\n", change.Kind(), phrase.Quote(change.Path))
	}
	return lines.String() + fmt.Sprintf("applied %s to %s", phrase.Count(len(applied.List), "change"), phrase.Quote(applied.Folder))
}

func (c *cli) nameUnlisted(changes folder.Changes) {
	c.nameFiles("left out", changes.Skipped)
	c.nameFiles("could not read", changes.Unknown)
}
