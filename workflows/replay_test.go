package workflows_test

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/history/v1"
	"go.temporal.io/api/temporalproto"
	"go.temporal.io/sdk/client"
	sdkworker "go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/dormouse/dormouse/internal/testkit/testenv"
	"github.com/dormouse/dormouse/workflows"
)

var record = flag.String("record", "", "save the history of each test that runs in this folder")

// Users have histories like these, and their agents sleep on them. Add to them; never record one again.
func TestRecordedHistoriesReplay(t *testing.T) {
	files, err := filepath.Glob("testdata/*/*.json")
	require.NoError(t, err)
	require.NotEmpty(t, files)
	for _, file := range files {
		assert.NoError(t, newReplayer(t).ReplayWorkflowHistoryFromJSONFile(testenv.Silent, file), file)
	}
}

func (r *rig) record(suffix string, events *history.History) {
	if *record == "" {
		return
	}
	data, err := temporalproto.CustomJSONMarshalOptions{}.Marshal(events)
	require.NoError(r, err)
	name := strings.ReplaceAll(strings.TrimPrefix(r.Name(), "Test"), "/", "-") + suffix + ".json"
	require.NoError(r, os.WriteFile(filepath.Join(*record, name), data, 0o600))
}

// workflowNames notes what is registered. Any other way to register panics, so none goes unnoticed.
type workflowNames struct {
	sdkworker.WorkflowRegistry
	names []string
}

func (w *workflowNames) RegisterWorkflowWithOptions(_ any, options workflow.RegisterOptions) {
	w.names = append(w.names, options.Name)
}

func TestEveryWorkflowHasARecordedHistory(t *testing.T) {
	files, err := filepath.Glob("testdata/*/*.json")
	require.NoError(t, err)
	recorded := map[string]bool{}
	for _, name := range files {
		file, err := os.Open(name)
		require.NoError(t, err)
		events, err := client.HistoryFromJSON(file, client.HistoryJSONOptions{})
		file.Close()
		require.NoError(t, err, name)
		recorded[events.GetEvents()[0].GetWorkflowExecutionStartedEventAttributes().GetWorkflowType().GetName()] = true
	}

	var registered workflowNames
	workflows.Register(&registered)
	require.NotEmpty(t, registered.names)
	for _, name := range registered.names {
		assert.True(t, recorded[name], "no history of %s is replayed: docs/development.md says how to record one", name)
	}
}
