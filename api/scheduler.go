package api

import (
	"fmt"
	"maps"
	"slices"
)

// SchedulerInput limits the chains that a scheduler starts. What is unset is as the worker's config says.
type SchedulerInput struct {
	// MaxRunning is how many may run at once. It defaults to 4.
	MaxRunning int `json:"max_running,omitempty"`
	// PerStrategy says, by provider, how many of them may have a task for that provider.
	PerStrategy map[string]int `json:"per_strategy,omitempty"`
}

// UnmarshalJSON reads strictly: an unknown key or a bad value is an error that names the key.
func (in *SchedulerInput) UnmarshalJSON(data []byte) error {
	err := fields{
		"max_running":  positive(&in.MaxRunning, wantCount),
		"per_strategy": into(&in.PerStrategy, `providers and numbers such as {"ollama": 1}`),
	}.read(data, `one JSON object such as {"max_running": 4}`)
	if err != nil {
		return err
	}
	for _, strategy := range slices.Sorted(maps.Keys(in.PerStrategy)) {
		if limit := in.PerStrategy[strategy]; limit <= 0 {
			return fmt.Errorf("per_strategy: %.60s: got %d, want %s", strategy, limit, wantCount)
		}
	}
	return nil
}
