package workflows_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/client"
	sdkworker "go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/dormouse/dormouse/workflows"
)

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
		assert.True(t, recorded[name], "no history of %s is replayed: docs/upgrading.md says how to record one", name)
	}
}
