package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job/blobfile"
	"github.com/dormouse/dormouse/internal/job/defaults"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/internal/text/textfile"
	"github.com/dormouse/dormouse/starter"
)

// turnFlags are what run and chat share.
type turnFlags struct {
	session string
	files   []string
	local   localFlags
	input   api.TurnInput
}

func (a *cli) bindTurnFlags(cmd *cobra.Command, f *turnFlags) {
	flags := cmd.Flags()
	flags.StringVarP(&f.session, "session", "s", "", "the session to start or go on with (default: a new one)")
	flags.Var(a.textFlag("system", &f.input.System), "system", "more instructions for the system prompt; the session remembers them")
	flags.StringArrayVarP(&f.files, "file", "f", nil, "a file or folder to copy into the workspace; repeatable")
	flags.IntVar(&f.input.MaxSteps, "max-steps", 0, fmt.Sprintf("model calls allowed between two sleeps (default %d)", defaults.MaxSteps))
	flags.Var((*durationFlag)(&f.input.CellBudget), "cell-budget", fmt.Sprintf("how long one cell may run (default %s)", defaults.CellBudget))
	flags.Var((*durationFlag)(&f.input.StepTimeout), "step-timeout", "how long one model call may take, with its retries (default: no limit)")
	flags.BoolVar(&f.input.Nudge, "nudge", false, "remind a silent agent to speak: always, or with =false never (default: if it answers in prose)")
	a.bindSettings(cmd, &f.input)
	f.local.bind(cmd)
	_ = cmd.RegisterFlagCompletionFunc("session", a.completeSession) // It fails only for a flag that is missing.
}

// complete checks the flags, and names the session if the user did not.
func (f *turnFlags) complete(cmd *cobra.Command) error {
	if cmd.Flags().Changed("max-steps") && f.input.MaxSteps < 1 {
		return usagef("--max-steps: got %d, want a whole number above zero", f.input.MaxSteps)
	}
	if err := blobfile.CheckLocal(f.files...); err != nil {
		return usagef("--file: %w", err)
	}
	f.input.NoNudge = cmd.Flags().Changed("nudge") && !f.input.Nudge
	if !cmd.Flags().Changed("session") {
		f.session = newSessionName(cmd.Name())
	}
	return nil
}

// start begins a turn, or prompts the open one. The files go with the first prompt only.
func (f *turnFlags) start(ctx context.Context, c *connection) (_ *starter.Turn, err error) {
	in := f.input
	if in.FilesBlob, err = c.starter().Upload(ctx, f.session, f.files...); err != nil {
		return nil, err
	}
	turn, err := c.starter().Start(ctx, f.session, in)
	if err == nil {
		f.files = nil
	}
	return turn, err
}

func newSessionName(kind string) string { return kind + "-" + strings.ToLower(rand.Text()[:6]) }

// durationFlag reads a duration as workflow input does.
type durationFlag api.Duration

func (*durationFlag) Type() string { return "duration" }

func (d *durationFlag) String() string {
	if *d == 0 {
		return ""
	}
	return api.Duration(*d).String()
}

func (d *durationFlag) Set(text string) error {
	parsed, err := api.ParseDuration(text)
	if err == nil && parsed <= 0 {
		err = errors.New("want a duration above zero")
	}
	*d = durationFlag(parsed)
	return err
}

// textFlag takes text that a shell may have pasted in from a file, in that file's encoding.
func (a *cli) textFlag(name string, target *string) setter {
	return setter{"string", func(text string) error {
		a.afterLoad = append(a.afterLoad, func() (err error) {
			if *target, err = a.settings.Encoding.Argument(text); err != nil {
				return usagef("%s: %w", a.settings.Source(name), err)
			}
			return nil
		})
		return nil
	}}
}

// readText returns an argument, or standard input if it is "-".
func (a *cli) readText(argument string) (string, error) {
	if argument != "-" {
		text, err := a.settings.Encoding.Argument(argument)
		if err != nil {
			return "", usagef("the text on the command line: %w", err)
		}
		return text, nil
	}
	data, err := a.settings.Encoding.ReadAll(a.stdin, limits.MaxTextBytes)
	if errors.Is(err, textfile.ErrTooLong) {
		return "", usagef("standard input holds more than the limit of %d MiB: send less", limits.MaxTextBytes>>20)
	}
	if err != nil {
		return "", usagef("standard input: %w", err)
	}
	return strings.TrimRight(string(data), "\n"), nil
}
