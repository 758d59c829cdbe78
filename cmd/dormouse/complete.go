package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/store"
)

// offer completes a word from what list finds in the store. It starts no engine.
func (a *cli) offer(cmd *cobra.Command, typed string, files cobra.ShellCompDirective, list func(*connection) []cobra.Completion) ([]cobra.Completion, cobra.ShellCompDirective) {
	if a.settings.Load(cmd.Flags()) != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	c, err := wrap(a.app.PeekStore(cmd.Context()))
	if err != nil {
		return nil, cobra.ShellCompDirectiveError
	}
	defer c.Close()
	return slices.DeleteFunc(list(c), func(name cobra.Completion) bool { return !strings.HasPrefix(name, typed) }), files
}

// completeSession offers the names of sessions, for a command's first argument or a flag.
func (a *cli) completeSession(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	if len(args) > 0 && cmd.Flags().Lookup("session") == nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return a.offer(cmd, typed, cobra.ShellCompDirectiveNoFileComp, func(c *connection) (names []cobra.Completion) {
		rows, _ := c.Store.Sessions(cmd.Context()) // A shell has no place to show an error.
		for _, row := range rows {
			if limits.CheckName(row.Name) == nil {
				names = append(names, cobra.CompletionWithDesc(row.Name, string(row.Status)))
			}
		}
		return names
	})
}

// completeHold offers the ids of the holds that wait.
func (a *cli) completeHold(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return a.offer(cmd, typed, cobra.ShellCompDirectiveNoFileComp, func(c *connection) (ids []cobra.Completion) {
		holds, _ := c.starter().Held(cmd.Context(), "") // A shell has no place to show an error.
		for _, hold := range holds {
			what := hold.Text
			if hold.Call != nil {
				what = hold.Call.Name
			}
			ids = append(ids, cobra.CompletionWithDesc(hold.ID, render.Line(hold.Session+": "+what, 60)))
		}
		return ids
	})
}

// A namer lists things of one kind, each with a word about it.
type namer func(context.Context, store.Store) []cobra.Completion

// completeFrom offers names from the store for a command's first argument.
func (a *cli) completeFrom(files cobra.ShellCompDirective, namers ...namer) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return a.offer(cmd, typed, files, func(c *connection) (names []cobra.Completion) {
			for _, list := range namers {
				names = append(names, list(cmd.Context(), c.Store)...)
			}
			return names
		})
	}
}

// completions leaves errors out, as a shell has no place to show one.
func completions[T any](all []T, describe func(T) (name, about string)) (names []cobra.Completion) {
	for _, one := range all {
		if name, about := describe(one); limits.CheckID(name) == nil {
			names = append(names, cobra.CompletionWithDesc(name, render.Line(about, 60)))
		}
	}
	return names
}

func templateNames(ctx context.Context, s store.Store) []cobra.Completion {
	templates, _ := s.Templates(ctx)
	return completions(templates, func(t api.Template) (string, string) { return t.Name, t.Description })
}

func chainNames(ctx context.Context, s store.Store) []cobra.Completion {
	chains, _ := s.Chains(ctx)
	return completions(chains, func(c api.Chain) (string, string) { return c.Name, c.Description })
}

func runIDs(ctx context.Context, s store.Store) []cobra.Completion {
	const latest = 1000
	runs, _ := s.Runs(ctx, "", latest)
	return completions(runs, func(r store.RunSummary) (string, string) { return r.ID, fmt.Sprint(r.Name, ", ", r.Status) })
}
