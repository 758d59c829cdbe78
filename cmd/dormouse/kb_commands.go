package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/tools/knowledge"
)

func (a *cli) kbCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "kb",
		Short: "Keep knowledge bases, for retrieve_from_kb to search",
	}
	cmd.AddCommand(a.kbAddCommand(), a.kbSearchCommand(), &cobra.Command{
		Use:   "ls",
		Short: "List the knowledge bases",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return a.listKBs(cmd.Context()) },
	}, &cobra.Command{
		Use:               "rm NAME",
		Short:             "Remove a knowledge base, but not the files it was made from",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeKB(cobra.ShellCompDirectiveNoFileComp),
		RunE:              func(cmd *cobra.Command, args []string) error { return a.removeKB(cmd.Context(), args[0]) },
	})
	return cmd
}

func (a *cli) kbAddCommand() *cobra.Command {
	var base string
	cmd := &cobra.Command{
		Use:   "add PATH...",
		Short: "Add files and folders to a knowledge base",
		Long: "Add records from JSONL, a JSON list, CSV, TSV or .xlsx, with id, qtype, question, and answer or\n" +
			"text. Text, Markdown and HTML are split into passages. Add a file or folder again to bring the base\n" +
			"up to date with it. If any record is bad, nothing changes.",
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return a.addToKB(cmd.Context(), base, args) },
	}
	cmd.Flags().StringVar(&base, "kb", knowledge.Default, "name of the knowledge base, which is made if need be")
	_ = cmd.RegisterFlagCompletionFunc("kb", a.completeKB(cobra.ShellCompDirectiveNoFileComp)) // The flag exists.
	return cmd
}

func (a *cli) kbSearchCommand() *cobra.Command {
	var kb string
	var topK int
	var whole bool
	cmd := &cobra.Command{
		Use:               "search QUERY",
		Short:             "Show what retrieve_from_kb would find",
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.searchKB(cmd.Context(), kb, strings.Join(args, " "), topK, whole)
		},
	}
	cmd.Flags().StringVar(&kb, "kb", knowledge.Default, "knowledge base to search: a name, a file or a folder")
	cmd.Flags().IntVar(&topK, "top-k", 3, fmt.Sprintf("how many hits to show, up to %d", knowledge.MaxHits))
	cmd.Flags().BoolVar(&whole, "whole", false, "show all of an answer that is over 500 characters")
	_ = cmd.RegisterFlagCompletionFunc("kb", a.completeKB(cobra.ShellCompDirectiveDefault)) // The flag exists.
	return cmd
}

func (a *cli) addToKB(ctx context.Context, base string, paths []string) error {
	library := a.knowledge()
	defer library.Close()
	added, err := library.Add(ctx, base, paths...)
	if err != nil {
		return blameKB(err)
	}
	if a.settings.JSON {
		return render.JSON(a.stdout, struct {
			KB string `json:"kb"`
			knowledge.Added
		}{base, added})
	}
	render.Skipped(a.stderr, added.Skipped)
	render.Added(a.stdout, base, added)
	return nil
}

func (a *cli) searchKB(ctx context.Context, kb, query string, topK int, whole bool) error {
	if topK < 1 || topK > knowledge.MaxHits { // Say so before a large file is indexed.
		return usagef("--top-k is %d: give 1 to %d", topK, knowledge.MaxHits)
	}
	base, err := a.pickKB(ctx, kb)
	if err != nil {
		return err
	}
	library := a.knowledge()
	defer library.Close()
	hits, err := library.Search(ctx, base, query, topK)
	if err != nil {
		return blameKB(err)
	}
	if a.settings.JSON {
		return render.JSON(a.stdout, hits)
	}
	text := knowledge.FormatWhole(hits)
	if short := knowledge.Format(hits); !whole && short != text {
		text = short
		defer render.Note(a.stderr, "an answer is cut, as it is for a model: --whole or --json shows all of it")
	}
	_, err = fmt.Fprintln(a.stdout, render.Clean(text))
	return err
}

func (a *cli) listKBs(ctx context.Context) error {
	library := a.knowledge()
	defer library.Close()
	bases, err := library.List(ctx)
	switch {
	case err != nil:
		return err
	case a.settings.JSON:
		return render.JSON(a.stdout, bases)
	case len(bases) == 0:
		render.Note(a.stderr, "no knowledge bases yet: make one with `dormouse kb add PATH`")
	default:
		render.Bases(a.stdout, bases)
	}
	return nil
}

func (a *cli) removeKB(ctx context.Context, base string) error {
	library := a.knowledge()
	defer library.Close()
	if err := library.Remove(ctx, base); err != nil {
		return blameKB(err)
	}
	return a.report("removed knowledge base "+base, map[string]any{"kb": base, "removed": true})
}

func (a *cli) completeKB(files cobra.ShellCompDirective) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		if a.settings.Load(cmd.Flags()) != nil {
			return nil, files
		}
		library := a.knowledge()
		defer library.Close()
		names, _ := library.Names() // A shell has nowhere to show an error.
		return slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, typed) }), files
	}
}
