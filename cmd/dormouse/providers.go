package main

import (
	"maps"
	"os"
	"slices"

	"github.com/dormouse/dormouse/internal/config"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/llm/ollama"
	"github.com/dormouse/dormouse/llm/openai"
	"github.com/dormouse/dormouse/worker"
)

// providerOptions gives a worker the providers that the config file names.
func (a *app) providerOptions() ([]worker.Option, error) {
	var options []worker.Option
	for _, name := range slices.Sorted(maps.Keys(a.settings.Providers)) {
		entry := a.settings.Providers[name]
		// Not an error: this run may have no use for that provider.
		if entry.APIKeyEnv != "" && os.Getenv(entry.APIKeyEnv) == "" {
			a.notef("warning: provider %s has no key: set %s", name, entry.APIKeyEnv)
		}
		provider, err := newProvider(entry)
		if err != nil {
			return nil, usagef("providers.%s in %s: %w", name, a.settings.Config, err)
		}
		options = append(options, worker.WithProvider(name, provider))
	}
	return options, nil
}

func newProvider(p config.Provider) (llm.Provider, error) {
	key := os.Getenv(p.APIKeyEnv)
	if p.Type == config.Ollama {
		return ollama.New(ollama.Config{Host: p.BaseURL, APIKey: key, IdleTimeout: p.IdleTimeout, ContextLength: p.ContextLength})
	}
	return openai.New(openai.Config{BaseURL: p.BaseURL, APIKey: key, IdleTimeout: p.IdleTimeout, Headers: p.Headers, ExtraBody: p.ExtraBody})
}
