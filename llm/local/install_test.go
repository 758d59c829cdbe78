package local

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// fakePython makes environments whose pip does as the file "pip" beside it says.
const fakePython = `#!/bin/sh
case "$2" in
venv) mkdir -p "$3/bin" && printf '#!/bin/sh\n. "%s/pip"\n' "${0%/*}" >"$3/bin/python" && chmod +x "$3/bin/python" ;;
esac
`

func TestPackagesAreInstalledOnceAndWholeOrNotAtAll(t *testing.T) {
	home := t.TempDir() // Not in parallel: a fork elsewhere would hold the script open for writing.
	python, small := filepath.Join(home, "python"), packageSet{name: "small", purpose: "a small set", pins: []string{"a==1"}}
	require.NoError(t, os.WriteFile(python, []byte(fakePython), 0o700))
	pipDoes := func(script string) {
		require.NoError(t, os.WriteFile(filepath.Join(home, "pip"), []byte(script), 0o600))
	}
	ctx, interrupt := context.WithCancel(t.Context())
	p := New(Config{Dir: filepath.Join(home, "local"), SetupPython: python, Note: func(line string) {
		if strings.Contains(line, "Downloading a.whl") {
			interrupt()
		}
	}})

	pipDoes("echo 'ERROR: no such version'; exit 1")
	_, err := p.python(ctx, small)
	require.ErrorContains(t, err, "no such version")
	pipDoes("touch ../half; echo 'Downloading a.whl (5 MB)'; sleep 600")
	_, err = p.python(ctx, small)
	require.ErrorIs(t, err, context.Canceled)
	require.FileExists(t, filepath.Join(p.venv(small), "half"))

	pipDoes(`[ "$1" = -c ] || echo "$@" >>../installs`)
	var together sync.WaitGroup
	for range 3 {
		together.Go(func() {
			_, err := p.python(t.Context(), small)
			assert.NoError(t, err)
		})
	}
	together.Wait()
	_, err = p.python(t.Context(), small.with("b==2", "b"))
	require.NoError(t, err)
	assert.NoFileExists(t, filepath.Join(p.venv(small), "half"))
	installs, err := os.ReadFile(filepath.Join(p.venv(small), "installs"))
	require.NoError(t, err)
	assert.Regexp(t, `^-m pip install .* a==1\n-m pip install .* a==1 b==2\n$`, string(installs))
}

func TestOwnPythonIsToldWhatItLacks(t *testing.T) {
	t.Parallel()
	python, err := realPython()
	require.NoError(t, err)
	_, err = New(Config{Python: python}).python(t.Context(), packageSet{modules: []string{"json", "no_such_module"}})
	assert.ErrorContains(t, err, "lacks no_such_module: install")
}

func TestCIRunsTheVersionsThatUsersGet(t *testing.T) {
	t.Parallel()
	script, err := os.ReadFile("../../.ci/install")
	require.NoError(t, err)
	for _, pin := range torchPackages.pins {
		assert.True(t, slices.Contains(strings.Fields(string(script)), pin), pin)
	}
}
