package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

func (a *app) chainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "chain",
		Short: "Run chains of prompts, once or for each row of a file",
	}
	cmd.AddCommand(
		a.chainRunCommand(), a.chainResumeCommand(), a.chainAddCommand(), a.chainSubmitCommand(),
		a.chainLsCommand(), a.chainShowCommand(), a.chainCancelCommand(), a.chainRmCommand(),
	)
	return cmd
}

// blameRun gives an error from package starter its exit status, and its mend.
func blameRun(id string, err error) error {
	failure, _ := errors.AsType[*starter.RunError](err)
	switch {
	case errors.As(err, new(usageError)):
		return err
	case errors.Is(err, store.ErrNotFound):
		return usagef("there is no run %s: `dormouse chain ls` lists them", render.Quote(id))
	case errors.Is(err, starter.ErrBusy):
		return usagef("%[1]s is pending or running already: follow it with `dormouse chain resume %[1]s`, "+
			"end it with `dormouse chain cancel %[1]s`, or give another --id", render.Quote(id))
	case errors.Is(err, starter.ErrWouldDiscard):
		return usagef("%w: go on with it by `dormouse chain resume %s`, give --fresh to discard it, or give another --id", err, render.Quote(id))
	case errors.Is(err, starter.ErrRowsChanged):
		return usagef("%w: give --fresh to discard batch %s and run every row, or give another --id", err, render.Quote(id))
	case errors.Is(err, starter.ErrInvalid), failure != nil && failure.Type == api.ErrorInvalidInput:
		return usageError{err}
	}
	return err
}

// reachRun is for a command that acts on a run. It starts an engine only if a workflow may have the run.
func (a *app) reachRun(ctx context.Context, id string) (*connection, error) {
	c, err := a.look(ctx)
	if err != nil || c.Temporal != nil {
		return c, err
	}
	run, err := c.Store.Run(ctx, store.RunKey{ID: id})
	if errors.Is(err, store.ErrNotFound) || err == nil && run.Chain.Status != api.StatusRunning {
		return c, nil
	}
	c.Close()
	if err != nil {
		return nil, err
	}
	return a.connect(ctx)
}

// A namer lists things of one kind, each with a word about it.
type namer func(context.Context, store.Store) []cobra.Completion

// completeFrom offers names from the store for a command's first argument.
func (a *app) completeFrom(files cobra.ShellCompDirective, namers ...namer) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		if len(args) > 0 || a.settings.Load(cmd.Flags()) != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		c := &connection{storePath: a.settings.Store}
		defer c.Close()
		if peekStore(cmd.Context(), c) != nil {
			return nil, cobra.ShellCompDirectiveError
		}
		var names []cobra.Completion
		for _, list := range namers {
			for _, name := range list(cmd.Context(), c.Store) {
				if strings.HasPrefix(name, typed) {
					names = append(names, name)
				}
			}
		}
		return names, files
	}
}

// completions leaves errors out, as a shell has no place to show one.
func completions[T any](all []T, describe func(T) (name, about string)) (names []cobra.Completion) {
	for _, one := range all {
		if name, about := describe(one); starter.CheckID(name) == nil {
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
