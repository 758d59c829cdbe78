package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	"github.com/spf13/pflag"
	"go.opentelemetry.io/otel"
	"google.golang.org/grpc/grpclog"

	"github.com/dormouse/dormouse/internal/app"
	"github.com/dormouse/dormouse/internal/render"
)

// logging says how serve and worker write to standard error. Other commands have the defaults.
type logging struct{ format, level string }

func (l *logging) bind(flags *pflag.FlagSet) {
	flags.Var(oneOf(&l.format, "text", "json"), "log-format", "how to write to standard error: text, or json for one object a line")
	flags.Var(oneOf(&l.level, "warn", "debug", "info", "error"), "log-level", "the least that is logged: debug, info, warn or error")
}

func (l logging) json() bool { return l.format == "json" }

// logger is for a worker and the libraries under it, which say nothing in normal life.
func (a *cli) logger() *slog.Logger {
	var level slog.Level
	_ = level.UnmarshalText([]byte(cmp.Or(a.logging.level, "warn"))) // The flag has checked it.
	if a.logging.json() {
		return slog.New(slog.NewJSONHandler(a.stderr, &slog.HandlerOptions{Level: level, ReplaceAttr: inOurWords}))
	}
	return slog.New(slog.NewTextHandler(a.stderr, &slog.HandlerOptions{Level: level}))
}

// inOurWords renames the keys of Temporal's SDK and server, so that one query finds all of a session's lines.
func inOurWords(_ []string, attr slog.Attr) slog.Attr {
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
func (a *cli) gatherLogs() {
	logger := a.logger()
	a.app.Logger = logger
	slog.SetLogLoggerLevel(slog.LevelWarn)
	slog.SetDefault(logger) // That takes in package log.
	otel.SetLogger(logr.FromSlogHandler(logger.Handler()))
	if a.logging.json() {
		grpclog.SetLoggerV2(grpclog.NewLoggerV2(io.Discard, io.Discard, slog.NewLogLogger(logger.Handler(), slog.LevelError).Writer()))
	}
}

// notef tells the user something on standard error.
func (a *cli) notef(format string, args ...any) { a.note(slog.LevelWarn, fmt.Sprintf(format, args...)) }

// failf says why a command has failed.
func (a *cli) failf(format string, args ...any) {
	a.note(slog.LevelError, fmt.Sprintf(format, args...))
}

// note's text may quote a model or a server, so no control character in it reaches the terminal.
func (a *cli) note(level slog.Level, text string) {
	switch logger := a.logger(); {
	case a.logging.json():
		logger.Log(context.Background(), level, strings.TrimPrefix(text, "warning: "))
	case logger.Enabled(context.Background(), level):
		fmt.Fprintln(a.stderr, app.NotePrefix+render.Clean(text))
	}
}

// choice is a flag that takes one of a few words.
type choice struct {
	target *string
	words  []string
}

// oneOf has the first word for its default.
func oneOf(target *string, words ...string) choice {
	*target = words[0]
	return choice{target, words}
}

func (choice) Type() string     { return "word" }
func (c choice) String() string { return *c.target }

func (c choice) Set(text string) error {
	word := strings.ToLower(text)
	if !slices.Contains(c.words, word) {
		return fmt.Errorf("got %q, want one of %s", text, strings.Join(c.words, ", "))
	}
	*c.target = word
	return nil
}
