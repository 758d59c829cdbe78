package worker

import (
	"fmt"
	"os"

	"github.com/dormouse/dormouse/delivery"
	"github.com/dormouse/dormouse/internal/agent"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/llm/ollama"
	"github.com/dormouse/dormouse/llm/openai"
	"github.com/dormouse/dormouse/llm/scripted"
)

// An Option plugs a part into a worker.
type Option struct{ apply func(*agent.Config) }

// WithProvider lets workflow input pick the model "name/…". It replaces a built-in provider of the
// same name.
func WithProvider(name string, provider llm.Provider) Option {
	return Option{func(parts *agent.Config) { parts.Providers[name] = provider }}
}

// WithReviewer has reviewer see all speech first. Without one, all speech is confirmed.
func WithReviewer(reviewer delivery.Reviewer) Option {
	return Option{func(parts *agent.Config) { parts.Reviewer = reviewer }}
}

// Provider returns the provider that a worker with these options would ask for a model, and that
// provider's own name for the model.
func Provider(model string, options ...Option) (llm.Provider, string, error) {
	parts, err := assemble(options)
	if err != nil {
		return nil, "", err
	}
	return job.Resolve(parts.Providers, model)
}

// assemble applies options over the built-in providers, which the environment sets up.
func assemble(options []Option) (agent.Config, error) {
	compatible, err := openai.New(openai.Config{BaseURL: os.Getenv("OPENAI_BASE_URL"), APIKey: os.Getenv("OPENAI_API_KEY")})
	if err != nil {
		return agent.Config{}, fmt.Errorf("OPENAI_BASE_URL: %w", err)
	}
	local, err := ollama.New(ollama.Config{Host: os.Getenv("OLLAMA_HOST")})
	if err != nil {
		return agent.Config{}, fmt.Errorf("OLLAMA_HOST: %w", err)
	}
	parts := agent.Config{Providers: map[string]llm.Provider{"openai": compatible, "ollama": local, "scripted": scripted.New()}}
	for _, option := range options {
		option.apply(&parts)
	}
	return parts, nil
}
