package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/dormouse/dormouse/internal/app"
	"github.com/dormouse/dormouse/internal/app/config"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/starter"
)

const (
	exitDone   = 0
	exitFailed = 1               // the work failed or did not finish
	exitUsage  = app.ExitInvalid // wrong usage or bad input
)

// cli is what all commands share: the settings, the standard streams, and the app that does the work.
type cli struct {
	settings config.Settings
	stdin    io.Reader
	stdout   io.Writer // results
	stderr   io.Writer // progress and logs
	logging  logging
	app      *app.App // acts on the settings above

	// afterLoad finishes the flags whose values need a setting, which may come later on the line.
	afterLoad []func() error

	// parsed says that cobra has accepted the command line. Its errors have no type to tell them by.
	parsed bool
}

// execute runs one command line and returns the exit status.
func (c *cli) execute(ctx context.Context, args []string) int {
	root := rootCommand(c)
	root.SetArgs(args)
	cmd, err := root.ExecuteContextC(ctx)
	switch {
	case err == nil:
		return exitDone
	case !c.parsed:
		c.failf("%s\nSee `%s --help`.", strings.TrimSpace(err.Error()), cmd.CommandPath())
		return exitUsage
	case ctx.Err() != nil && errors.Is(err, context.Canceled):
		c.failf("interrupted")
		return exitFailed
	}
	c.failf("%v", err)
	if errors.Is(err, starter.ErrInvalid) {
		return exitUsage
	}
	return exitFailed
}

func rootCommand(c *cli) *cobra.Command {
	root := &cobra.Command{
		Use:   "dormouse",
		Short: "Durable LLM agents that think in Python",
		Long: `dormouse runs LLM agents that think in Python, sleep for days at no cost, and survive any crash
without doing anything twice.

A flag beats its variable (--data-dir is DORMOUSE_DATA_DIR), which beats the config file.
The exit status is 0 when the work is done, 1 when it is not, and 2 for wrong usage or bad input.`,
		Example: `  dormouse demo      # a tour that needs no model
  dormouse doctor    # is this machine ready?
  dormouse run --model ollama/qwen3 "How many primes are below a million?"`,
		Version:           version(),
		SilenceErrors:     true,
		SilenceUsage:      true,
		PersistentPreRunE: c.prepare,
	}
	root.SetIn(c.stdin)
	root.SetOut(c.stdout)
	root.SetErr(c.stderr)
	root.SetVersionTemplate("dormouse {{.Version}}\n")
	root.SetUsageFunc(printUsage)
	root.SetFlagErrorFunc(explainFlag)
	c.settings.Bind(root.PersistentFlags())
	c.app = &app.App{Settings: &c.settings, Version: version(), Logger: c.logger(), Why: render.Why, Notify: func(text string) { c.notef("%s", text) }}

	cobra.EnableCommandSorting = false
	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title})
		for _, cmd := range commands {
			cmd.GroupID = title
			root.AddCommand(cmd)
		}
	}
	group("Get started", demoCommand(c), initCommand(c), doctorCommand(c))
	group("Run an agent", runCommand(c), chatCommand(c), wakeCommand(c), followCommand(c), cancelCommand(c), scheduleCommand(c))
	group("Work with sessions", consoleCommand(c), lsCommand(c), showCommand(c), whyCommand(c), diffCommand(c), applyCommand(c), cpCommand(c), forkCommand(c), exportCommand(c), rmCommand(c))
	group("Decide what waits for a person", heldCommand(c), approveCommand(c), rejectCommand(c))
	group("Run chains and ReAct loops", chainCommand(c), templateCommand(c), reactCommand(c), kbCommand(c))
	group("Run the engine", serveCommand(c), stopCommand(c), workerCommand(c), healthCommand(c))
	group("Look after the data", backupCommand(c), restoreCommand(c), pruneCommand(c), migrateCommand(c))
	group("Other", versionCommand(c))
	root.SetHelpCommandGroupID("Other")
	root.SetCompletionCommandGroupID("Other")
	root.InitDefaultCompletionCmd()

	for _, cmd := range root.Commands() {
		if !cmd.Runnable() { // Left alone, cobra answers a mistyped subcommand with the help, and success.
			cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
			cmd.Args = cobra.NoArgs
		}
	}
	return root
}

// prepare loads the settings, for every command that could need them.
func (c *cli) prepare(cmd *cobra.Command, _ []string) error {
	switch strings.Fields(cmd.CommandPath())[1] {
	case "help", "completion", cobra.ShellCompRequestCmd:
		c.parsed = true
		return nil
	}
	if err := c.loadSettings(cmd); err != nil {
		c.parsed = true
		return app.Invalid(err)
	}
	for _, finish := range c.afterLoad {
		if err := finish(); err != nil {
			c.parsed = true
			return err
		}
	}
	// Cobra checks these only later, when its errors would pass for the command's own.
	err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
	c.parsed = err == nil
	return err
}

// loadSettings does without a broken config file where a command can.
func (c *cli) loadSettings(cmd *cobra.Command) error {
	err := c.settings.Load(cmd.Flags())
	switch {
	case err == nil, cmd.Name() == "serve", cmd.Name() == "worker":
		return err
	case cmd.Name() == "health" && c.settings.LoadAround() == nil: // An orchestrator would restart a worker that is well.
		return nil
	}
	return c.app.GoAround(cmd.Context(), err)
}

// explainFlag words a flag's bad value as a variable's is. That also keeps a URL's password out of the message.
func explainFlag(_ *cobra.Command, err error) error {
	if bad, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
		return fmt.Errorf("--%s: %w", bad.GetFlag().Name, config.Explain(bad.GetFlag(), bad.GetValue(), bad.Unwrap()))
	}
	return err
}

// report prints a command's result: the line, or with --json the document.
func (c *cli) report(line string, document any) error {
	if c.settings.JSON {
		return json.NewEncoder(c.stdout).Encode(document)
	}
	_, err := fmt.Fprintln(c.stdout, line)
	return err
}

// atKeyboard reports whether a person types standard input.
func (c *cli) atKeyboard() bool {
	keyboard, _ := c.stdin.(*os.File)
	return render.IsTerminal(keyboard)
}

// withLook makes a command's RunE of a function that needs a connection, and starts no engine for it.
func withLook(c *cli, run func(ctx context.Context, conn *app.Conn, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		conn, err := c.app.Look(cmd.Context())
		if err != nil {
			return err
		}
		defer conn.Close()
		return run(cmd.Context(), conn, args)
	}
}
