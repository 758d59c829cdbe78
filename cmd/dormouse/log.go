package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"strings"

	"github.com/go-logr/logr"
	"github.com/spf13/pflag"
	"go.opentelemetry.io/otel"
	"google.golang.org/grpc/grpclog"

	"github.com/dormouse/dormouse/internal/app"
	"github.com/dormouse/dormouse/internal/app/config"
	"github.com/dormouse/dormouse/internal/render"
)

// logging says how serve and worker write to standard error. Other commands have the defaults.
type logging struct{ format, level string }

func (l *logging) bind(flags *pflag.FlagSet) {
	flags.Var(config.Choice(&l.format, "text", "json"), "log-format", "how to write to standard error: text, or json for one object a line")
	flags.Var(config.Choice(&l.level, "warn", "debug", "info", "error"), "log-level", "the least that is logged: debug, info, warn or error")
}

func (l logging) json() bool { return l.format == "json" }

// logger is for a worker and the libraries under it, which say nothing when all is well.
func (c *cli) logger() *slog.Logger {
	var level slog.Level
	_ = level.UnmarshalText([]byte(cmp.Or(c.logging.level, "warn"))) // The flag has checked it.
	if c.logging.json() {
		return slog.New(slog.NewJSONHandler(c.stderr, &slog.HandlerOptions{Level: level, ReplaceAttr: renameLogKey}))
	}
	return slog.New(slog.NewTextHandler(c.stderr, &slog.HandlerOptions{Level: level}))
}

// renameLogKey renames the keys of Temporal's SDK and server, so that one query finds all of a session's lines.
func renameLogKey(_ []string, attr slog.Attr) slog.Attr {
	switch attr.Key {
	case "WorkflowID", "wf-id":
		attr.Key = "session"
	case "RunID", "wf-run-id":
		attr.Key = "run"
	case "Error":
		attr.Key = "error"
	}
	return attr
}

// gatherLogs has the libraries that would write to standard error by themselves use the logger. It must
// come before the first use of gRPC.
func (c *cli) gatherLogs() {
	logger := c.logger()
	c.app.Logger = logger
	slog.SetLogLoggerLevel(slog.LevelWarn)
	slog.SetDefault(logger) // This redirects package log too.
	otel.SetLogger(logr.FromSlogHandler(logger.Handler()))
	if c.logging.json() {
		grpclog.SetLoggerV2(grpclog.NewLoggerV2(io.Discard, io.Discard, slog.NewLogLogger(logger.Handler(), slog.LevelError).Writer()))
	}
}

// notef tells the user something on standard error.
func (c *cli) notef(format string, args ...any) { c.note(slog.LevelWarn, fmt.Sprintf(format, args...)) }

// failf says why a command has failed.
func (c *cli) failf(format string, args ...any) {
	c.note(slog.LevelError, fmt.Sprintf(format, args...))
}

// note writes one line. It may quote a model or a server, so its control characters are kept from the terminal.
func (c *cli) note(level slog.Level, text string) {
	switch logger := c.logger(); {
	case c.logging.json():
		logger.Log(context.Background(), level, strings.TrimPrefix(text, "warning: "))
	case logger.Enabled(context.Background(), level):
		fmt.Fprintln(c.stderr, app.NotePrefix+render.Clean(text))
	}
}
