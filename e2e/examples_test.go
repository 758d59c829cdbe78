package e2e_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestExampleChainRunsWithNoModel(t *testing.T) {
	t.Parallel()
	dir, err := filepath.Abs("../examples/chains")
	require.NoError(t, err)

	run := newUser(t).expect(0, "chain", "run", dir+"/triage.yaml", "--each", dir+"/tickets.csv", "--model", "scripted/"+dir+"/replies.yaml")

	var topics []any
	for line := range strings.Lines(run.Stdout) {
		topics = append(topics, parse[object](t, line)["results"].(object)["sort"].(object)["topic"])
	}
	assert.Equal(t, []any{"billing", "bug", "question"}, topics)
}
