package app

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/dormouse/dormouse/internal/app/config"
	"github.com/dormouse/dormouse/internal/data/sessions"
	"github.com/dormouse/dormouse/internal/engine/daemon"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/internal/server/link"
)

// ConsoleInfo is what a person or a program needs to use the console.
type ConsoleInfo struct {
	URL        string `json:"url"`
	OwnerToken string `json:"owner_token"`
	// PID is the process that has the port. Once that is gone, any user's program may take the port.
	PID int `json:"pid"`
	// StateFile has that PID and the phase "ready" until the engine is about to free the port, which it does
	// before it exits. With an outside Temporal there is none.
	StateFile string `json:"state_file,omitempty"`
	// Python is the engine's interpreter for cells, if a setting has named one.
	Python string `json:"python,omitempty"`
}

func (a *App) consoleInfo(engine daemon.State, session string) ConsoleInfo {
	info := ConsoleInfo{URL: link.Session(engine.ConsoleURL, session), PID: engine.PID}
	info.OwnerToken, _ = a.Folder().OwnerToken() // With an outside Temporal there may be no folder.
	if a.embedded() {
		info.StateFile = a.Folder().StateFile()
	}
	if engine.Settings[pythonGivenKey] != "" {
		info.Python = engine.Settings["python"]
	}
	return info
}

// Console calls show with the address of the console, or of a session's page in it. It starts an engine if
// none runs. An outside Temporal has no engine, so this process then serves the console until ctx ends.
func (a *App) Console(ctx context.Context, session string, options ServeOptions, show func(ConsoleInfo) error) error {
	if err := a.checkTemporalUI(); err != nil {
		return err
	}
	if session != "" {
		if err := limits.CheckName(session); err != nil {
			return err
		}
		if err := a.CheckSession(ctx, session); err != nil {
			return sessions.Explain(session, err)
		}
	}
	c, err := a.Connect(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	if a.embedded() {
		if c.Engine.ConsoleURL == "" {
			return fmt.Errorf("the running engine is dormouse %s, which has no console: end it with `dormouse stop`, and try again", c.Engine.Version)
		}
		return show(a.consoleInfo(c.Engine, session))
	}

	p := &process{App: a, ServeOptions: options, conn: c}
	defer func() { _ = p.cleanups.run() }() // It only closes the port.
	if err := p.openConsole(ctx); err != nil {
		return err
	}
	p.OnReady = func(ready Ready) error {
		a.Notef("serving the console of %s until Ctrl-C", c.Address)
		return show(a.consoleInfo(daemon.State{ConsoleURL: ready.ConsoleURL, PID: os.Getpid()}, session))
	}
	return p.runUntil(ctx)
}

// checkTemporalUI refuses a flag that the embedded engine could only ignore. A variable may be meant for workers.
func (a *App) checkTemporalUI() error {
	if a.embedded() && a.Settings.GivenAsFlag("temporal-ui-url") {
		return Invalidf("--temporal-ui-url is for an outside Temporal, and the embedded one has its own Web UI: drop it, or give --address")
	}
	return nil
}

// openConsole takes the console's port. Requests wait there until [process.runUntil].
func (p *process) openConsole(ctx context.Context) error {
	take := p.pickConsolePort
	if p.Settings.ConsolePort != 0 {
		take = p.takeConsolePort
	}
	listener, err := take(ctx)
	if err != nil {
		return err
	}
	listener, err = p.allowedUsers().Guard(listener)
	if err != nil {
		return err
	}
	p.console = &consolePort{Listener: listener}
	p.cleanups.addFunc(func() { _ = p.console.Close() }) // The server may have closed it.
	return nil
}

// takeConsolePort listens on the port that was asked for.
func (p *process) takeConsolePort(ctx context.Context) (net.Listener, error) {
	port := p.Settings.ConsolePort
	if p.engineNeeds(port) {
		return nil, Invalidf("--console-port is %d, and so is --port or --ui-port: give each its own", port)
	}
	listener, err := listenOnLoopback(ctx, port)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("port %d is taken by another program: choose another with --console-port", port)
	} else if err != nil {
		return nil, fmt.Errorf("%w: choose another port with --console-port", err)
	}
	return listener, nil
}

// pickConsolePort listens on the first that is free of: the default port, the folder's last one, and any.
// The default goes only with Temporal's default, so that a second engine leaves it to the first.
func (p *process) pickConsolePort(ctx context.Context) (net.Listener, error) {
	var preferred []int
	if p.embedded() && p.Settings.Port == config.DefaultPort {
		preferred = append(preferred, config.DefaultConsolePort)
	}
	for _, port := range append(preferred, p.Folder().ConsolePort()) {
		if port == 0 || p.engineNeeds(port) {
			continue
		}
		if listener, err := listenOnLoopback(ctx, port); err == nil {
			return listener, nil
		}
	}
	for {
		listener, err := listenOnLoopback(ctx, 0)
		if err != nil {
			return nil, fmt.Errorf("open the console's port: %w", err)
		}
		if port := listener.Addr().(*net.TCPAddr).Port; !p.engineNeeds(port) {
			_ = p.Folder().KeepConsolePort(port) // At worst, the next console has another.
			return listener, nil
		}
		defer listener.Close() // While it is open, the system offers other ports.
	}
}

// engineNeeds reports whether the embedded Temporal, which starts after the console, is to have a port.
func (a *App) engineNeeds(port int) bool {
	return a.embedded() && slices.Contains([]int{a.Settings.Port, a.Settings.UIPort}, port)
}

func listenOnLoopback(ctx context.Context, port int) (net.Listener, error) {
	return new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(port)))
}

// A consolePort is the console's listener. It counts connections and not requests, since a WebSocket
// leaves the HTTP server's care.
type consolePort struct {
	net.Listener
	open   atomic.Int64
	closed atomic.Bool // whether a connection has closed since visited last looked
}

// url is the console's address with no last slash, or "" if there is no console.
func (c *consolePort) url() string {
	if c == nil {
		return ""
	}
	return "http://" + c.Addr().String()
}

// visited reports whether a connection is open, or has been since the last call.
func (c *consolePort) visited() bool { return c.open.Load() > 0 || c.closed.Swap(false) }

func (c *consolePort) Accept() (net.Conn, error) {
	conn, err := c.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c.open.Add(1)
	return &countedConn{conn, sync.OnceFunc(func() {
		c.closed.Store(true)
		c.open.Add(-1)
	})}, nil
}

type countedConn struct {
	net.Conn
	release func()
}

func (c *countedConn) Close() error {
	c.release()
	return c.Conn.Close()
}
