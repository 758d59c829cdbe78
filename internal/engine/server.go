package engine

import (
	"errors"
	"fmt"
	"net"
	"sync"
	"syscall"
	"time"

	otelresource "go.opentelemetry.io/otel/sdk/resource"
	"go.temporal.io/server/common/authorization"
	"go.temporal.io/server/common/cluster"
	"go.temporal.io/server/common/config"
	"go.temporal.io/server/common/dynamicconfig"
	"go.temporal.io/server/common/log"
	"go.temporal.io/server/common/membership/static"
	"go.temporal.io/server/common/metrics"
	"go.temporal.io/server/common/primitives"
	"go.temporal.io/server/common/resource"
	"go.temporal.io/server/temporal"
	"go.uber.org/fx"
)

// clusterName is written into the database, so it can never change.
const clusterName = "active"

// newServer wires Temporal's four services as a cluster of one, with one shard.
func newServer(ports listeners, db *config.SQL, synced *barrier, dynamic dynamicconfig.Client, logger log.Logger) (temporal.Server, error) {
	frontend := hostPort(ports.port(primitives.FrontendService))
	cfg := &config.Config{
		Global: config.Global{
			Membership: config.Membership{MaxJoinDuration: 30 * time.Second, BroadcastAddress: host},
		},
		Persistence: config.Persistence{
			DefaultStore:     "sqlite",
			VisibilityStore:  "sqlite",
			NumHistoryShards: 1,
			DataStores:       map[string]config.DataStore{"sqlite": {SQL: db}},
		},
		ClusterMetadata: &cluster.Config{
			FailoverVersionIncrement: 10,
			MasterClusterName:        clusterName,
			CurrentClusterName:       clusterName,
			ClusterInformation: map[string]cluster.ClusterInformation{
				clusterName: {Enabled: true, InitialFailoverVersion: 1, RPCAddress: frontend},
			},
		},
		DCRedirectionPolicy: config.DCRedirectionPolicy{Policy: "noop"},
		PublicClient:        config.PublicClient{HostPort: frontend},
		Services:            map[string]config.Service{},
	}
	// Static hosts spare the services a gossip protocol, and the seconds that it takes to agree.
	hosts := map[primitives.ServiceName]static.Hosts{}
	for _, name := range temporal.DefaultServices {
		service := primitives.ServiceName(name)
		port := ports.port(service)
		cfg.Services[name] = config.Service{RPC: config.RPC{BindOnIP: host, GRPCPort: port}}
		hosts[service] = static.SingleLocalHost(hostPort(port))
	}
	return serverOn(ports,
		temporal.WithConfig(cfg),
		temporal.ForServices(temporal.DefaultServices),
		temporal.WithStaticHosts(hosts),
		temporal.WithDynamicConfigClient(dynamic),
		temporal.WithLogger(logger),
		temporal.WithChainedFrontendGrpcInterceptors(synced.intercept),
		temporal.WithCustomMetricsHandler(metrics.NoopMetricsHandler),
		temporal.WithAuthorizer(authorization.NewNoopAuthorizer()),
		temporal.WithClaimMapper(func(*config.Config) authorization.ClaimMapper {
			return authorization.NewNoopClaimMapper()
		}),
	)
}

// webUIService is the Web UI's key among the listeners of Temporal's services.
const webUIService primitives.ServiceName = "ui"

// listeners has every port that an engine opens. Each admits only [Config.Users], since whoever reaches a
// service behind the frontend can do all that the frontend does.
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

// defaultOptionsMu guards [resource.DefaultOptions].
var defaultOptionsMu sync.Mutex

// serverOn returns a Temporal server that serves on these listeners.
//
// Temporal has no option for that, but it builds each service with the fx options in a variable. A release
// that ignored them would find its ports taken and fail to start, so it could not listen unguarded.
func serverOn(l listeners, options ...temporal.ServerOption) (temporal.Server, error) {
	defaultOptionsMu.Lock()
	defer defaultOptionsMu.Unlock()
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
