package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"go.temporal.io/sdk/client"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/server"
	"github.com/dormouse/dormouse/internal/text/textfile"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

const (
	// tokenVariable has no flag, since every user can read a command line.
	tokenVariable = "DORMOUSE_LISTEN_TOKEN" //nolint:gosec // It is the variable's name.
	tokenMend     = "make one with `export " + tokenVariable + "=$(openssl rand -hex 32)`, or name a file that holds one with --listen-token-file"
	maxTokenFile  = 4 << 10
)

// door is where serve and worker take HTTP requests. With no address it stays shut.
type door struct {
	address, tokenFile string

	token    string
	listener net.Listener
}

func (d *door) bind(cmd *cobra.Command) {
	cmd.Flags().StringVar(&d.address, "listen", "", "serve the HTTP API on HOST:PORT, or on a PORT of loopback; needs "+tokenVariable)
	cmd.Flags().StringVar(&d.tokenFile, "listen-token-file", "", "a file that holds the HTTP API's token, in place of "+tokenVariable)
}

// checkDoor settles the address and reads the token, before anything has started.
func (a *cli) checkDoor(d *door) error {
	d.token = strings.TrimSpace(os.Getenv(tokenVariable))
	_ = os.Unsetenv(tokenVariable) // No child is to inherit it. This fails only for a bad name.
	if d.address == "" {
		if a.settings.GivenAsFlag("listen") || a.settings.GivenAsFlag("listen-token-file") {
			return usagef("there is no address to listen on: give one, such as --listen 8080")
		}
		return nil
	}
	host, port, err := net.SplitHostPort(d.address)
	if err != nil {
		port = d.address
	}
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return usagef("%s: got %q, want a port or HOST:PORT, such as 8080 or 0.0.0.0:8080", a.settings.Source("listen"), d.address)
	}
	d.address = net.JoinHostPort(cmp.Or(host, "127.0.0.1"), port)

	if d.tokenFile != "" {
		data, err := textfile.Read(d.tokenFile, maxTokenFile)
		if err != nil {
			return usagef("%s: %w: %s", a.settings.Source("listen-token-file"), err, tokenMend)
		}
		d.token = strings.TrimSpace(string(data))
		a.settings.Secrets = append(a.settings.Secrets, d.tokenFile)
	}
	if d.token == "" {
		return usagef("--listen needs a token: %s", tokenMend)
	}
	if err := server.CheckToken(d.token); err != nil {
		return usagef("%w: %s", err, tokenMend)
	}
	return nil
}

// openDoor takes the port. Requests wait there until [app.answerDoor].
func (a *cli) openDoor(ctx context.Context, d *door) (err error) {
	if d.address == "" {
		return nil
	}
	if d.listener, err = new(net.ListenConfig).Listen(ctx, "tcp", d.address); err != nil {
		return fmt.Errorf("%w: give --listen another address", err)
	}
	if address, ok := d.listener.Addr().(*net.TCPAddr); ok && !address.IP.IsLoopback() {
		a.notef("warning: %s is not loopback, and plain HTTP shows the token to the network: put a proxy with TLS in front", d.address)
	}
	return nil
}

func (d *door) close() {
	if d.listener != nil {
		_ = d.listener.Close() // The server may have closed it.
	}
}

// answerDoor reports that all is ready, and answers at the door, if it is open, until ctx ends.
func (a *cli) answerDoor(ctx context.Context, d *door, c client.Client, s store.Store, address, uiURL string) error {
	if d.listener == nil {
		if err := a.reportReady(address, uiURL, ""); err != nil {
			return err
		}
		<-ctx.Done()
		return nil
	}
	handler, err := server.New(server.Config{
		Client: starter.New(c, s, starter.Options{TaskQueue: a.settings.TaskQueue}),
		Token:  d.token, Admit: a.quiet().admit, Logger: a.logger(),
	})
	if err != nil {
		return err
	}
	if err := a.reportReady(address, uiURL, "http://"+d.listener.Addr().String()); err != nil {
		return err
	}
	return handler.Serve(ctx, d.listener)
}

// admit refuses a turn that would fail on this process's own worker.
func (a *cli) admit(ctx context.Context, row store.Session, in api.TurnInput) error {
	own := new(connection) // With no engine's settings, the checks go by this process's.
	name := cmp.Or(in.Agent, row.Agent)
	p, known, _ := a.findProfile(own, name) // Its error speaks of flags.
	if !known {
		return fmt.Errorf("agent: there is no profile %.80q: name one that is under agents in the server's config file", name)
	}
	settings := p.settings(in, row, a.settings.Model)
	if settings.Model == "" {
		return errors.New("model: none is set: give a model, such as openai/gpt-6.2-sol, or an agent that has one")
	}
	if err := a.checkModel(ctx, own, settings.Model); err != nil {
		return err
	}
	return a.checkPrices(own, p, settings)
}
