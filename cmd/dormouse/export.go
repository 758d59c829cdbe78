package main

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/internal/app"
	"github.com/dormouse/dormouse/internal/data/export"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/internal/text/outfile"
)

type exportCmd struct {
	*cli
	export.Options
	all bool
	out outfile.Path
}

func exportCommand(c *cli) *cobra.Command {
	e := &exportCmd{cli: c}
	cmd := &cobra.Command{
		Use:   "export (SESSION|ID... | --all)",
		Short: "Write finished sessions and ReAct runs as training data",
		Long:  "Write finished sessions and ReAct runs as training data, a line of JSON for each record.",
		Example: `  dormouse export alice
  dormouse export --all --format replay --out trajectories.jsonl`,
		Annotations:       about{takesStore, "a list of the records, or with `--out` their counts"}.annotations(),
		ValidArgsFunction: c.completeAnySession,
		RunE:              e.run,
	}
	flags := cmd.Flags()
	flags.BoolVar(&e.all, "all", false, "every session whose turn completed, and every ReAct run that gave an answer")
	flags.BoolVar(&e.Incomplete, "incomplete", false, "with --all, also those that ended otherwise")
	flags.BoolVar(&e.Evals, "evals", false, "with --all, also those that an evaluation ran")
	flags.BoolVar(&e.Reasoning, "reasoning", false, "keep what the model thought before it wrote")
	flags.StringVar((*string)(&e.Format), "format", string(export.Chat), "chat, for OpenAI's fine-tuning JSONL, or replay, for ReAct trajectories")
	flags.StringVarP((*string)(&e.out), "out", "o", "", "a `file` that gets the records, whole or not at all")
	completeFlag(cmd, "format", cobra.FixedCompletions([]string{string(export.Chat), string(export.Replay)}, noFiles))
	return cmd
}

func (e *exportCmd) run(cmd *cobra.Command, names []string) error {
	switch {
	case e.Format != export.Chat && e.Format != export.Replay:
		return app.Invalidf("--format: got %q, want chat or replay", e.Format)
	case e.all && len(names) > 0:
		return app.Invalidf("--all takes no names: give one or the other")
	case !e.all && len(names) == 0:
		return app.Invalidf("nothing is named: give sessions or the ids of ReAct runs, or --all")
	}
	conn, err := e.app.Look(cmd.Context())
	if err != nil {
		return err
	}
	defer conn.Close()
	e.out = e.out.OrStdout()
	if err := e.out.Check(conn.Location.File()); err != nil {
		return app.Invalidf("--out: %w", err)
	}

	var tally export.Tally
	write := func(w io.Writer) (err error) {
		exporter := export.Exporter{Options: e.Options, Sessions: conn.Starter(), Runs: conn.Store}
		tally, err = exporter.Write(cmd.Context(), w, names, e.settings.JSON && !e.out.Named())
		if old, statErr := os.Stat(string(e.out)); err == nil && tally.Records == 0 && statErr == nil && old.Mode().IsRegular() && old.Size() > 0 {
			render.Exported(e.stderr, tally)
			return fmt.Errorf("there is nothing to export, so %s is left as it was", e.out)
		}
		return err
	}
	if e.out.Named() {
		err = e.out.Write(write)
	} else {
		err = write(e.stdout)
	}
	if refusal, ok := errors.AsType[*export.RefusalError](err); ok {
		return refusal
	} else if err != nil {
		return fmt.Errorf("export: %w", err)
	}
	render.Exported(e.stderr, tally)
	if e.settings.JSON && e.out.Named() {
		return render.JSON(e.stdout, tally)
	}
	return nil
}
