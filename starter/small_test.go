package starter_test

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAProgramNeedsNoTemporalServer(t *testing.T) {
	t.Parallel()
	goOn := func(args ...string) string {
		out, err := exec.CommandContext(t.Context(), "go", append(args, "./testdata/small")...).CombinedOutput()
		require.NoError(t, err, "%s", out)
		return string(out)
	}
	modules := strings.Fields(goOn("list", "-deps", "-f", "{{with .Module}}{{.Path}}{{end}}"))
	require.Contains(t, modules, "go.temporal.io/sdk")
	require.NotContains(t, modules, "go.temporal.io/server")
	assert.Contains(t, goOn("run"), "*starter.Client")
}
