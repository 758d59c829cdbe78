package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/dormouse/dormouse/internal/app"
	"github.com/dormouse/dormouse/internal/app/config"
	"github.com/dormouse/dormouse/internal/engine"
	"github.com/dormouse/dormouse/internal/engine/loopback"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/internal/server/link"
)

const readyKeys = "`status` (`ready`), `pid`, `address`, `namespace`, `task_queue`, `ui_url`, `console_url`, `listen_url`"

func serveCommand(c *cli) *cobra.Command {
	var options app.ServeOptions
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the embedded engine, its Web UI, the console and a worker",
		Long: `Run the embedded Temporal, its Web UI, the console and a worker, until Ctrl-C or
` + "`dormouse stop`" + `. Once all of them listen, it prints one line that begins with "ready". With
--address nothing is embedded, and serve is the same as worker. It reads the config file again when that changes, and at SIGHUP.`,
		Example:     "  dormouse serve --model ollama/qwen3 --listen 8080",
		Annotations: about{takes: takesStore | takesModel | takesEncoding | runsWorker | runsEngine, json: readyKeys}.annotations(),
		Args:        cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if options.Background { // The command that started this engine reads its log as text.
				c.logging.format = "text"
			}
			c.gatherLogs()
			ctx := rereadOnHangup(cmd.Context(), c, &options)
			return c.app.Serve(ctx, embeddedEngine(c.app), options)
		},
	}
	bindServeOptions(c, cmd, &options)
	cmd.Flags().BoolVar(&options.Background, "background", false, "exit when idle, as the engine that a command starts does")
	cmd.Flag("background").Hidden = true
	return cmd
}

func workerCommand(c *cli) *cobra.Command {
	var options app.ServeOptions
	cmd := &cobra.Command{
		Use:   "worker --address HOST:PORT",
		Short: "Run a worker alone, for an outside Temporal",
		Long: `Run a worker for an outside Temporal, until Ctrl-C. Without --address or --profile, it joins the
Temporal that the Temporal CLI's own settings name. It waits up to a minute for Temporal and the
namespace, and then prints one line that begins with "ready".`,
		Example:     "  dormouse worker --address temporal:7233 --store mongodb://db/dormouse",
		Annotations: about{takes: takesStore | takesModel | takesEncoding | runsWorker, json: readyKeys}.annotations(),
		Args:        cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			c.gatherLogs()
			ctx := rereadOnHangup(cmd.Context(), c, &options)
			return c.app.Work(ctx, options)
		},
	}
	bindServeOptions(c, cmd, &options)
	return cmd
}

// bindServeOptions declares the flags that serve and worker share.
func bindServeOptions(c *cli, cmd *cobra.Command, options *app.ServeOptions) {
	flags := new(pflag.FlagSet)
	flags.StringVar(&options.Listen, "listen", "", "serve the HTTP API on HOST:PORT, or on a PORT of loopback; needs "+app.TokenVariable)
	flags.StringVar(&options.TokenFile, "listen-token-file", "", "a file that holds the HTTP API's token, in place of "+app.TokenVariable)
	flags.Var(config.URL(&options.PublicURL), "public-url", "where people reach the HTTP API, for the link in a held webhook (default the address of --listen)")
	bindTemporalUI(flags, options)
	flags.StringVar(&options.MetricsListen, "metrics-listen", "", "serve /metrics, /healthz and /readyz on HOST:PORT, or on a PORT of loopback")
	flags.BoolVar(&options.TraceContent, "trace-content", false, "put prompts, code and outputs in traces")
	c.logging.bind(flags)
	addFlagGroup(cmd, "Server flags", flags)
	options.OnReady = func(ready app.Ready) error { return reportReady(c, ready) }
}

func bindTemporalUI(flags *pflag.FlagSet, options *app.ServeOptions) {
	flags.Var(config.URL(&options.TemporalUIURL), "temporal-ui-url", "the Web UI of an outside Temporal, for the console to link to")
}

