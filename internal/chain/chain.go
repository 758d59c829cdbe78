// Package chain does the work of a chain's run: it takes the run's snapshots, runs its tasks, hands out a
// batch's rows, and starts pending runs. Every method of a [Runner] may be called again after a crash, or
// twice at once, and still takes effect once. The package may not import Temporal.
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

// pluginTimeout bounds one call of a finalizer, a repository or a prompt provider.
const pluginTimeout = time.Minute

// errUnchanged ends an update that has nothing to write.
var errUnchanged = errors.New("unchanged")

// Repository is where templates and chains are looked up by name. Users implement it as worker.Repository.
type Repository interface {
	Template(ctx context.Context, name string) (api.Template, error)
	Chain(ctx context.Context, name string) (api.Chain, error)
}

// Finalizer is told of each task that completes, and of each run's end. Users implement it as worker.Finalizer.
type Finalizer interface {
	FinalizeTask(ctx context.Context, run api.Chain, task api.Task) error
	FinalizeChain(ctx context.Context, run api.Chain) error
}

// ContextBuilder says what a task is told of those before it. Users implement it as worker.ContextBuilder.
type ContextBuilder interface {
	BuildContext(needs, earlier []api.Task) map[string]string
}

// Sponsor limits a run that an agent has started to that agent's budget and tools. It permits any other run.
type Sponsor interface {
	// PermitChain refuses a request that the agent's budget has no room for, and reports if there is a budget.
	PermitChain(ctx context.Context, id, model string) (bounded bool, _ error)
	// PermitTools refuses the MCP tools that the agent could not call itself.
	PermitTools(ctx context.Context, id string, names []string) error
	// ChainEnded tells the agent how its run ended.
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
	// Latest returns the runner that has the worker's newest options.
	Latest func() *Runner
}

// Runner does the work of any number of runs.
type Runner struct {
	Config
	*caches
}

// caches outlast a change of a runner's parts.
type caches struct {
	// batches holds each batch's own run, which every one of its rows reads.
	batches *lru.Cache[Ownership, store.Run]
	// schemaRefusals is the set of models that have refused to be given a certain schema.
	schemaRefusals *lru.Cache[string, struct{}]
	// largeVars caches the variables that are kept in blobs, by blob.
	largeVars   *lru.Cache[string, api.Vars]
	loadingVars sync.Mutex
	classes     pydantic.Pool
}

// New returns a runner made of cfg's parts.
func New(cfg Config) *Runner {
	// These fail only for a size below one.
	batches, _ := lru.New[Ownership, store.Run](16)
	schemaRefusals, _ := lru.New[string, struct{}](256)
	largeVars, _ := lru.New[string, api.Vars](4)
	return &Runner{Config: cfg, caches: &caches{largeVars: largeVars, batches: batches, schemaRefusals: schemaRefusals}}
}

// With returns a runner made of cfg's parts, which shares r's caches.
func (r *Runner) With(cfg Config) *Runner { return &Runner{Config: cfg, caches: r.caches} }

// Ownership is a workflow's right to a run or to a row.
type Ownership struct {
	store.RunKey
	// Owner is the Temporal run that opened the run or the batch.
	Owner string `json:"owner"`
	// Lane is which of a batch's lanes has the row. A lane is a workflow that runs one row after another.
	Lane int `json:"lane,omitempty"`
}

func (o Ownership) owner() string {
	if o.Lane == 0 {
		return o.Owner
	}
	return fmt.Sprintf("%s/%d", o.Owner, o.Lane)
}

// batch returns the ownership of the batch that a row belongs to.
func (o Ownership) batch() Ownership {
	return Ownership{RunKey: store.RunKey{ID: o.ID}, Owner: o.Owner}
}

func (o Ownership) covers(run store.Run) bool {
	return run.Owner == o.owner() && run.Chain.Status == api.StatusRunning
}

// update changes a run or a row as long as the caller owns it.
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

// recovering calls code that a user has plugged in, and makes an error of its panic.
func recovering(what string, call func() error) (err error) {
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
