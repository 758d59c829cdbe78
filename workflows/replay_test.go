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

	"github.com/dormouse/dormouse/internal/testkit/testenv"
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
