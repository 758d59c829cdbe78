package engine

import (
	"errors"
	"fmt"
	"net"
	"sync"
	"syscall"

	otelresource "go.opentelemetry.io/otel/sdk/resource"
	"go.temporal.io/server/common/primitives"
	"go.temporal.io/server/common/resource"
	"go.temporal.io/server/temporal"
	"go.uber.org/fx"
)

// webUIService stands among Temporal's services for the Web UI.
const webUIService primitives.ServiceName = "ui"

// listeners has every port that an engine opens. Each admits only [Config.Users]: the services behind the
// frontend would do for anybody all that the frontend does.
type listeners map[primitives.ServiceName]net.Listener

func listen(cfg Config) (listeners, error) {
	if cfg.Port == cfg.UIPort {
		return nil, fmt.Errorf("--port and --ui-port are both %d: give each its own", cfg.Port)
	}
	all := listeners{}
	for _, want := range []struct {
		service primitives.ServiceName
		port    int // 0 for any that is free
		flag    string
	}{
		{primitives.FrontendService, cfg.Port, "--port"},
		{webUIService, cfg.UIPort, "--ui-port"},
		{service: primitives.HistoryService},
		{service: primitives.MatchingService},
		{service: primitives.WorkerService},
	} {
		listener, err := listenOn(want.port, want.flag)
		if err == nil {
			listener, err = cfg.Users.Guard(listener)
		}
		if err != nil {
			all.close()
			return nil, err
		}
		all[want.service] = listener
	}
	return all, nil
}

func listenOn(port int, flag string) (net.Listener, error) {
	listener, err := net.Listen("tcp", hostPort(port))
	switch {
	case err == nil || port == 0:
		return listener, err
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, fmt.Errorf("port %d is taken by another program: choose another with %s", port, flag)
	}
	return nil, fmt.Errorf("%w: choose another port with %s", err, flag)
}

func (l listeners) port(service primitives.ServiceName) int {
	return l[service].Addr().(*net.TCPAddr).Port
}

func (l listeners) close() {
	for _, listener := range l {
		listener.Close() // Its server may have closed it.
	}
}

// wiring guards [resource.DefaultOptions].
var wiring sync.Mutex

// newServer returns a Temporal server that serves on these listeners.
//
// Temporal has no option for that, but it builds each service with the fx options in a variable. A release
// that ignored them would find its ports taken and fail to start, so it could not listen unguarded.
func (l listeners) newServer(options ...temporal.ServerOption) (temporal.Server, error) {
	wiring.Lock()
	defer wiring.Unlock()
	stock := resource.DefaultOptions
	defer func() { resource.DefaultOptions = stock }()
	resource.DefaultOptions = fx.Options(stock,
		fx.Decorate(func(service primitives.ServiceName) net.Listener { return l[service] }),
		// To describe itself in traces, of which it sends none, Temporal would look up its user's name.
		// That fails for an id that has no name, as in many containers.
		fx.Decorate(otelresource.Empty),
	)
	return temporal.NewServer(options...)
}
