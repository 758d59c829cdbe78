package app

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/engine/daemon"
	"github.com/dormouse/dormouse/internal/engine/loopback"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/server/monitor"
	"github.com/dormouse/dormouse/internal/text/textfile"
	"github.com/dormouse/dormouse/internal/toolbox/program"
	"github.com/dormouse/dormouse/worker"
)

// ServeOptions are what [App.Serve] and [App.Work] take beside the settings.
type ServeOptions struct {
	// Background is for an engine that a command has started. It opens no port for HTTP but the
	// console's, and exits when idle.
	Background bool
	// Listen is the HTTP API's PORT or HOST:PORT. With none there is no API.
	Listen string
	// TokenFile holds the API's token, in place of [TokenVariable].
	TokenFile string
	// PublicURL is where people reach the HTTP API's port, for the links to holds.
	PublicURL string
	// TemporalUIURL is the Web UI of an outside Temporal, for the console to link to.
	TemporalUIURL string
	// MetricsListen is the PORT or HOST:PORT for metrics and health, if any.
	MetricsListen string
	// TraceContent puts prompts, code and outputs in traces.
	TraceContent bool
	// Reread, which may be nil, has the config file read again at once, and taken even if it is empty or open for writing.
	Reread <-chan struct{}
	// OnReady is called once, when the worker polls and all ports listen.
	OnReady func(Ready) error
}

// Ready says where a process that has a worker can be reached.
type Ready struct {
	Address    string `json:"address"`
	Namespace  string `json:"namespace"`
	TaskQueue  string `json:"task_queue"`
	UIURL      string `json:"ui_url,omitempty"`
	ConsoleURL string `json:"console_url,omitempty"`
	ListenURL  string `json:"listen_url,omitempty"`
}

// Embedded is a Temporal server that can be started in this process.
type Embedded struct {
	Address, UIURL string
	// Start returns once the server listens. The users may connect to it, and its Web UI links to the console.
	Start func(ctx context.Context, users loopback.Users, consoleURL string) (Engine, error)
}

// Engine is a Temporal server that runs in this process.
type Engine interface {
	// Wait returns nil when ctx ends, or an error if the server breaks before that.
	Wait(ctx context.Context) error
	// LastVisit is when the Web UI last got a request.
	LastVisit() time.Time
	Stop() error
}

// Serve runs the embedded engine and a worker until ctx ends. With an outside Temporal it is [App.Work].
func (a *App) Serve(ctx context.Context, embedded Embedded, options ServeOptions) error {
	if options.Background { // Variables that were meant for serve must not have `run` open a port.
		options.Listen, options.TokenFile, options.PublicURL, options.MetricsListen = "", "", "", ""
		a.Settings.Encoding = textfile.UTF8 // It was one command's, and is not that of later ones' prompts.
	}
	if !a.embedded() {
		return a.Work(ctx, options)
	}
	if err := a.checkTemporalUI(); err != nil {
		return err
	}
	return a.runProcess(ctx, options, func(p *process) error { return p.serve(ctx, embedded) })
}

// Work runs a worker for an outside Temporal until ctx ends. Its kernels outlive it, for the next worker.
func (a *App) Work(ctx context.Context, options ServeOptions) error {
	if err := a.Settings.FollowTemporalCLI(); err != nil {
		return Invalid(err)
	}
	return a.runProcess(ctx, options, func(p *process) error { return p.work(ctx) })
}

// A process is one run of [App.Serve] or [App.Work].
type process struct {
	*App
	ServeOptions

	conn     *Conn
	identity string // what the worker polls Temporal as
	worker   *worker.Worker
	programs program.Connections

	claim   *daemon.Claim           // nil unless the process has the embedded engine
	reading atomic.Pointer[reading] // of the config file; nil until there is a worker

	token    string
	listener net.Listener // the HTTP API's, or nil
	console  *consolePort // nil in a worker that was given no port for it

	monitor   *monitor.Monitor // nil without MetricsListen
	telemetry []worker.Option

	cleanups cleanups
}

