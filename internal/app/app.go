// Package app builds a connection, a worker or a whole engine process from the settings, and holds the
// rules that the command line and the HTTP API share.
//
// It prints nothing and knows no command-line library. It does not import package engine, which compiles
// the Temporal server: [App.Serve] is given a way to start one.
package app

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/dormouse/dormouse/internal/app/config"
	"github.com/dormouse/dormouse/internal/engine/daemon"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/starter"
)

// App acts on one process's settings. All its fields are required.
type App struct {
	Settings *config.Settings
	// Version names this build, so that a command can tell that the running engine is another.
	Version string
	// Logger is for a worker and the libraries under it, which say nothing when all is well.
	Logger *slog.Logger
	// Notify takes a line for the user that is no result and no failure, such as a warning.
	Notify func(text string)
	// Why says in a sentence what a session waits for, given the command that starts a worker. Only the HTTP API calls it.
	Why func(why starter.Explanation, worker string, now time.Time) string

	peersChecked bool // A command may connect more than once, and warns only once.
	configWarned bool // Likewise, of an edit that the engine has not taken.
}

// Notef tells the user something.
func (a *App) Notef(format string, args ...any) { a.Notify(fmt.Sprintf(format, args...)) }

// Warnf tells the user of something that may be wrong.
func (a *App) Warnf(format string, args ...any) { a.Notef("warning: "+format, args...) }

// Quiet returns an App that drops its notes and its log.
func (a *App) Quiet() *App {
	quiet := *a
	quiet.Notify = func(string) {}
	quiet.Logger = slog.New(slog.DiscardHandler)
	return &quiet
}

// Without returns an App for which a setting counts as not given. It is for a command that uses a worker's
// setting itself, and so does not mind that the running engine has another value.
func (a *App) Without(setting string) *App {
	rest := *a
	rest.Settings = a.Settings.Without(setting)
	return &rest
}

// Folder is the data folder.
func (a *App) Folder() daemon.Folder { return daemon.Folder(a.Settings.DataDir) }

// embedded reports whether Temporal is the data folder's engine, and not an outside one.
func (a *App) embedded() bool { return a.Settings.Address == "" }

// Invalid marks an error as the user's bad input, and leaves its text as it is. The result is a
// [limits.ErrInvalid], for which a command exits with status 2 and the HTTP API answers 400. Nil stays nil.
func Invalid(err error) error {
	if err == nil {
		return nil
	}
	return Invalidf("%w", err)
}

// Invalidf is [fmt.Errorf] for the user's bad input.
func Invalidf(format string, args ...any) error { return limits.Invalidf(format, args...) }

// cleanups are the steps that undo what has been started so far.
type cleanups []func() error

func (c *cleanups) add(step func() error) { *c = append(*c, step) }

// addFunc adds a step that cannot fail.
func (c *cleanups) addFunc(step func()) {
	c.add(func() error {
		step()
		return nil
	})
}

// run takes each step once, the last first.
func (c *cleanups) run() (err error) {
	for _, step := range slices.Backward(*c) {
		err = errors.Join(err, step())
	}
	*c = nil
	return err
}
