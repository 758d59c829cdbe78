package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/internal/data/export"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/internal/text/outfile"
)

type exportFlags struct {
	export.Options
	all bool
	out outfile.Path
}

func (a *cli) exportCommand() *cobra.Command {
	var f exportFlags
	cmd := &cobra.Command{
		Use:   "export {SESSION|ID... | --all}",
		Short: "Write finished sessions and ReAct runs as training data",
		Example: "  dormouse export alice\n" +
			"  dormouse export --all --format replay --out trajectories.jsonl",
		ValidArgsFunction: func(cmd *cobra.Command, _ []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
			return a.completeSession(cmd, nil, typed)
		},
		RunE: func(cmd *cobra.Command, names []string) error { return a.export(cmd.Context(), f, names) },
	}
	flags := cmd.Flags()
	flags.BoolVar(&f.all, "all", false, "every session whose turn completed, and every ReAct run that gave an answer")
	flags.BoolVar(&f.Incomplete, "incomplete", false, "with --all, also those that ended otherwise")
	flags.BoolVar(&f.Evals, "evals", false, "with --all, also those that an evaluation ran")
	flags.BoolVar(&f.Reasoning, "reasoning", false, "keep what the model thought before it wrote")
	flags.StringVar((*string)(&f.Format), "format", string(export.Chat), "chat (OpenAI's fine-tuning JSONL) or replay (ReAct trajectories)")
	flags.StringVarP((*string)(&f.out), "out", "o", "", "a `file` that gets a line of JSON for each record, whole or not at all")
	formats := []cobra.Completion{string(export.Chat), string(export.Replay)}
	_ = cmd.RegisterFlagCompletionFunc("format", cobra.FixedCompletions(formats, cobra.ShellCompDirectiveNoFileComp)) // The flag exists.
	return cmd
}

func (f exportFlags) check(names []string) error {
	switch {
	case f.Format != export.Chat && f.Format != export.Replay:
		return usagef("--format: got %q, want chat or replay", f.Format)
	case f.all && len(names) > 0:
		return usagef("--all takes no names: give one or the other")
	case !f.all && len(names) == 0:
		return usagef("nothing is named: give sessions or the ids of ReAct runs, or --all")
	}
	return nil
}

func (a *cli) export(ctx context.Context, f exportFlags, names []string) error {
	f.out = f.out.OrStdout()
	if err := f.check(names); err != nil {
		return err
	}
	c, err := a.look(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	if err := f.out.Check(c.Location.File()); err != nil {
		return usagef("--out: %w", err)
	}

	var tally export.Tally
	fill := func(w io.Writer) (err error) {
		records := recordWriter{w: w, asList: a.settings.JSON && !f.out.Named()}
		exporter := export.Exporter{Options: f.Options, Sessions: c.starter(), Runs: c.Store, Emit: records.write}
		if f.all {
			tally, err = exporter.All(ctx)
		} else {
			tally, err = exporter.Named(ctx, names)
		}
		if err != nil {
			return err
		}
		if old, err := os.Stat(string(f.out)); err == nil && old.Mode().IsRegular() && old.Size() > 0 && !records.begun {
			a.noteExport(tally)
			return fmt.Errorf("there is nothing to export, so %s is left as it was", f.out)
		}
		return records.end()
	}
	if f.out.Named() {
		err = f.out.Write(fill)
	} else {
		err = fill(a.stdout)
	}
	if err != nil {
		return explainExport(err)
	}
	a.noteExport(tally)
	if a.settings.JSON && f.out.Named() {
		return render.JSON(a.stdout, tally)
	}
	return nil
}

// recordWriter writes a line of JSON for each record, or makes them one document.
type recordWriter struct {
	w             io.Writer
	asList, begun bool
}

func (r *recordWriter) write(record any) error {
	if r.asList {
		separator := "["
		if r.begun {
			separator = ","
		}
		if _, err := io.WriteString(r.w, separator); err != nil {
			return err
		}
	}
	r.begun = true
	return render.JSONLine(r.w, record)
}

func (r *recordWriter) end() (err error) {
	switch {
	case r.asList && r.begun:
		_, err = fmt.Fprintln(r.w, "]")
	case r.asList:
		_, err = fmt.Fprintln(r.w, "[]")
	}
	return err
}

func explainExport(err error) error {
	refusal, refused := errors.AsType[*export.RefusalError](err)
	if !refused {
		return fmt.Errorf("export: %w", err)
	}
	switch name := render.Quote(refusal.Name); refusal.Reason {
	case export.Open:
		return usagef("%s is still open, and only what has ended is exported: `dormouse show %[1]s` says where it stands", name)
	case export.Empty:
		return usagef("%s has no reply from its model, so there is nothing to learn from: leave it out", name)
	default:
		return usagef("there is no session or ReAct run %s: `dormouse ls` and `dormouse ls --react` list them", name)
	}
}

func (a *cli) noteExport(tally export.Tally) {
	render.Note(a.stderr, "wrote %s, from %s and %s",
		render.Count(tally.Records, "record"), render.Count(tally.Sessions, "session"), render.Count(tally.Runs, "ReAct run"))
	var reasons []string
	for _, left := range []struct {
		reason export.Reason
		words  string
	}{
		{export.Open, "still open"},
		{export.Incomplete, "unfinished or with no answer (--incomplete adds them)"},
		{export.Evaluation, "from an evaluation (--evals adds them)"},
		{export.Empty, "with no reply from the model"},
	} {
		if count := tally.LeftOut[left.reason]; count > 0 {
			reasons = append(reasons, fmt.Sprint(count, " ", left.words))
		}
	}
	if tally.Pictures > 0 {
		reasons = append(reasons, fmt.Sprint(tally.Pictures, " of the pictures and PDFs that a model saw (a record holds only text)"))
	}
	if len(reasons) > 0 {
		render.Note(a.stderr, "left out %s", strings.Join(reasons, ", "))
	}
}