// runProcess calls run, and then ends all that was started, in the reverse order. Telemetry starts first
// and so ends last, to cover a slow start and the drain.
func (a *App) runProcess(ctx context.Context, options ServeOptions, run func(*process) error) (err error) {
	p := &process{App: a, ServeOptions: options, conn: a.newConn()}
	defer func() { err = errors.Join(err, p.cleanups.run()) }()
	if err := p.startTraces(ctx); err != nil {
		return err
	}
	if err := p.startMonitor(ctx); err != nil {
		return err
	}
	if err := p.checkListen(); err != nil {
		return err
	}
	return run(p)
}

func (p *process) serve(ctx context.Context, embedded Embedded) error {
	claim, err := p.Folder().Claim(p.engineState(embedded, p.Background))
	if err != nil {
		return err
	}
	p.claim = claim
	p.cleanups.add(claim.Release)
	if err := p.listen(ctx); err != nil {
		return err
	}
	if err := p.openConsole(ctx); err != nil {
		return err
	}
	claim.SetConsoleURL(p.console.url())
	p.TemporalUIURL = embedded.UIURL
	if p.Settings.Store.Remote() { // The state file has the store's URL without its password.
		if err := claim.ShareSecret(string(p.Settings.Store)); err != nil {
			p.Warnf("each command will need --store: %v: choose a --data-dir with a shorter path", err)
		}
	}
	if !p.Folder().Private() {
		p.Warnf("other users can enter the data folder: run chmod 700 %s", p.Folder())
	}
	if err := p.openStore(ctx); err != nil {
		return err
	}

	engine, err := embedded.Start(ctx, p.allowedUsers(), p.console.url())
	if err != nil {
		return err
	}
	p.cleanups.add(engine.Stop)
	if err := p.dialTemporal(ctx, embedded.Address); err != nil {
		return err
	}
	if err := p.startWorker(ctx); err != nil {
		return err
	}
	p.cleanups.add(func() error {
		p.worker.Stop()
		return p.EndKernels(ctx, (*kernel.Workbench).Hibernate)
	})

	if err := claim.Publish(daemon.Ready); err != nil {
		return err
	}
	p.cleanups.add(func() error { return claim.Publish(daemon.Stopping) })
	if !p.Background {
		return p.runUntil(ctx, engine.Wait)
	}
	return p.runUntil(ctx, engine.Wait, func(ctx context.Context) error {
		return claim.WaitIdle(ctx, p.Settings.IdleExit, func(ctx context.Context) bool {
			return time.Since(engine.LastVisit()) < p.Settings.IdleExit || p.console.visited() || p.conn.hasOpenWork(ctx)
		})
	})
}

func (p *process) work(ctx context.Context) error {
	if p.embedded() {
		return Invalidf("a worker joins an outside Temporal: name it with --address or --profile, or run `dormouse serve` to embed one")
	}
	if err := p.listen(ctx); err != nil {
		return err
	}
	if p.Settings.ConsolePort != 0 {
		if err := p.openConsole(ctx); err != nil {
			return err
		}
	}
	if err := p.openStore(ctx); err != nil {
		return err
	}
	if err := p.dialTemporal(ctx, p.Settings.Address); err != nil {
		return err
	}
	p.warnOfPeers(ctx, p.conn.Temporal, p.conn.Store)
	if err := p.startWorker(ctx); err != nil {
		return err
	}
	p.cleanups.addFunc(p.worker.Stop)
	return p.runUntil(ctx, p.waitForRefusal)
}

func (p *process) openStore(ctx context.Context) error {
	p.cleanups.add(p.conn.cleanups.run)
	return p.createStore(ctx, p.conn)
}

func (p *process) dialTemporal(ctx context.Context, address string) error {
	self, err := p.self(ctx, p.conn.Store)
	if err != nil {
		return err
	}
	p.identity = self.identity()
	temporal, err := p.dialUntilUp(ctx, address, p.identity)
	if err != nil {
		return err
	}
	p.conn.Temporal = temporal
	p.conn.Address = address
	p.cleanups.addFunc(temporal.Close)
	return nil
}

func (p *process) startWorker(ctx context.Context) error {
	if err := p.startRetention(ctx); err != nil {
		return err
	}
	temporal, err := p.meteredClient(ctx)
	if err != nil {
		return err
	}
	if err := p.newWorker(temporal); err != nil {
		return err
	}
	p.watchReadiness(temporal)
	return p.worker.Start()
}

