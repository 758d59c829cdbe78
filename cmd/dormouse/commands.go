package main

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

func (a *app) sessionCommands() []*cobra.Command {
	return []*cobra.Command{
		a.demoCommand(), a.runCommand(), a.chatCommand(), a.wakeCommand(), a.scheduleCommand(), a.followCommand(), a.cancelCommand(),
		a.lsCommand(), a.showCommand(), a.forkCommand(), a.cpCommand(), a.exportCommand(), a.rmCommand(), a.doctorCommand(),
		a.whyCommand(), a.heldCommand(), a.approveCommand(), a.rejectCommand(),
	}
}

func (c *connection) starter() *starter.Client {
	return starter.New(c.Temporal, c.Store, starter.Options{TaskQueue: c.TaskQueue})
}

// reach is for a command that acts on a session's turn. It starts an engine only if the session
// exists and needsEngine says so.
func (a *app) reach(ctx context.Context, session string, needsEngine func(store.Session) bool) (*connection, error) {
	c, err := a.look(ctx)
	if err != nil || c.Temporal != nil {
		return c, err
	}
	row, err := c.Store.Session(ctx, session)
	if errors.Is(err, store.ErrNotFound) || err == nil && !needsEngine(row) {
		return c, nil
	}
	c.Close()
	if err != nil {
		return nil, err
	}
	return a.connect(ctx)
}

func hasOpenTurn(row store.Session) bool { return row.Status.Open() }

// blame gives an error from package starter its exit status, and its mend.
func blame(session string, err error) error {
	failure, _ := errors.AsType[*starter.TurnError](err)
	switch {
	case errors.Is(err, store.ErrNotFound):
		return usagef("there is no session %s: `dormouse ls` lists them", render.Quote(session))
	case errors.Is(err, starter.ErrInvalid), failure != nil && failure.Type == api.ErrorInvalidInput:
		return usageError{err}
	}
	return err
}

// completeSession offers the names of sessions, for a command's first argument or a flag.
func (a *app) completeSession(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	if len(args) > 0 && cmd.Flags().Lookup("session") == nil || a.settings.Load(cmd.Flags()) != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	c := &connection{storePath: a.settings.Store}
	defer c.Close()
	if peekStore(cmd.Context(), c) != nil {
		return nil, cobra.ShellCompDirectiveError
	}
	rows, _ := c.Store.Sessions(cmd.Context()) // A shell has no place to show an error.
	var names []cobra.Completion
	for _, row := range rows {
		if strings.HasPrefix(row.Name, typed) && starter.CheckName(row.Name) == nil {
			names = append(names, cobra.CompletionWithDesc(row.Name, string(row.Status)))
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
