package app

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/dormouse/dormouse/internal/engine/loopback"
	"github.com/dormouse/dormouse/internal/server"
	"github.com/dormouse/dormouse/internal/server/link"
	"github.com/dormouse/dormouse/internal/server/scoped"
	"github.com/dormouse/dormouse/internal/text/textfile"
	"github.com/dormouse/dormouse/worker"
)

const (
	// TokenVariable holds the HTTP API's token. It has no flag, since every user can read a command line.
	TokenVariable = "DORMOUSE_LISTEN_TOKEN" //nolint:gosec // It is the variable's name.

	tokenAdvice  = "make one with `export " + TokenVariable + "=$(openssl rand -hex 32)`, or name a file that holds one with --listen-token-file"
	maxTokenFile = 4 << 10
)

// newHandler returns what answers on the HTTP API's port and on the console's.
func (p *process) newHandler() (*server.Handler, error) {
	return server.New(server.Config{
		Client:      p.conn.Starter(),
		Data:        p.httpData(),
		Token:       p.token,
		PublicURL:   p.publicURL(),
		ConsoleOnly: p.listener == nil,
		Admit:       p.admit,
		Agents:      agents{p},
		Logger:      p.Logger,
	})
}

// httpServers returns a function for each open port, which answers on it until its context ends.
func (p *process) httpServers() (servers []func(context.Context) error, _ error) {
	if p.listener == nil && p.console == nil {
		return nil, nil
	}
	handler, err := p.newHandler()
	if err != nil {
		return nil, err
	}
	if p.listener != nil {
		servers = append(servers, func(ctx context.Context) error { return handler.Serve(ctx, p.listener) })
	}
	if p.console != nil {
		servers = append(servers, func(ctx context.Context) error { return handler.ServeConsole(ctx, p.console) })
	}
	return servers, nil
}

// listenURL is the HTTP API's address, or "" if it has no port.
func (p *process) listenURL() string {
	if p.listener == nil {
		return ""
	}
	return "http://" + p.listener.Addr().String()
}

// publicURL is where people reach the HTTP API's port, or "" if there is none.
func (p *process) publicURL() string {
	if p.PublicURL != "" || p.listener == nil {
		return p.PublicURL
	}
	address := p.listener.Addr().(*net.TCPAddr)
	if host, err := os.Hostname(); err == nil && address.IP.IsUnspecified() { // 0.0.0.0 leads nowhere.
		return "http://" + net.JoinHostPort(host, strconv.Itoa(address.Port))
	}
	return p.listenURL()
}

// linkOptions have a held webhook link to the API's port, with a token, or else to the console's.
func (p *process) linkOptions() []worker.Option {
	public := p.publicURL()
	if public == "" && p.console == nil {
		return nil
	}
	key := scoped.NewKey(p.token)
	return []worker.Option{worker.WithHoldLink(func(_ context.Context, id string) (string, error) {
		if public == "" {
			return link.Hold(p.console.url(), id, ""), nil
		}
		token, err := key.Seal(scoped.Scope{Hold: id, ExpiresAt: time.Now().Add(scoped.LinkLife)})
		return link.Hold(public, id, token), err
	})}
}

// checkListen completes the HTTP API's address and reads its token, before anything has started.
func (p *process) checkListen() error {
	p.token = strings.TrimSpace(os.Getenv(TokenVariable))
	_ = os.Unsetenv(TokenVariable) // No child process is to inherit it. This fails only for a bad name.
	needs := "--listen"
	switch {
	case p.Listen != "":
		address, err := p.listenAddress("listen", p.Listen, 8080)
		if err != nil {
			return err
		}
		p.Listen = address
	case p.Settings.GivenAsFlag("listen"), p.Settings.GivenAsFlag("listen-token-file") && p.PublicURL == "":
		return Invalidf("there is no address to listen on: give one, such as --listen 8080")
	case p.PublicURL != "": // This worker makes links, and another answers them.
		needs = "--public-url"
	default:
		p.token = ""
		return nil
	}

	if p.TokenFile != "" {
		data, err := textfile.Read(p.TokenFile, maxTokenFile)
		if err != nil {
			return Invalidf("%s: %w: %s", p.Settings.Source("listen-token-file"), err, tokenAdvice)
		}
		p.token = strings.TrimSpace(string(data))
		p.Settings.Secrets = append(p.Settings.Secrets, p.TokenFile)
	}
	if p.token == "" {
		return Invalidf("%s needs a token: %s", needs, tokenAdvice)
	}
	if err := server.CheckToken(p.token); err != nil {
		return Invalidf("%w: %s", err, tokenAdvice)
	}
	return nil
}

// listen takes the HTTP API's port, if it has one. Requests wait there until [process.runUntil].
func (p *process) listen(ctx context.Context) error {
	if p.Listen == "" {
		return nil
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", p.Listen)
	if err != nil {
		return fmt.Errorf("%w: give --listen another address", err)
	}
	p.listener = listener
	p.cleanups.addFunc(func() { _ = listener.Close() }) // The server may have closed it.
	if !loopback.IsLoopback(listener) {
		p.Warnf("%s is not loopback, and plain HTTP shows the token to the network: put a proxy with TLS in front", p.Listen)
	}
	return nil
}

// listenAddress reads a flag's PORT or HOST:PORT. A port alone is one of loopback.
func (a *App) listenAddress(flag, given string, example int) (string, error) {
	host, port, err := net.SplitHostPort(given)
	if err != nil {
		port = given
	}
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return "", Invalidf("%s: got %q, want a port or HOST:PORT, such as %d or 0.0.0.0:%[3]d", cmp.Or(a.Settings.Source(flag), "--"+flag), given, example)
	}
	return net.JoinHostPort(cmp.Or(host, "127.0.0.1"), port), nil
}

// allowedUsers may connect to a port that has no login.
func (a *App) allowedUsers() loopback.Users {
	if owner, ok := a.Folder().Owner(); ok {
		return a.Settings.AllowUsers.With(owner)
	}
	return a.Settings.AllowUsers
}
