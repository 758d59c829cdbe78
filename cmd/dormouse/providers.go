package main

import (
	"cmp"
	"maps"
	"os"
	"slices"

	"github.com/dormouse/dormouse/internal/config"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/llm/limit"
	"github.com/dormouse/dormouse/llm/local"
	"github.com/dormouse/dormouse/llm/ollama"
	"github.com/dormouse/dormouse/llm/openai"
	"github.com/dormouse/dormouse/worker"
)

// providerOptions gives a worker the provider for local models, and those that the config file names.
// A local model's process ends with the worker's, so nothing needs closing.
func (a *app) providerOptions() ([]worker.Option, error) {
	options := []worker.Option{worker.WithProvider(config.Local, local.New(a.localConfig(new(connection))))}
	for _, name := range slices.Sorted(maps.Keys(a.settings.Providers)) {
		entry := a.settings.Providers[name]
		// Not an error: this run may have no use for that provider.
		if entry.APIKeyEnv != "" && os.Getenv(entry.APIKeyEnv) == "" {
			a.notef("warning: provider %s has no key: set %s", name, entry.APIKeyEnv)
		}
		provider, err := newProvider(name, entry)
		if err != nil {
			return nil, usagef("providers.%s in %s: %w", name, a.settings.Config, err)
		}
		if limits := (limit.Limits{RPM: entry.RPM, TPM: entry.TPM, MaxConcurrent: entry.MaxConcurrent}); limits != (limit.Limits{}) {
			provider = limit.New(provider, limits)
		}
		options = append(options, worker.WithProvider(name, provider))
	}
	return options, nil
}

func newProvider(name string, p config.Provider) (llm.Provider, error) {
	// An entry that only adjusts a built-in provider keeps its variables. One with an address of
	// its own is another server, and must not be sent that provider's key.
	switch {
	case name != p.Type || p.BaseURL != "":
	case name == config.OpenAI:
		p.BaseURL, p.APIKeyEnv = os.Getenv("OPENAI_BASE_URL"), cmp.Or(p.APIKeyEnv, "OPENAI_API_KEY")
	case name == config.Ollama:
		p.BaseURL = os.Getenv("OLLAMA_HOST")
	}
	key := os.Getenv(p.APIKeyEnv)
	if p.Type == config.Ollama {
		return ollama.New(ollama.Config{Host: p.BaseURL, APIKey: key, IdleTimeout: p.IdleTimeout, ContextLength: p.ContextLength})
	}
	return openai.New(openai.Config{BaseURL: p.BaseURL, APIKey: key, IdleTimeout: p.IdleTimeout, Headers: p.Headers, ExtraBody: p.ExtraBody})
}
