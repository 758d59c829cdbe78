package main

import (
	"context"
	_ "embed"
	"errors"
	"net"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/dormouse/dormouse/internal/app"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/render"
)

//go:embed demo.yaml
var demoScript []byte

func (a *cli) demoCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "Take a tour that needs no model and no set-up",
		Long: "Watch an agent compute in Python, sleep on a durable timer, lose every process, wake and answer.\n" +
			"The model is scripted unless you give --model; everything else is real. The demo leaves nothing\n" +
			"running. It uses a scratch data folder unless you name one, and then it leaves the crash out.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return blame("demo", a.demo(cmd.Context(), cmd.Flags())) },
	}
}

func (a *cli) demo(ctx context.Context, flags *pflag.FlagSet) (err error) {
	if !a.settings.JSON { // The tour is this command's result, so a pipe gets all of it.
		stderr := a.stderr
		a.stderr = a.stdout
		defer func() { a.stderr = stderr }()
	}
	scratch, err := os.MkdirTemp("", "dormouse-demo-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(scratch)) }()
	session, err := a.setUpDemo(flags, scratch)
	if err != nil {
		return err
	}
	if python := a.app.CheckPython(ctx); python.Status == app.CheckFail {
		return usagef("%s", python.Detail)
	}

	return a.takeTour(ctx, session, a.settings.DataDir == scratch)
}

// setUpDemo fills in the settings that the user did not give, so that the demo gets in the way of
// nothing. It returns the session's name.
func (a *cli) setUpDemo(flags *pflag.FlagSet, scratch string) (session string, _ error) {
	if a.settings.Address != "" {
		return "", usagef("the demo runs an engine of its own: drop %s", a.settings.Source("address"))
	}
	session = newSessionName("demo")
	values := map[string]string{}
	// The engine serves all of a folder's sessions, and the user's own need their profiles and webhooks.
	if !a.settings.Given("data-dir") || a.settings.Store.Absent() {
		values["for-demo"] = "true"
	}
	if !a.settings.Given("data-dir") {
		session, values["data-dir"], values["store"] = "demo", scratch, filepath.Join(scratch, "store.db")
		for name, port := range map[string]int{"port": a.settings.Port, "ui-port": a.settings.UIPort} {
			if !a.settings.GivenAsFlag(name) && !app.PortFree(port) {
				listener, err := net.Listen("tcp", "127.0.0.1:0")
				if err != nil {
					return "", err
				}
				defer listener.Close() // Held until both are picked, so that they differ.
				_, values[name], _ = net.SplitHostPort(listener.Addr().String())
			}
		}
	}
	if a.settings.GivenAsFlag("model") {
		render.Note(a.stderr, "The model is %s.", a.settings.Model)
	} else {
		render.Note(a.stderr, "This demo's model is scripted: its replies are read from a file. Temporal, Python and the sleep are real.")
		render.Note(a.stderr, "For a real model: dormouse demo --model ollama/qwen3")
		script := filepath.Join(scratch, "demo.yaml")
		if err := os.WriteFile(script, demoScript, 0o600); err != nil {
			return "", err
		}
		values["model"] = "scripted/" + script
		// Only these cells of ours can run on an engine that is the demo's alone.
		if values["for-demo"] != "" && a.lacksSandbox() {
			render.Note(a.stderr, "This system has no sandbox, so the demo's own cells run unconfined. Other commands need --sandbox off.")
			values["sandbox"] = "off"
		}
	}
	for name, value := range values {
		if err := flags.Set(name, value); err != nil {
			return "", err
		}
	}
	return session, a.settings.Load(flags)
}

// lacksSandbox reports whether this system cannot confine cells, and no flag insists that it must.
func (a *cli) lacksSandbox() bool {
	_, err := a.app.CheckSandbox()
	refusal, ok := errors.AsType[*kernel.SandboxError](err)
	return ok && refusal.Unavailable && !a.settings.GivenAsFlag("sandbox")
}
