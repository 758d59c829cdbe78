package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/internal/app"
	"github.com/dormouse/dormouse/internal/data/files"
	"github.com/dormouse/dormouse/internal/data/sessions"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/internal/text/phrase"
)

func cpCommand(c *cli) *cobra.Command {
	return &cobra.Command{
		Use:   "cp SESSION:PATH DEST",
		Short: "Copy a file or folder out of a session's workspace",
		Long: `Copy a file or folder out of a session's workspace. A PATH of "." is all of it. PATH may also be the
id of a message, for its files as they were sent, or a picture's name as show prints it.

If DEST is a folder or ends in "/", the copy goes into it, and "-" is standard output. Links are not
copied. If data is left out, it is named and the exit status is 1.`,
		Example: `  dormouse cp alice:report.md .
  dormouse cp alice:. backup
  dormouse cp alice:totals.csv - | head`,
		Annotations:       about{takesStore, "`session`, `files` (the copies' paths), `left_out`"}.annotations(),
		Args:              cobra.ExactArgs(2),
		ValidArgsFunction: c.completeCp,
		RunE:              func(cmd *cobra.Command, args []string) error { return runCp(cmd.Context(), c, args[0], args[1]) },
	}
}

func runCp(ctx context.Context, c *cli, source, dest string) error {
	if dest == "" {
		return app.Invalidf(`DEST is empty: name a file or a folder, or "-" for standard output`)
	}
	if dest == "-" && c.settings.JSON {
		return app.Invalidf(`--json and a DEST of "-" both need standard output: drop one`)
	}
	conn, err := c.app.Look(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	session, path, err := c.app.Files(conn).Split(ctx, source)
	if err != nil {
		return sessions.Explain(session, err)
	}
	found, err := c.app.Files(conn).Find(ctx, session, path)
	switch {
	case err != nil:
		return err
	case dest == "-" && render.IsTerminal(c.stdout):
		clean := render.NewCleaner(c.stdout)
		return errors.Join(found.Write(ctx, clean), clean.Close())
	case dest == "-":
		return found.Write(ctx, c.stdout)
	}
	copied, err := found.Copy(ctx, dest)
	if err != nil {
		return err
	}
	missing := slices.Concat(copied.LeftOut, copied.Links, copied.Failed)
	document := map[string]any{"session": session, "files": append([]string{}, copied.Files...), "left_out": append([]string{}, missing...)}
	return errors.Join(c.report(copiedLine(copied, dest), document), c.nameMissing(copied))
}

func copiedLine(copied files.Report, dest string) string {
	return fmt.Sprintf("copied %s to %s", phrase.Count(len(copied.Files), "file"), phrase.Quote(dest))
}

// nameMissing names what a copy lacks, and returns an error if that is any data.
func (c *cli) nameMissing(copied files.Report) error {
	c.nameFiles("left out", copied.LeftOut)
	c.nameFiles("left out", copied.Links)
	c.nameFiles("could not copy", copied.Failed)
	if copied.LacksData() {
		return errors.New("the copy lacks what is named above")
	}
	return nil
}

func (c *cli) nameFiles(what string, lines []string) {
	for _, line := range render.FirstLines(lines) {
		c.app.Notef("%s %s", what, line)
	}
}
