package worker

import (
	"context"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/prompt"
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
	return Option{func(p *parts) { p.chain.Repository = repository }}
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

// WithFinalizer adds a finalizer. They are called in the order in which they were added.
func WithFinalizer(finalizer Finalizer) Option {
	return Option{func(p *parts) { p.chain.Finalizers = append(p.chain.Finalizers, finalizer) }}
}

// A ContextBuilder says what a task is told of those before it. A prompt can place each key as a
// placeholder, and what it does not place goes under "## Context".
type ContextBuilder interface {
	// BuildContext gets the tasks that this one needs, or else the one before it, and in order all
	// that it has waited for. It is also called before any has run, to learn the keys, so those
	// must not depend on the results.
	BuildContext(needs, earlier []api.Task) map[string]string
}

// WithContextBuilder replaces the context of PreviousTask and PreviousTask_Result.
func WithContextBuilder(builder ContextBuilder) Option {
	return Option{func(p *parts) { p.chain.Contexts = builder }}
}

// WithPromptProvider has the prompt ids of templates looked up in provider. Without one, a template
// that has an id is refused.
func WithPromptProvider(provider prompt.Provider) Option {
	return Option{func(p *parts) { p.chain.Prompts = provider }}
}
