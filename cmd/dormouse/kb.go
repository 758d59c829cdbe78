package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/internal/app"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/tools/knowledge"
)

func kbCommand(c *cli) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "kb",
		Short: "Keep knowledge bases, for retrieve_from_kb to search",
	}
	cmd.AddCommand(kbAddCommand(c), kbSearchCommand(c), kbLsCommand(c), kbRmCommand(c))
	return cmd
}

// withKnowledge makes a command's RunE of a function that needs the data folder's knowledge bases.
func withKnowledge(c *cli, run func(ctx context.Context, library *knowledge.Library, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		return c.app.WithKnowledge(func(library *knowledge.Library) error { return run(cmd.Context(), library, args) })
	}
}

func completeKB(c *cli, files cobra.ShellCompDirective) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, typed string) (names []cobra.Completion, _ cobra.ShellCompDirective) {
		if c.settings.Load(cmd.Flags()) != nil {
			return nil, files
		}
		_ = c.app.WithKnowledge(func(library *knowledge.Library) (err error) { // A shell has no place to show an error.
			names, err = library.Names()
			return err
		})
		return slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, typed) }), files
	}
}

func kbAddCommand(c *cli) *cobra.Command {
	var base string
	cmd := &cobra.Command{
		Use:   "add PATH...",
		Short: "Add files and folders to a knowledge base",
		Long: `Add records from JSONL, a JSON list, CSV, TSV or .xlsx, with id, qtype, question, and answer or
text. Text, Markdown and HTML are split into passages. Add a file or folder again to bring the base
up to date with it. If any record is bad, nothing changes.`,
		Example:     "  dormouse kb add --kb medical faq.csv notes/",
		Annotations: about{takes: takesEncoding, json: "`kb`, `records`, `files`, `unchanged`, `dropped`, `skipped`, `total`"}.annotations(),
		Args:        cobra.MinimumNArgs(1),
		RunE: withKnowledge(c, func(ctx context.Context, library *knowledge.Library, paths []string) error {
			added, err := library.Add(ctx, base, paths...)
			if err != nil {
				return err
			}
			if c.settings.JSON {
				return render.JSON(c.stdout, struct {
					KB string `json:"kb"`
					knowledge.Added
				}{base, added})
			}
			render.Skipped(c.stderr, added.Skipped)
			render.Added(c.stdout, base, added)
			return nil
		}),
	}
	cmd.Flags().StringVar(&base, "kb", knowledge.Default, "the knowledge base's `name`; it is made if need be")
	completeFlag(cmd, "kb", completeKB(c, noFiles))
	return cmd
}

type kbSearchCmd struct {
	*cli
	kb    string
	topK  int
	whole bool
}

func kbSearchCommand(c *cli) *cobra.Command {
	search := &kbSearchCmd{cli: c}
	cmd := &cobra.Command{
		Use:               "search QUERY",
		Short:             "Show what retrieve_from_kb would find",
		Example:           `  dormouse kb search --kb medical "What causes gout?"`,
		Annotations:       about{takes: takesEncoding, json: "a list of hits: `id`, `qtype`, `question`, `answer`, `score`"}.annotations(),
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              withKnowledge(c, search.run),
	}
	cmd.Flags().StringVar(&search.kb, "kb", knowledge.Default, "what to search: a knowledge base's name, a file or a folder")
	cmd.Flags().IntVar(&search.topK, "top-k", 3, fmt.Sprintf("how many hits to show, up to %d", knowledge.MaxHits))
	cmd.Flags().BoolVar(&search.whole, "whole", false, "show all of an answer that is over 500 characters")
	completeFlag(cmd, "kb", completeKB(c, cobra.ShellCompDirectiveDefault))
	return cmd
}

func (s *kbSearchCmd) run(ctx context.Context, library *knowledge.Library, words []string) error {
	if s.topK < 1 || s.topK > knowledge.MaxHits { // Say so before a large file is indexed.
		return app.Invalidf("--top-k is %d: give 1 to %d", s.topK, knowledge.MaxHits)
	}
	base, err := s.app.PickKB(ctx, s.kb)
	if err != nil {
		return err
	}
	hits, err := library.Search(ctx, base, strings.Join(words, " "), s.topK)
	if err != nil {
		return err
	}
	if s.settings.JSON {
		return render.JSON(s.stdout, hits)
	}
	text := knowledge.FormatWhole(hits)
	if short := knowledge.Format(hits); !s.whole && short != text {
		text = short
		defer render.Note(s.stderr, "an answer is cut, as it is for a model: --whole or --json shows all of it")
	}
	_, err = fmt.Fprintln(s.stdout, render.Clean(text))
	return err
}

func kbLsCommand(c *cli) *cobra.Command {
	return &cobra.Command{
		Use:         "ls",
		Short:       "List the knowledge bases",
		Example:     "  dormouse kb ls",
		Annotations: about{json: "a list of bases: `name`, `records`, `files`, `bytes`, `temporary`"}.annotations(),
		Args:        cobra.NoArgs,
		RunE: withKnowledge(c, func(ctx context.Context, library *knowledge.Library, _ []string) error {
			switch bases, err := library.List(ctx); {
			case err != nil:
				return err
			case c.settings.JSON:
				return render.JSON(c.stdout, bases)
			case len(bases) == 0:
				render.Note(c.stderr, "no knowledge bases yet: make one with `dormouse kb add PATH`")
			default:
				render.Bases(c.stdout, bases)
			}
			return nil
		}),
	}
}

func kbRmCommand(c *cli) *cobra.Command {
	return &cobra.Command{
		Use:               "rm NAME",
		Short:             "Remove a knowledge base, but not the files that it was made from",
		Example:           "  dormouse kb rm medical",
		Annotations:       about{json: "`kb`, `removed`"}.annotations(),
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeKB(c, noFiles),
		RunE: withKnowledge(c, func(ctx context.Context, library *knowledge.Library, args []string) error {
			base := args[0]
			if err := library.Remove(ctx, base); err != nil {
				return err
			}
			return c.report("removed knowledge base "+base, map[string]any{"kb": base, "removed": true})
		}),
	}
}
