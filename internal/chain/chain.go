// Package chain says what each part of a chain's run means: taking its snapshots, running a task,
// handing out a batch's rows, and picking what is pending. Every method may be called again after a
// crash, or twice at once, and still takes effect once. The package knows nothing of Temporal.
package chain

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/job/budget"
	"github.com/dormouse/dormouse/internal/schema/pydantic"
	"github.com/dormouse/dormouse/internal/toolbox"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/prompt"
	"github.com/dormouse/dormouse/store"
)

// ErrSuperseded means that the run has ended, has been removed, or has gone on without the caller.
var ErrSuperseded error = job.SupersededError("the run has ended, or gone on under another workflow: `dormouse chain show` says which")

// partTimeout bounds one call of a finalizer, a repository or a prompt provider.
const partTimeout = time.Minute

// errUnchanged ends an update that has nothing to write.
var errUnchanged = errors.New("unchanged")

// Repository is where names are looked up. Package worker documents this and the next two.
type Repository interface {
	Template(ctx context.Context, name string) (api.Template, error)
	Chain(ctx context.Context, name string) (api.Chain, error)
}

// Finalizer hears of each task that completes, and of each run's end.
type Finalizer interface {
	FinalizeTask(ctx context.Context, run api.Chain, task api.Task) error
	FinalizeChain(ctx context.Context, run api.Chain) error
}

// ContextBuilder says what a task is told of those before it.
type ContextBuilder interface {
	BuildContext(needs, earlier []api.Task) map[string]string
}

// Sponsor is what a run that an agent has started answers to. It knows which those are.
type Sponsor interface {
	// PermitChain refuses a request that the agent's budget has no room for. Bounded says that it has one.
	PermitChain(ctx context.Context, id, model string) (bounded bool, _ error)
	// PermitTools refuses the MCP tools that the agent could not call itself.
	PermitTools(ctx context.Context, id string, names []string) error
	ChainEnded(ctx context.Context, run api.Chain) error
}

// Config holds a runner's parts. Only Prompts may be nil.
type Config struct {
	Store      store.Store
	Repository Repository
	Prompts    prompt.Provider
	Contexts   ContextBuilder
	Finalizers []Finalizer
	Toolbox    *toolbox.Box
	Meter      *budget.Meter
	Sponsor    Sponsor
	Providers  map[string]llm.Provider
	// Model serves the templates that name none. It may be empty.
	Model string
	// Python imports the ResultModules, from ResultPath first.
	Python        string
	ResultModules []string
	ResultPath    []string
	// Permits has the classes that may be imported from elsewhere.
	Permits pydantic.Permits
	// Limits are those of a scheduler whose input sets none.
	Limits api.SchedulerInput
}

// Runner does the work of any number of runs.
type Runner struct {
	Config
	// batches holds each batch's own run, which every one of its rows reads.
	batches *lru.Cache[Ownership, store.Run]
	// unstructured is the set of models that have refused to be given a certain schema.
	unstructured *lru.Cache[string, struct{}]
	// stowed holds large variables, by their blob.
	stowed    *lru.Cache[string, api.Vars]
	unstowing sync.Mutex
	classes   pydantic.Pool
}

// New returns a runner made of cfg's parts.
func New(cfg Config) *Runner {
	// These fail only for a size below one.
	batches, _ := lru.New[Ownership, store.Run](16)
	unstructured, _ := lru.New[string, struct{}](256)
	stowed, _ := lru.New[string, api.Vars](4)
	return &Runner{Config: cfg, stowed: stowed, batches: batches, unstructured: unstructured}
}

// Ownership is a workflow's right to a run or to a row.
type Ownership struct {
	store.RunKey
	// Owner is the Temporal run that opened it.
	Owner string `json:"owner"`
	// Lane is which of a batch's lanes has the row.
	Lane int `json:"lane,omitempty"`
}

func (h Ownership) owner() string {
	if h.Lane == 0 {
		return h.Owner
	}
	return fmt.Sprintf("%s/%d", h.Owner, h.Lane)
}

// batch is the hold on the batch that a row belongs to.
func (h Ownership) batch() Ownership {
	return Ownership{RunKey: store.RunKey{ID: h.ID}, Owner: h.Owner}
}

func (h Ownership) covers(run store.Run) bool {
	return run.Owner == h.owner() && run.Chain.Status == api.StatusRunning
}

// update changes a run or a row as long as the hold covers it.
func (r *Runner) update(ctx context.Context, own Ownership, change func(*store.Run) error) (store.Run, error) {
	return r.Store.UpdateRun(ctx, own.RunKey, func(run *store.Run) error {
		if !own.covers(*run) {
			return ErrSuperseded
		}
		if err := change(run); err != nil {
			return err
		}
		sum(&run.Chain)
		return nil
	})
}

// sum gives a chain the totals of its tasks.
func sum(c *api.Chain) {
	c.Usage, c.LatencyMS = api.Usage{}, 0
	for _, task := range c.Tasks {
		c.Usage.Merge(task.Usage)
		c.LatencyMS += task.LatencyMS
	}
}

// invalid is an error in the input, at a key or a task.
func invalid(where, format string, args ...any) error {
	return &job.InputError{Key: where, Problem: job.Clip(fmt.Sprintf(format, args...), job.PreviewBytes)}
}

func label(task api.Task) string { return "task " + task.Name() }

// shield calls a part of the user's own, and makes an error of its panic.
func shield(what string, call func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%s panicked: %v", what, cause)
		}
	}()
	if err := call(); err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	return nil
}
