package worker

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/url"
	"os"
	"path/filepath"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/chain"
	"github.com/dormouse/dormouse/internal/schema/pydantic"
	"github.com/dormouse/dormouse/prompt"
	"github.com/dormouse/dormouse/store"
)

// A Repository gives the templates and chains that workflow input names. The default is the store.
// An error that wraps [store.ErrNotFound] fails the run at once, and any other after five attempts.
type Repository interface {
	Template(ctx context.Context, name string) (api.Template, error)
	Chain(ctx context.Context, name string) (api.Chain, error)
}

// WithRepository has names looked up in repository. Runs are still kept in the store: to keep
// those elsewhere, give [New] a store that embeds another and overrides [store.Runs].
func WithRepository(repository Repository) Option {
	return Option{func(p *parts) { p.repository = repository }}
}

// A Finalizer hears of a run's progress, as the store always does. Each row of a batch is a run
// here, with the id "BATCH/ROW". After a crash it may hear of the same thing twice. If it fails
// five times the run fails, and can be resumed. Each call has a minute, and must not change what it
// is given.
type Finalizer interface {
	// FinalizeTask is called when a task has completed, and its result is stored.
	FinalizeTask(ctx context.Context, run api.Chain, task api.Task) error
	// FinalizeChain is called when the run ends, also by a failure or a cancel.
	FinalizeChain(ctx context.Context, run api.Chain) error
}

// WithFinalizer adds a finalizer. By default there are none. They are called in the order in which they were added.
func WithFinalizer(finalizer Finalizer) Option {
	return Option{func(p *parts) { p.finalizers = append(p.finalizers, finalizer) }}
}

// A ContextBuilder says what a task is told of those before it. A prompt can place each key as a
// placeholder, and what it does not place goes under "## Context".
type ContextBuilder interface {
	// BuildContext gets the tasks that this one needs, or else the one before it, and in order all
	// that it has waited for. It is also called before any has run, to learn the keys, so those
	// must not depend on the results.
	BuildContext(needs, earlier []api.Task) map[string]string
}

// WithContextBuilder has builder say what each task is told. By default that is the name and the result of the task
// before it, as PreviousTask and PreviousTask_Result.
func WithContextBuilder(builder ContextBuilder) Option {
	return Option{func(p *parts) { p.contexts = builder }}
}

// WithPromptProvider has the prompt ids of templates looked up in provider. Without one, a template
// that has an id is refused.
func WithPromptProvider(provider prompt.Provider) Option {
	return Option{func(p *parts) { p.prompts = provider }}
}

// FileFinalizer writes each run to dir/ID.json, whole or not at all, after each task and at the
// end. The id is escaped as in a URL's path. Such a file is a chain file, and can be run again.
func FileFinalizer(dir string) Finalizer { return fileFinalizer{dir} }

type fileFinalizer struct{ dir string }

func (f fileFinalizer) FinalizeTask(ctx context.Context, run api.Chain, _ api.Task) error {
	return f.FinalizeChain(ctx, run)
}

func (f fileFinalizer) FinalizeChain(_ context.Context, run api.Chain) error {
	if err := os.MkdirAll(f.dir, 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(f.dir, ".partial-*")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	encoder := json.NewEncoder(file)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	if err := errors.Join(encoder.Encode(run), file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), filepath.Join(f.dir, fileName(run.ID)))
}

// fileName returns the name of a run's file. It stays under the 255 bytes that file systems allow.
func fileName(id string) string {
	name := url.PathEscape(id)
	if len(name) > 240 {
		name = name[:200] + "-" + store.BlobHash([]byte(id))[:16]
	}
	return name + ".json"
}

// chainRunner returns the one that has the newest options.
func (w *Worker) chainRunner() *chain.Runner { return w.latest.Load().chains }

func (w *Worker) chainConfig(g *generation) chain.Config {
	return chain.Config{
		Store:         w.store,
		Repository:    g.repository,
		Prompts:       g.prompts,
		Contexts:      g.contexts,
		Finalizers:    g.finalizers,
		Toolbox:       g.toolbox,
		Meter:         g.followUps.Meter,
		Sponsor:       g.followUps,
		Providers:     g.providers,
		Model:         g.config.Model,
		Python:        cmp.Or(g.config.Python, "python3"),
		ResultModules: g.config.ResultModules,
		ResultPath:    g.config.ResultPath,
		Permits:       pydantic.Permits(g.config.DataDir),
		Limits:        *cmp.Or(g.config.Scheduler, new(api.SchedulerInput)),
		Latest:        w.chainRunner,
	}
}
