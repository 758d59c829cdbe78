package e2e_test

import (
	"net"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

// newcomer has named no data folder, and has a temporary folder that nothing else uses.
func newcomer(t *testing.T) user {
	t.Helper()
	env := testenv.NewEnv(t)
	env = slices.DeleteFunc(slices.Clone(env), func(v string) bool { return strings.HasPrefix(v, "DORMOUSE_DATA_DIR=") })
	return user{t: t, env: env.With("TMPDIR=" + t.TempDir())}
}

func assertDemoLeftNothing(t *testing.T, u user, output string) {
	t.Helper()
	left, err := os.ReadDir(u.env.Get("TMPDIR"))
	require.NoError(t, err)
	assert.Empty(t, left)
	ui := regexp.MustCompile(`http://([^/]+)/namespaces`).FindStringSubmatch(output)
	require.NotNil(t, ui, output)
	_, err = net.Dial("tcp", ui[1])
	assert.ErrorIs(t, err, syscall.ECONNREFUSED, "the engine is gone")
	assert.Equal(t, "[]\n", u.expect(0, "ls", "--json").Stdout, "the user's own data folder is untouched")
}

func TestDemoReadsWholeInAPipeThoughItsPortsAreTaken(t *testing.T) {
	t.Parallel()
	u := newcomer(t)
	for _, port := range []string{"DORMOUSE_PORT", "DORMOUSE_UI_PORT"} {
		squatter, err := net.Listen("tcp", "127.0.0.1:"+u.env.Get(port))
		require.NoError(t, err)
		t.Cleanup(func() { _ = squatter.Close() })
	}
	demo := u.expect(0, "demo")

	assert.Regexp(t, `(?s)^This demo's model is scripted.*sieve.*says ┃ I found 78,498 primes.*time is up: a short nap.*`+
		`dormouse wake demo.*says ┃ The 10,000th prime is 104,729\..*completed`, demo.Stdout)
	assert.NotContains(t, demo.Stdout, "unconfined")
	assert.Empty(t, demo.Stderr)
	assertDemoLeftNothing(t, u, demo.Stdout)
}

// withoutLandlock runs its arguments as on a kernel that has no Landlock: a seccomp filter answers
// landlock_create_ruleset with ENOSYS.
const withoutLandlock = `
import ctypes, os, struct, sys
if sys.platform == "linux":
    rules = [(0x20, 0, 0, 0), (0x15, 0, 1, 444), (0x06, 0, 0, 0x50000 | 38), (0x06, 0, 0, 0x7FFF0000)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
    prctl = ctypes.CDLL(None).prctl
    assert prctl(38, 1, 0, 0, 0) == 0
    assert prctl(22, 2, struct.pack("HP", len(rules), ctypes.addressof(code)), 0, 0) == 0
os.execv(sys.argv[1], sys.argv[1:])
`

func TestDemoRunsUnconfinedWhereThereIsNoSandbox(t *testing.T) {
	t.Parallel()
	u := newcomer(t)
	demo := func(args ...string) testenv.Result {
		args = append([]string{"-c", withoutLandlock, testenv.Binary(t), "demo"}, args...)
		return testenv.StartProgram(t, u.env, "python3", args...).Wait(t)
	}

	tour := demo()
	require.Equal(t, 0, tour.Code, tour)
	assert.Regexp(t, `(?s)cells run unconfined.*says ┃ The 10,000th prime is 104,729\.`, tour.Stdout)
	assertDemoLeftNothing(t, u, tour.Stdout)

	for _, args := range [][]string{{"--model", "ollama/any"}, {"--sandbox", "on"}} {
		refused := demo(args...)
		assert.Equal(t, 2, refused.Code, refused)
		assert.Contains(t, refused.Stderr, "cells cannot be confined here")
	}
}

func TestCtrlCOnADemoWithAModelLeavesNothing(t *testing.T) {
	t.Parallel()
	u := newcomer(t)
	u.env = u.env.With(standInModel(t, modeltest.Code("import os\nawait local.send(f'kernel {os.getpid()}')"), hangs)...)
	demo := u.start("demo", "--model", "openai/stand-in")
	demo.WaitFor(t, "Let me")
	demo.Signal(t, os.Interrupt)

	result := demo.Wait(t)
	assert.Equal(t, 1, result.Code)
	assert.NotContains(t, result.Stdout, "scripted")
	assertDemoLeftNothing(t, u, result.Stdout)
	said := regexp.MustCompile(`kernel (\d+)`).FindStringSubmatch(result.Stdout)
	require.NotNil(t, said, result)
	kernel, err := strconv.Atoi(said[1])
	require.NoError(t, err)
	until(t, "the kernel is gone", func() bool { return syscall.Kill(kernel, 0) != nil })
}
