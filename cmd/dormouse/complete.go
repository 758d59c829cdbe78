package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

const noFiles = cobra.ShellCompDirectiveNoFileComp

// completeFlag has the shell complete a flag's value.
func completeFlag(cmd *cobra.Command, name string, complete cobra.CompletionFunc) {
	_ = cmd.RegisterFlagCompletionFunc(name, complete) // It fails only for a flag that is missing.
}

// A namer lists things of one kind, each with a word about it. It drops any error, as a shell has no place to show one.
type namer func(context.Context, store.Store) []cobra.Completion

// completeFrom offers names from the store for a command's first argument. It starts no engine.
func (c *cli) completeFrom(files cobra.ShellCompDirective, namers ...namer) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) (names []cobra.Completion, _ cobra.ShellCompDirective) {
		if len(args) > 0 || c.settings.Load(cmd.Flags()) != nil {
			return nil, noFiles
		}
		conn, err := c.app.PeekStore(cmd.Context())
		if err != nil {
			return nil, cobra.ShellCompDirectiveError
		}
		defer conn.Close()
		for _, list := range namers {
			names = append(names, list(cmd.Context(), conn.Store)...)
		}
		return slices.DeleteFunc(names, func(name cobra.Completion) bool { return !strings.HasPrefix(name, typed) }), files
	}
}

// completeSession offers sessions for a command's first argument.
func (c *cli) completeSession(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	return c.completeFrom(noFiles, sessionNames)(cmd, args, typed)
}

// completeAnySession offers sessions for a flag, or for each of a command's arguments.
func (c *cli) completeAnySession(cmd *cobra.Command, _ []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	return c.completeSession(cmd, nil, typed)
}

// completeCp offers "SESSION:" for the first argument, and files for the second.
func (c *cli) completeCp(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveDefault
	}
	names, directive := c.completeSession(cmd, args, typed)
	for i, name := range names {
		names[i] = strings.Replace(name, "\t", ":\t", 1)
	}
	return names, directive | cobra.ShellCompDirectiveNoSpace
}

func (c *cli) completeAgent(cmd *cobra.Command, _ []string, _ string) ([]cobra.Completion, cobra.ShellCompDirective) {
	if c.settings.Load(cmd.Flags()) != nil {
		return nil, noFiles
	}
	return slices.Sorted(maps.Keys(c.settings.Agents)), noFiles
}

// completions leaves out a name that a shell could not take.
func completions[T any](all []T, describe func(T) (name, about string)) (names []cobra.Completion) {
	for _, one := range all {
		if name, about := describe(one); limits.CheckID(name) == nil {
			names = append(names, cobra.CompletionWithDesc(name, render.Line(about, 60)))
		}
	}
	return names
}

func sessionNames(ctx context.Context, s store.Store) []cobra.Completion {
	rows, _ := s.Sessions(ctx)
	return completions(rows, func(row store.Session) (string, string) { return row.Name, string(row.Status) })
}

func holdIDs(ctx context.Context, s store.Store) []cobra.Completion {
	holds, _ := starter.New(nil, s, starter.Options{}).Held(ctx, "")
	return completions(holds, func(hold store.FollowUp) (string, string) {
		if hold.Call != nil {
			return hold.ID, hold.Session + ": " + hold.Call.Name
		}
		return hold.ID, hold.Session + ": " + hold.Text
	})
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
