package chaos

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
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
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/store/sqlite"
)

// setup says what a rig is made of.
type setup struct {
	agents int
	// workers is how many processes share a data folder apart from the engine's. With none, the
	// engine's own worker does the work, on the engine's folder, and the agents have no follow-ups.
	workers int
	// storeDir, or with no workers dataDir, puts that on another disk.
	storeDir, dataDir string
	noLedger          bool
	// varied makes some sessions raw and some hasty.
	varied bool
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

	// freezes holds a token for each freeze under way.
	freezes chan struct{}

	calm  context.CancelFunc
	users sync.WaitGroup

	mu       sync.Mutex
	workers  []*testenv.Process
	sessions []*session
	// ends holds, by session, the turns that were terminated or cancelled.
	ends   map[string]ends
	varied bool
	// diskFilled means that a cell may have failed for want of space.
	diskFilled bool
	// storeRestarts means that a read may fail.
	storeRestarts bool
	// follow is how often a user looks at a session.
	follow time.Duration
}

// emptyRig has only the stand-ins.
func emptyRig(t *testing.T, followUps bool) *rig {
	t.Helper()
	return &rig{T: t, model: newModel(t, followUps), shop: newShop(), receiver: newReceiver(), traps: newTraps(), ends: map[string]ends{}}
}

func newRig(t *testing.T, s setup) *rig {
	t.Helper()
	r := emptyRig(t, s.workers > 0)
	r.freezes, r.varied = make(chan struct{}, freezesAtOnce), s.varied
	env := []string{"DORMOUSE_MODEL=" + modelName, "OPENAI_BASE_URL=" + r.model.URL}
	if s.dataDir != "" {
		env = append(env, "DORMOUSE_DATA_DIR="+s.dataDir)
	}
	// The hint makes a turn continue as new every few steps.
	config := fmt.Sprintf("engine: {limit.historyCount.suggestContinueAsNew: 60}\nproviders: {responses: %s, anthropic: %s}",
		r.model.Config(modeltest.Responses), r.model.Config(modeltest.Messages))
	r.engine = testenv.Serve(t, testenv.Options{Env: env, Config: config})

	r.config = workerConfig{
		Temporal: r.engine.Address, TaskQueue: api.DefaultTaskQueue, DataDir: r.engine.DataDir,
		Traps: r.serve(r.traps), Tools: r.serve(r.shop), Webhook: r.serve(r.receiver), NoLedger: s.noLedger,
	}
	if s.workers > 0 {
		r.config.TaskQueue, r.config.DataDir = "chaos", filepath.Join(r.engine.Env.Home(), "work")
		t.Cleanup(func() { r.endKernels(r.config.DataDir) })
	}
	r.config.Store = filepath.Join(cmp.Or(s.storeDir, r.config.DataDir), "store.db")
	r.kernels = &kernels{dir: filepath.Join(r.config.DataDir, "kernels", "live")}

	records, err := sqlite.Open(t.Context(), r.config.Store)
	require.NoError(t, err)
	r.connect(records)
	for range s.workers {
		r.startWorker()
	}
	r.startUsers(s.agents)
	return r
}

// connect takes the store over, and dials Temporal.
func (r *rig) connect(records store.Store) {
	r.store = records
	r.Cleanup(func() { assert.NoError(r, r.store.Close()) })
	var err error
	r.temporal, err = client.Dial(client.Options{HostPort: r.config.Temporal, Logger: testenv.Silent})
	require.NoError(r, err)
	r.Cleanup(r.temporal.Close)
	r.client = starter.New(r.temporal, r.store, starter.Options{TaskQueue: r.config.TaskQueue})
	require.NoError(r, r.store.PutChain(r.Context(), childChain))
	r.approvers = startApprovers(r.T, r.client)
}

func (r *rig) startUsers(agents int) {
	// Or a crowd of users would leave the workers no processor.
	r.follow = followInterval * time.Duration(1+agents*agents/2000)
	var busy context.Context
	busy, r.calm = context.WithCancel(r.Context())
	for n := range agents {
		r.users.Go(func() { r.use(busy, n) })
	}
	r.Cleanup(r.users.Wait)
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

func (r *rig) endKernels(dataDir string) {
	bench, err := kernel.New(kernel.Config{Dir: dataDir})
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
	ctx, cancel := context.WithTimeout(ctx, *patience)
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
