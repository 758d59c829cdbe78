package chaos

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/client"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/testenv"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/store/sqlite"
	"github.com/dormouse/dormouse/tools/workbench"
)

// patience turns a hang into a failure. Temporal alone may back off for a minute between attempts.
const patience = 2 * testenv.Patience

// setup says what a rig is made of.
type setup struct {
	agents int
	// workers is how many processes share a data folder apart from the engine's. With none, the
	// engine's own worker does the work, on the engine's folder, and the agents have no errands.
	workers int
	// storeDir, or with no workers dataDir, puts that on another disk.
	storeDir, dataDir string
	noLedger          bool
}

// rig is a whole dormouse, with agents at work in it and a user for each.
type rig struct {
	*testing.T
	config    workerConfig
	model     *model
	shop      *shop
	receiver  *receiver
	approvers *approvers
	traps     traps
	kernels   *kernels
	store     store.Store
	temporal  client.Client
	client    *starter.Client

	engine *testenv.Engine
	// engineUp is held to write while the engine is down, as a worker cannot start then.
	engineUp sync.RWMutex

	calm  context.CancelFunc
	users sync.WaitGroup

	mu       sync.Mutex
	workers  []*testenv.Process
	sessions []*session
	// diskFilled means that a cell may have failed for want of space.
	diskFilled bool
}

func newRig(t *testing.T, s setup) *rig {
	t.Helper()
	r := &rig{T: t, model: newModel(t, s.workers > 0), shop: newShop(), receiver: newReceiver(), traps: newTraps()}
	env := []string{"DORMOUSE_MODEL=" + modelName, "OPENAI_BASE_URL=" + r.model.URL}
	if s.dataDir != "" {
		env = append(env, "DORMOUSE_DATA_DIR="+s.dataDir)
	}
	// The hint makes a turn continue as new every few steps.
	r.engine = testenv.Serve(t, testenv.Options{Env: env, Config: "engine: {limit.historyCount.suggestContinueAsNew: 60}"})

	r.config = workerConfig{
		Temporal: r.engine.Address, TaskQueue: api.DefaultTaskQueue, DataDir: r.engine.DataDir,
		Traps: r.serve(r.traps), Tools: r.serve(r.shop), Webhook: r.serve(r.receiver), NoLedger: s.noLedger,
	}
	if s.workers > 0 {
		r.config.TaskQueue, r.config.DataDir = "chaos", filepath.Join(r.engine.Env.Home(), "work")
		t.Cleanup(r.endKernels)
	}
	r.config.Store = filepath.Join(cmp.Or(s.storeDir, r.config.DataDir), "store.db")
	r.kernels = &kernels{dir: filepath.Join(r.config.DataDir, "kernels", "live")}

	var err error
	r.store, err = sqlite.Open(t.Context(), r.config.Store)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, r.store.Close()) })
	r.temporal, err = client.Dial(client.Options{HostPort: r.engine.Address, Logger: testenv.Silent})
	require.NoError(t, err)
	t.Cleanup(r.temporal.Close)
	r.client = starter.New(r.temporal, r.store, starter.Options{TaskQueue: r.config.TaskQueue})
	require.NoError(t, r.store.PutChain(t.Context(), childChain))
	r.approvers = startApprovers(t, r.client)

	for range s.workers {
		r.startWorker()
	}
	var busy context.Context
	busy, r.calm = context.WithCancel(t.Context())
	for n := range s.agents {
		r.users.Go(func() { r.use(busy, n) })
	}
	t.Cleanup(r.users.Wait)
	return r
}

func (r *rig) serve(handler http.Handler) (url string) {
	server := httptest.NewServer(handler)
	r.Cleanup(server.Close)
	return server.URL
}

func (r *rig) startWorker() {
	r.engineUp.RLock()
	defer r.engineUp.RUnlock()
	binary, err := os.Executable()
	require.NoError(r, err)
	config, err := json.Marshal(r.config)
	require.NoError(r, err)
	w := testenv.StartProgram(r, r.engine.Env.With(workerVariable+"="+string(config)), binary)
	w.WaitReady(r)

	r.mu.Lock()
	defer r.mu.Unlock()
	r.workers = append(r.workers, w)
}

// takeWorker hands a worker over to be struck. It returns nil if another strike has it.
func (r *rig) takeWorker(pid int) *testenv.Process {
	r.mu.Lock()
	defer r.mu.Unlock()
	i := slices.IndexFunc(r.workers, func(w *testenv.Process) bool { return w.PID() == pid })
	if i < 0 {
		return nil
	}
	w := r.workers[i]
	r.workers = slices.Delete(r.workers, i, i+1)
	return w
}

// returnWorker undoes [rig.takeWorker].
func (r *rig) returnWorker(w *testenv.Process) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.workers = append(r.workers, w)
}

// drain asks a worker to stop, which it must do in good order.
func (r *rig) drain(w *testenv.Process) {
	w.Signal(r, syscall.SIGTERM)
	result := w.Wait(r)
	assert.Zero(r, result.Code, "a worker after SIGTERM: %v", result)
}

func (r *rig) restartEngine(kill bool) {
	r.engineUp.Lock()
	defer r.engineUp.Unlock()
	if kill {
		r.engine.Kill()
	}
	require.NoError(r, r.engine.Restart())
}

func (r *rig) endKernels() {
	bench, err := workbench.New(workbench.Config{Dir: r.config.DataDir})
	require.NoError(r, err)
	assert.NoError(r, bench.Shutdown(context.Background()))
	assert.NoError(r, bench.Close())
}

// finish lets every agent come to its end, and returns what they all left.
func (r *rig) finish() evidence {
	r.model.calm.Store(true)
	r.calm()
	r.users.Wait()
	r.approvers.stop()
	for _, w := range r.workers {
		r.drain(w)
	}
	return r.gather()
}

// until reports whether the condition came true before ctx ended, or patience did.
func until(ctx context.Context, every time.Duration, condition func() bool) bool {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for !condition() {
		if !pause(ctx, every) {
			return false
		}
	}
	return true
}

// pause reports whether ctx outlasted it.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
