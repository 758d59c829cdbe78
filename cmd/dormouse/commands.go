package main

import (
	"errors"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

func (c *connection) starter() *starter.Client {
	return c.Starter()
}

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
