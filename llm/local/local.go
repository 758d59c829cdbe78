// Package local is the provider for models that run on the worker's own machine: a Hugging Face
// folder with or without a PEFT adapter, a GGUF file, or either by its id on the hub.
//
// Each model runs in a child process, which ends with the worker. What that needs is installed on
// first use. Since loading a model reads files and may run code, a request can name only the models
// that [Config] lists, or that [Provider.Grant] has let in.
package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/dormouse/dormouse/llm"
)

const (
	// DefaultIdleTimeout is how long a model stays loaded with nothing to do.
	DefaultIdleTimeout = 10 * time.Minute
	// maxLoaded lets an adapter be compared with its base.
	maxLoaded = 2
	// defaultMaxTokens ends the reply of a small model that repeats itself.
	defaultMaxTokens = 2048
)

// Config says which models there are, and how to run them. Only Dir is required.
type Config struct {
	// Dir holds the installed packages and the grants. Any number of processes may share it.
	Dir string
	// Models are those that a request may name, by their key or by their path.
	Models map[string]Model
	// Python is an interpreter that has the packages already. With it, nothing is installed.
	Python string
	// SetupPython makes the virtual environments. It defaults to a Python 3.11 or later on PATH.
	SetupPython string
	// IdleTimeout defaults to [DefaultIdleTimeout].
	IdleTimeout time.Duration
	// Note, if set, is told a line at a time how installs, downloads and loading go.
	Note func(line string)
}

// A Provider is an [llm.Provider] for local models. Requests for one model run one at a time.
type Provider struct {
	config Config
	pool   *pool
}

var _ interface {
	llm.Provider
	llm.Checker
	llm.Gatekeeper
} = (*Provider)(nil)

// New returns a provider. It starts nothing, and writes nothing.
func New(config Config) *Provider {
	p := &Provider{config: config}
	p.pool = newPool(cmp.Or(config.IdleTimeout, DefaultIdleTimeout), p.load)
	return p
}

// WithModels returns a provider that has other models than p. The two share those that are loaded, and to close one closes both.
func (p *Provider) WithModels(models map[string]Model) *Provider {
	next := *p
	next.config.Models = models
	return &next
}

// URL implements [llm.Provider].
func (*Provider) URL() string { return "local" }

// Close unloads the models. Requests that are under way fail.
func (p *Provider) Close() { p.pool.close() }

// Generate implements [llm.Provider].
func (p *Provider) Generate(ctx context.Context, req llm.Request, onDelta func(llm.Delta)) (llm.Response, error) {
	response, err := p.generate(ctx, req, onDelta)
	switch {
	case err == nil:
	case ctx.Err() != nil:
		err = ctx.Err()
	case !errors.As(err, new(*llm.Error)):
		err = &llm.Error{Kind: llm.Permanent, Message: err.Error()}
	}
	return response, err
}

func (p *Provider) generate(ctx context.Context, req llm.Request, onDelta func(llm.Delta)) (llm.Response, error) {
	model, err := p.Lookup(req.Model)
	if err != nil {
		return llm.Response{}, err
	}
	found, err := p.locate(ctx, model)
	if err != nil {
		return llm.Response{}, err
	}
	loaded, release, err := p.pool.acquire(ctx, found)
	if err != nil {
		return llm.Response{}, err
	}
	defer release()

	req.Options.MaxTokens = cmp.Or(req.Options.MaxTokens, defaultMaxTokens)
	req, unseen := req.TextOnly()
	calls := newCallFilter(offered(req), onDelta)
	response, err := loaded.generate(ctx, loaded.template.fit(req), calls.write)
	if err == nil {
		calls.finish(&response)
		response.Unseen = unseen
	}
	return response, err
}

// Prepare checks a model, downloads it and installs what it needs, as the first request for it
// would. Where the model or its settings are at fault, the error is a [*ModelError].
func (p *Provider) Prepare(ctx context.Context, model Model) error {
	found, err := p.locate(ctx, model)
	if err != nil {
		return err
	}
	if found.warning != "" {
		p.notef("warning: %s", found.warning)
	}
	_, err = p.pickRunner(ctx, found)
	return err
}

// Check implements [llm.Checker]. It downloads and installs nothing, so of a model that is still on
// the hub it checks only the name.
func (p *Provider) Check(_ context.Context, name string) error {
	model, err := p.Lookup(name)
	if err != nil {
		return err
	}
	notYet := errors.New("not downloaded")
	_, err = locate(model, p.config.Python == "", func(id hubID, _ part) (string, error) {
		if path, ok := p.downloaded(id); ok {
			return path, nil
		}
		return "", notYet
	})
	if errors.Is(err, notYet) {
		return nil
	}
	return err
}

func (p *Provider) locate(ctx context.Context, model Model) (located, error) {
	return locate(model, p.config.Python == "", func(id hubID, what part) (string, error) { return p.download(ctx, id, what) })
}

func (p *Provider) notef(format string, args ...any) {
	if p.config.Note != nil {
		p.config.Note(fmt.Sprintf(format, args...))
	}
}
