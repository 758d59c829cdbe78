// Command dormouse runs durable LLM agents that think in Python.
//
// A command reads its flags, calls package app, and renders the result. No rule lives here, since the HTTP API
// must be able to do the same. To add a command, write a function like [whyCommand], list it in
// [rootCommand], and run `go generate ./cmd/dormouse`, which rewrites docs/reference/commands.md.
package main

//go:generate go test -run TestReferencePage -update

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"go.temporal.io/sdk/worker"
)

// cachedWorkflows is how many a worker keeps in memory. The SDK's 10,000 would keep every sleeping agent.
// One that has left the cache is replayed when it wakes.
const cachedWorkflows = 512

func main() {
	// Histories name the build that wrote them. Left to itself, the SDK hashes the whole binary for
	// that name, which takes a third of a second at each start.
	worker.SetBinaryChecksum("dormouse " + version())
	worker.SetStickyWorkflowCacheSize(cachedWorkflows)

	c := &cli{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr}
	os.Exit(c.execute(untilSignal(), os.Args[1:]))
}

// untilSignal returns a context that ends at the first SIGINT or SIGTERM, so that a command can
// tidy up. A second signal ends the process at once, which is safe: nothing is kept only in memory.
func untilSignal() context.Context {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		<-signals
		cancel()
		<-signals
		os.Exit(exitFailed)
	}()
	return ctx
}
