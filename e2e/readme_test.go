package e2e_test

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

// firstExample returns the arguments of the README's first dormouse run.
func firstExample(t *testing.T) []string {
	t.Helper()
	root := testenv.Root(t)
	line := regexp.MustCompile(`(?m)^dormouse (run .*) (examples/\S+) "(.*)"$`).FindStringSubmatch(textOf(t, filepath.Join(root, "README.md")))
	require.NotNil(t, line)
	return append(strings.Fields(line[1]), filepath.Join(root, line[2]), line[3])
}

func TestReadmesFirstExampleSeesTheChartThatItDrew(t *testing.T) {
	modeltest.EachAPI(t, func(t *testing.T) {
		t.Parallel()
		python := testenv.SciencePython(t)
		model := modeltest.New(t, modeltest.Script(
			modeltest.Code("import pandas\ntotals = pandas.read_csv('sales.csv').groupby('region').amount.sum()\ntotals.plot.bar()"),
			modeltest.Code("await local.send(totals.idxmax())")))
		u := user{t: t, env: testenv.NewEnv(t).With(standInEnv(model)...).With("DORMOUSE_PYTHON=" + python)}
		// The example's own model has tools only on the Responses API.
		otherModel := map[modeltest.API][]string{
			modeltest.Chat:     {"--model", "openai/stand-in"},
			modeltest.Messages: {"--model", "anthropic/claude-sonnet-5-6"},
		}

		assert.Equal(t, "south\n", u.expect(0, append(firstExample(t), otherModel[modeltest.APIOf(t)]...)...).Stdout)

		requests := model.Requests()
		last := requests[len(requests)-1]
		assert.Equal(t, modeltest.APIOf(t), last.API)
		require.Len(t, last.Attachments(), 1)
		assert.Equal(t, "image/png", last.Attachments()[0].MediaType)
	})
}
