package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

func (a *cli) chainCommand() *cobra.Command {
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
	case errors.Is(err, starter.ErrInvalid):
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
