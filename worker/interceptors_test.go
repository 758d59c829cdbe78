package worker_test

import (
	"crypto/rand"
	"log/slog"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/client"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
	"github.com/dormouse/dormouse/store/sqlite"
	"github.com/dormouse/dormouse/worker"
)

// firstAbout is a log that keeps only the first line about one activity.
type firstAbout struct {
	activity string
	line     chan string
}

func (f firstAbout) Write(line []byte) (int, error) {
	if strings.Contains(string(line), "ActivityType="+f.activity+" ") {
		select {
		case f.line <- string(line):
		default:
		}
	}
	return len(line), nil
}

func TestStoreThatStallsATurnAtItsStartIsLogged(t *testing.T) {
	t.Parallel()
	id, dir, log := rand.Text(), t.TempDir(), firstAbout{"Open", make(chan string, 1)}
	temporal, err := client.Dial(client.Options{HostPort: engine.Address, Logger: slog.New(slog.NewTextHandler(log, nil))})
	require.NoError(t, err)
	defer temporal.Close()
	db, err := sqlite.Open(t.Context(), filepath.Join(dir, "store.db"))
	require.NoError(t, err)
	config := worker.Config{DataDir: dir, TaskQueue: id, Model: "shout/any", Logger: testenv.Silent}
	w, err := worker.New(temporal, db, config, worker.WithProvider("shout", shout{}))
	require.NoError(t, err)
	require.NoError(t, w.Start())
	defer w.Stop()
	require.NoError(t, db.Close())

	_, err = temporal.ExecuteWorkflow(t.Context(), client.StartWorkflowOptions{ID: id, TaskQueue: id}, api.WorkflowAgentTurn, api.TurnInput{Prompt: "Hello."})
	require.NoError(t, err)
	defer func() { assert.NoError(t, temporal.TerminateWorkflow(t.Context(), id, "", "the test is over")) }()

	select {
	case line := <-log.line:
		assert.Regexp(t, `level=ERROR .*will be retried.* WorkflowID=`+id+`.*store \S+store\.db`, line)
	case <-time.After(testenv.Timeout):
		t.Fatal("nothing was logged")
	}
}
