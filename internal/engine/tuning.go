package engine

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"go.temporal.io/server/common/dynamicconfig"
)

// agentTuning suits any Temporal that runs agents, whose steps are short and come one after another.
// deploy/dynamicconfig.yaml holds the same, and a test keeps the two in step.
var agentTuning = map[string]any{
	// The worker that schedules an activity gets it in the reply, with no trip through a queue.
	// Eager workflow start is not used: it needs the starter and the worker to share a client, and it
	// would save one dispatch in a turn and none in a step.
	"system.enableActivityEagerExecution": true,
	// At the default of 20 reads a second, each activity waits its turn for up to 50 ms.
	"history.transferProcessorMaxPollRPS": 1000,
	"history.timerProcessorMaxPollRPS":    1000,
	// At the default, no timer fires in less than a second.
	"history.timerProcessorMaxTimeShift": "10ms",
	// With more partitions than pollers, a task waits to be forwarded to one.
	"matching.numTaskqueueReadPartitions":  1,
	"matching.numTaskqueueWritePartitions": 1,
	// The check reports to a server on the internet.
	"frontend.enableServerVersionCheck": false,
}

// embeddedTuning sizes the server for one person's machine and one SQLite connection.
var embeddedTuning = map[string]any{
	// Each pool has 512 goroutines by default, whose stacks every garbage collection scans.
	"history.transferProcessorSchedulerWorkerCount":               64,
	"history.timerProcessorSchedulerWorkerCount":                  64,
	"history.visibilityProcessorSchedulerWorkerCount":             16,
	"history.memoryTimerProcessorSchedulerWorkerCount":            16,
	"history.archivalProcessorSchedulerWorkerCount":               1,
	"history.ReplicationProcessorSchedulerWorkerCount":            1,
	"history.ReplicationLowPriorityProcessorSchedulerWorkerCount": 1,
	// The defaults would keep every sleeping agent's state, and 256 MB of events, in memory.
	"history.hostLevelCacheMaxSize":            4096,
	"history.eventsHostLevelCacheMaxSizeBytes": 16 << 20,
	// These system workers do upkeep that only a large cluster needs. Without them the
	// engine stops a second sooner and holds 10 MB less; a parent still closes its own children.
	"worker.taskQueueScannerEnabled":       false,
	"worker.historyScannerEnabled":         false,
	"system.enableParentClosePolicyWorker": false,
	// By default a deletion waits until the shard has done all that was queued before its run closed. That includes
	// earlier deletions, whose retries are up to 3 minutes apart, so on our one shard each would wait for the last.
	// Package retention waits for the close of the one run instead.
	"history.transferProcessorEnsureCloseBeforeDelete": false,
	// The default of 10 lists a second is less than the Web UI and a script ask for together.
	"frontend.namespaceRPS.visibility": 1000,
}

// OverrideError says that an entry of [Config.Overrides] is not one that Temporal accepts.
type OverrideError struct {
	Key string
	Err error
}

func (e *OverrideError) Error() string {
	return fmt.Sprintf("engine.%s in the config file: %v: give a Temporal dynamic config key and a value of its type", e.Key, e.Err)
}

// dynamicConfig goes through the server's own loader, which knows each key and its type.
func dynamicConfig(overrides map[string]any) (dynamicconfig.StaticClient, error) {
	client := dynamicconfig.StaticClient{}
	for _, layer := range []map[string]any{agentTuning, embeddedTuning, overrides} {
		for _, name := range slices.Sorted(maps.Keys(layer)) {
			text, err := json.Marshal([]map[string]any{{"value": layer[name]}})
			if err != nil {
				return nil, &OverrideError{Key: name, Err: err}
			}
			var loader dynamicconfig.YamlLoader
			key := dynamicconfig.MakeKey(name)
			loader.LoadValue(key, text)
			if err := errors.Join(append(loader.Errors, loader.Warnings...)...); err != nil {
				return nil, &OverrideError{Key: name, Err: err}
			}
			client[key] = loader.Map[key]
		}
	}
	return client, nil
}
