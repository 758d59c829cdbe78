package main

import (
	"maps"
	"os"
	"slices"

	"github.com/dormouse/dormouse/internal/app/config"
	"github.com/dormouse/dormouse/internal/providers"
	"github.com/dormouse/dormouse/llm/local"
	"github.com/dormouse/dormouse/worker"
)

// providerOptions gives a worker the provider for local models, and those that the config file names.
// A local model's process ends with the worker's, so nothing needs closing.
func (a *cli) providerOptions() ([]worker.Option, error) {
	options := []worker.Option{worker.WithProvider(config.Local, local.New(a.localConfig(new(connection))))}
	for _, name := range slices.Sorted(maps.Keys(a.settings.Providers)) {
		entry := a.settings.Providers[name]
		// Not an error: this run may have no use for that provider.
		if entry.APIKeyEnv != "" && os.Getenv(entry.APIKeyEnv) == "" {
			a.notef("warning: provider %s has no key: set %s", name, entry.APIKeyEnv)
		}
		provider, err := providers.New(name, entry)
		if err != nil {
			return nil, usagef("providers.%s in %s: %w", name, a.settings.Config, err)
		}
		options = append(options, worker.WithProvider(name, provider))
	}
	return options, nil
}
