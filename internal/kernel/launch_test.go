package kernel_test

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// sibling starts another kernel on the same workbench.
func (s *session) sibling(t *testing.T, workspace string) *session {
	t.Helper()
	k, err := s.bench.Start(t.Context(), workspace)
	require.NoError(t, err)
	return &session{Kernel: k, dir: s.dir, bench: s.bench}
}

func TestKernelsOfOneLauncherShareNothing(t *testing.T) {
	t.Parallel()
	alice := start(t)
	const draw = "import random\nrandom.random()"
	drawn := alice.eval(t, draw)
	alice.eval(t, "import json\njson.secret = 1")

	bob := alice.sibling(t, "bob")
	assert.NotEqual(t, drawn, bob.eval(t, draw))
	assert.Equal(t, "False", bob.eval(t, "import json\nhasattr(json, 'secret')"))
}

func TestKernelsOutliveALauncherThatIsKilled(t *testing.T) {
	t.Parallel()
	alice := start(t)
	alice.eval(t, "kept = 7")
	killed := alice.bench.Launcher()
	require.NoError(t, syscall.Kill(killed, syscall.SIGKILL))

	assert.Equal(t, "2", alice.sibling(t, "bob").eval(t, "1 + 1"))
	assert.Equal(t, "7", alice.eval(t, "kept"))

	next := alice.bench.Launcher()
	require.NoError(t, alice.bench.Close())
	assert.False(t, running(next), "Close left the launcher")
}
