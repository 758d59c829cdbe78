package chaos

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/agent/lease"
	"github.com/dormouse/dormouse/internal/job/crashpoint"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
	"github.com/dormouse/dormouse/store/mongo"
)

// fleet is a rig on what deploy/cluster starts, with a data folder for each worker.
type fleet struct {
	*rig
	cluster *testenv.Cluster
	began   time.Time

	hostsMu sync.Mutex
	// hosts has every worker that there has been, and spared those that are up and not being struck.
	hosts, spared []string
}

func newFleet(t *testing.T, agents int) *fleet {
	t.Helper()
	c := testenv.NewCluster(t)
	f := &fleet{rig: emptyRig(t, true), cluster: c, began: time.Now()}
	f.storeRestarts, f.kernels = true, &kernels{}
	f.config = workerConfig{
		Temporal: c.Address, TaskQueue: "chaos", Store: c.Store, Witness: t.TempDir(),
		Traps: f.serve(f.traps), Tools: f.serve(f.shop), Webhook: f.serve(f.receiver),
	}
	f.model.witness = f.config.Witness
	binary, err := os.Executable()
	require.NoError(t, err)
	config, err := json.Marshal(f.config)
	require.NoError(t, err)
	c.Env = c.Env.With("CLUSTER_BINARY="+binary, workerVariable+"="+string(config), "OPENAI_BASE_URL="+f.model.URL)

	t.Cleanup(f.clear)
	require.NoError(t, c.Do("start", "postgres", "temporal", "mongo"))
	records, err := mongo.Open(t.Context(), c.Store)
	require.NoError(t, err)
	f.connect(records)
	for range 3 {
		f.addHost()
	}
	f.startUsers(agents)
	return f
}

func (f *fleet) do(command, part string) { assert.NoError(f, f.cluster.Do(command, part)) }

func (f *fleet) addHost() {
	f.hostsMu.Lock()
	host := fmt.Sprint("worker", len(f.hosts)+1)
	f.hosts = append(f.hosts, host)
	f.hostsMu.Unlock()
	f.do("start", host)
	f.spare(host)
}

func (f *fleet) spare(host string) {
	f.hostsMu.Lock()
	defer f.hostsMu.Unlock()
	f.spared = append(f.spared, host)
}

// take hands over the host of a worker to be struck, unless another strike has it.
func (f *fleet) take(worker int) (host string, ok bool) {
	f.hostsMu.Lock()
	defer f.hostsMu.Unlock()
	for i, host := range f.spared {
		if pid, err := f.cluster.PID(host); err == nil && pid == worker {
			f.spared = slices.Delete(f.spared, i, i+1)
			return host, true
		}
	}
	return "", false
}

// ambush strikes the host of the next session to pass a point, while it is held there.
func (f *fleet) ambush(point crashpoint.Point, blow func(host string, caught catch)) {
	ctx, cancel := context.WithTimeout(f.Context(), *patience)
	defer cancel()
	for {
		caught, ok := f.traps.await(ctx, point)
		if !assert.True(f, ok, "no session reached the point %q", point) {
			return
		}
		host, ok := f.take(caught.worker)
		if ok {
			blow(host, caught)
		}
		if caught.release(); ok {
			return
		}
	}
}

// pauseWorker suspends one for longer than its lease, and until another host has moved its session on.
// It then goes on from where it was.
func (f *fleet) pauseWorker(point crashpoint.Point) {
	f.ambush(point, func(host string, caught catch) {
		defer f.spare(host)
		assert.NoError(f, syscall.Kill(caught.worker, syscall.SIGSTOP))
		defer f.mourn(f.kernelsOf(host).live())
		lapse := time.After(lease.Term)
		f.awaitProgress(caught.session)
		<-lapse
		assert.NoError(f, syscall.Kill(caught.worker, syscall.SIGCONT))
	})
}

// loseHost kills a worker and its kernels, deletes its folder, and starts a worker on a new one.
func (f *fleet) loseHost(point crashpoint.Point) {
	f.ambush(point, func(host string, caught catch) {
		f.do("kill", host)
		doomed := f.kernelsOf(host)
		live := doomed.live()
		defer f.mourn(live)
		for workspace := range live {
			doomed.kill(f.Context(), workspace, false)
		}
		f.endKernels(f.cluster.Folder(host))
		assert.NoError(f, os.RemoveAll(f.cluster.Folder(host)))
		f.addHost()
		f.awaitProgress(caught.session)
	})
}

// killWorker leaves the kernels to the next worker on the folder, which may come too late for the lease.
func (f *fleet) killWorker(point crashpoint.Point) {
	f.ambush(point, func(host string, _ catch) {
		defer f.spare(host)
		f.do("kill", host)
		defer f.mourn(f.kernelsOf(host).live())
		f.do("start", host)
	})
}

// rollWorker is a deploy, which excuses no UNKNOWN.
func (f *fleet) rollWorker() {
	f.ambush(crashpoint.Begun, func(host string, caught catch) {
		defer f.spare(host)
		caught.release()
		f.do("restart", host)
	})
}

// crash kills a server and starts it again, which excuses no UNKNOWN either.
func (f *fleet) crash(server string) {
	f.do("kill", server)
	f.do("start", server)
}

func (f *fleet) awaitProgress(session string) {
	before, err := f.store.Session(f.Context(), session)
	moved := err == nil && until(f.Context(), followInterval, func() bool {
		now, err := f.store.Session(f.Context(), session)
		return err == nil && now.Head > before.Head
	})
	assert.True(f, moved, "no other host moved %s on: %v", session, err)
}

func (f *fleet) kernelsOf(host string) *kernels {
	return &kernels{dir: filepath.Join(f.cluster.Folder(host), "kernels", "live")}
}

// mourn notes that until now, the other hosts had reason to give these kernels up.
func (f *fleet) mourn(live map[string][]string) {
	f.kernels.mu.Lock()
	defer f.kernels.mu.Unlock()
	for workspace, folders := range live {
		for _, folder := range folders {
			f.kernels.deaths = append(f.kernels.deaths, death{kernel: filepath.Base(folder), workspace: workspace, seen: time.Now()})
		}
	}
}

// clear ends the workers and their kernels.
func (f *fleet) clear() {
	for _, host := range f.hosts {
		f.do("kill", host)
		f.endKernels(f.cluster.Folder(host))
		if log := f.cluster.Log(host); f.Failed() {
			f.Logf("the end of %s's log:\n%s", host, log[max(0, len(log)-4000):])
		}
	}
}
