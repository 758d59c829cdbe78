package main

import (
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/internal/app"
)

func consoleCommand(c *cli) *cobra.Command {
	var options app.ServeOptions
	cmd := &cobra.Command{
		Use:   "console [SESSION]",
		Short: "Open the console in a browser",
		Long: `Print the console's address, and open it in the browser that BROWSER names, or else in the desktop's.
With --json, no browser is opened. An engine starts if none runs, and stays while the page is open.
With an outside Temporal, this command serves the console itself, until Ctrl-C.`,
		Example:           "  dormouse console\n  dormouse console alice",
		Annotations:       about{startsEngine | opensConsole, "`url`, the engine's `pid` and `state_file`, its `python` if one was named, and the `owner_token` that lets a program set its agent's sandbox"}.annotations(),
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: c.completeSession,
		RunE: func(cmd *cobra.Command, args []string) error {
			return c.app.Console(cmd.Context(), strings.Join(args, ""), options, func(console app.ConsoleInfo) error {
				if !c.settings.JSON {
					browse(c, console.URL)
				}
				return c.report(console.URL, console)
			})
		},
	}
	bindTemporalUI(cmd.Flags(), &options)
	return cmd
}

// browse opens a page, and does not wait: a browser that was not running yet returns only when it is closed.
func browse(c *cli, url string) {
	program := os.Getenv("BROWSER")
	switch {
	case program != "":
	case runtime.GOOS == "darwin":
		program = "open"
	case os.Getenv("DISPLAY") != "" || os.Getenv("WAYLAND_DISPLAY") != "":
		program = "xdg-open"
	default:
		c.notef("there is no desktop here: open the address yourself, through ssh -L from another machine")
		return
	}
	browser := exec.Command(program, url)
	browser.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // Ctrl-C here is not for the browser.
	if err := browser.Start(); err != nil {
		c.notef("no browser was opened: %v: open the address yourself", err)
	}
}