// rereadOnHangup has SIGHUP ask for the config file to be read again. The context ends instead if the signal means that
// the process's terminal has closed.
func rereadOnHangup(ctx context.Context, c *cli, options *app.ServeOptions) context.Context {
	hangups, reread := make(chan os.Signal, 1), make(chan struct{}, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	options.Reread = reread
	ctx, end := context.WithCancel(ctx)
	hadTerminal := render.IsTerminal(c.stderr)
	go func() {
		defer end()
		for range hangups {
			if hadTerminal && !render.IsTerminal(c.stderr) {
				return
			}
			select {
			case reread <- struct{}{}:
			default: // One is due already.
			}
		}
	}()
	return ctx
}

// embeddedEngine is here because package app may not import the Temporal server.
func embeddedEngine(a *app.App) app.Embedded {
	s := a.Settings
	cfg := engine.Config{DataDir: s.DataDir, Port: s.Port, UIPort: s.UIPort, Namespace: s.Namespace, Overrides: s.Engine, Logger: a.Logger}
	start := func(ctx context.Context, users loopback.Users, consoleURL string) (app.Engine, error) {
		cfg.Users = users
		cfg.ConsolePage = func(workflowType, id string) string { return link.Workflow(consoleURL, workflowType, id) }
		started, err := engine.Start(ctx, cfg)
		if errors.As(err, new(*engine.OverrideError)) {
			err = app.Invalid(err)
		}
		return started, err
	}
	return app.Embedded{Address: cfg.Address(), UIURL: cfg.UIURL(), Start: start}
}

// reportReady prints the line that scripts wait for.
func reportReady(c *cli, ready app.Ready) error {
	line := fmt.Sprintf("ready: Temporal at %s, namespace %s, task queue %s", ready.Address, ready.Namespace, ready.TaskQueue)
	if ready.UIURL != "" {
		line += ", Web UI at " + ready.UIURL
	}
	if ready.ConsoleURL != "" {
		line += ", console at " + ready.ConsoleURL
	}
	if ready.ListenURL != "" {
		line += ", HTTP API at " + ready.ListenURL
	}
	return c.report(line, struct {
		Status string `json:"status"`
		PID    int    `json:"pid"`
		app.Ready
	}{"ready", os.Getpid(), ready})
}

func stopCommand(c *cli) *cobra.Command {
	return &cobra.Command{
		Use:   "stop",
		Short: "End the data folder's engine",
		Long: `End the data folder's engine. Sleeping agents wake when an engine runs again. A cell that is
running goes on to its end or its budget, and that engine collects its result. So do the processes that an
open turn's cells have left running: cancel the session first to end those.`,
		Example:     "  dormouse stop",
		Annotations: about{json: "`stopped`, `pid`"}.annotations(),
		Args:        cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			pid, err := c.app.Stop(cmd.Context())
			if err != nil {
				return err
			}
			if pid == 0 {
				return c.report("no engine is running on "+c.settings.DataDir, map[string]any{"stopped": false})
			}
			return c.report(fmt.Sprintf("stopped the engine (pid %d); sleeping agents wake when one runs again", pid),
				map[string]any{"stopped": true, "pid": pid})
		},
	}
}

func healthCommand(c *cli) *cobra.Command {
	var (
		address string
		live    bool
	)
	cmd := &cobra.Command{
		Use:   "health --metrics-listen ADDRESS",
		Short: "Ask a running serve or worker whether it is ready",
		Long: `Ask a running serve or worker whether it is ready. The exit status is 0 if it is, and 1 if it is not
or does not answer.`,
		Example:     "  dormouse health --metrics-listen 9090",
		Annotations: about{json: "`status`, `config_error`"}.annotations(),
		Args:        cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			answer, err := c.app.Health(cmd.Context(), address, live)
			if err != nil {
				return err
			}
			return c.report(strings.TrimSpace(answer.Status+"\n"+answer.ConfigError), answer)
		},
	}
	cmd.Flags().StringVar(&address, "metrics-listen", "", "the HOST:PORT or PORT that serve or worker was given")
	cmd.Flags().BoolVar(&live, "live", false, "ask only whether the process lives")
	return cmd
}