// runUntil reports that the process is ready, and answers HTTP requests until ctx ends or one of the
// waits returns. A signal is a good end, and so is a wait that returns nil.
func (p *process) runUntil(ctx context.Context, waits ...func(context.Context) error) error {
	servers, err := p.httpServers()
	if err != nil {
		return err
	}
	waits = append(waits, servers...)
	if p.worker != nil {
		waits = append(waits, p.watchConfig)
	}
	ready := Ready{
		Address: p.conn.Address, Namespace: p.conn.Namespace, TaskQueue: p.conn.TaskQueue,
		UIURL: p.TemporalUIURL, ConsoleURL: p.console.url(), ListenURL: p.listenURL(),
	}
	if err := p.OnReady(ready); err != nil {
		return err
	}

	running, cancel := context.WithCancel(context.WithoutCancel(ctx))
	end := sync.OnceFunc(func() {
		if p.claim != nil { // Programs must stop sending to the console's port before it is free for anybody to take.
			_ = p.claim.Publish(daemon.Stopping) // The clean-up tries again, and reports a failure.
		}
		cancel()
	})
	defer end()
	defer context.AfterFunc(ctx, end)()
	ended := make(chan error)
	for _, wait := range waits {
		go func() { ended <- wait(running) }()
	}
	var first error
	for range waits {
		if err := <-ended; !errors.Is(err, context.Canceled) {
			first = cmp.Or(first, err)
		}
		end()
	}
	return first
}

// waitForRefusal returns once Temporal has refused the worker for good, or with nil when ctx ends. The SDK
// then polls no more, and a process that stayed would keep its lease and look well to its supervisor.
func (p *process) waitForRefusal(ctx context.Context) error {
	for {
		if err := p.worker.Polling(); err != nil {
			return fmt.Errorf("the worker has stopped, as Temporal refuses it: %w: check the namespace, and start the worker again", err)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(time.Second):
		}
	}
}

// hasOpenWork reports whether a chain is pending, or any workflow or schedule is open. An idle scheduler
// is not work. In doubt it says yes, since an engine that left too soon would let an agent oversleep.
func (c *Conn) hasOpenWork(ctx context.Context) bool {
	if pending, err := c.Store.Runs(ctx, api.StatusPending, 1); err != nil || len(pending) > 0 {
		return true
	}
	open, err := c.Temporal.ListWorkflow(ctx, &workflowservice.ListWorkflowExecutionsRequest{
		Query: fmt.Sprintf(`ExecutionStatus = "Running" AND WorkflowType != %q`, api.WorkflowScheduler), PageSize: 1,
	})
	if err != nil || len(open.GetExecutions()) > 0 {
		return true
	}
	schedules, err := c.Temporal.ScheduleClient().List(ctx, client.ScheduleListOptions{PageSize: 1})
	return err != nil || schedules.HasNext()
}

// Stop ends the data folder's engine, and returns its process id, or 0 if none ran. It also ends the
// kernels that a killed engine left for its successor.
func (a *App) Stop(ctx context.Context) (pid int, _ error) {
	if a.Settings.GivenAsFlag("address") {
		return 0, Invalidf("stop ends only the embedded engine, never an outside Temporal: drop --address")
	}
	state, err := a.Folder().Stop(ctx)
	if err != nil && !errors.Is(err, daemon.ErrNoEngine) {
		return 0, err
	}
	if !a.Folder().Abandoned() {
		return state.PID, nil
	}
	claim, err := a.Folder().Claim(daemon.State{})
	if err != nil {
		return 0, err
	}
	return state.PID, errors.Join(a.EndKernels(ctx, (*kernel.Workbench).Hibernate), claim.Release())
}

// EndKernels ends the data folder's kernels in the given way, even after Ctrl-C.
func (a *App) EndKernels(ctx context.Context, end func(*kernel.Workbench, context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second)
	defer cancel()
	bench, err := kernel.New(kernel.Config{Dir: a.Settings.DataDir})
	if err == nil {
		err = errors.Join(end(bench, ctx), bench.Close())
	}
	if err != nil {
		return fmt.Errorf("end the kernels: %w", err)
	}
	return nil
}
