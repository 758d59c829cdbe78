package daemon_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/engine/daemon"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

// TestMain lets the test binary play an engine, so that there is a real process to find and kill.
func TestMain(m *testing.M) {
	if len(os.Args) != 3 || os.Args[1] != "serve" {
		m.Run()
		return
	}
	if err := serve(daemon.Folder(os.Args[2])); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(3)
	}
}

func TestASecretIsToldWhileTheClaimLastsAndIsInNoFile(t *testing.T) {
	dir, err := os.MkdirTemp("", "dm") //nolint:usetesting // The path of a socket must be short.
	require.NoError(t, err)
	defer os.RemoveAll(dir)
	folder := daemon.Folder(dir)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "engine.sock"), nil, 0o600), "as a killed engine leaves it")

	claim, err := folder.Claim(daemon.State{})
	require.NoError(t, err)
	require.NoError(t, claim.ShareSecret("s3cret"))
	for range 2 {
		secret, err := folder.Secret(t.Context())
		require.NoError(t, err)
		assert.Equal(t, "s3cret", secret)
	}
	socket, err := os.Stat(filepath.Join(dir, "engine.sock"))
	require.NoError(t, err)
	assert.Equal(t, os.ModeSocket|0o600, socket.Mode())

	require.NoError(t, claim.Release())
	_, err = folder.Secret(t.Context())
	assert.Error(t, err)
}

func serve(folder daemon.Folder) error {
	ctx, cancel := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer cancel()
	claim, err := folder.Claim(daemon.State{Address: "here"})
	if err != nil {
		return err
	}
	if err := claim.Publish(daemon.Ready); err != nil {
		return err
	}
	_ = claim.WaitIdle(ctx, testenv.Timeout, never) // Even a test that panics leaves none for long.
	return claim.Release()
}

func never(context.Context) bool { return false }

func newFolder(t *testing.T) daemon.Folder {
	t.Helper()
	folder := daemon.Folder(filepath.Join(t.TempDir(), "data"))
	t.Cleanup(func() { _, _ = folder.Stop(context.Background()) })
	return folder
}

func serveCommand(folder daemon.Folder) *exec.Cmd {
	return exec.Command(os.Args[0], "serve", string(folder))
}

func ensure(t *testing.T, folder daemon.Folder) *daemon.Handle {
	t.Helper()
	handle, err := folder.Ensure(t.Context(), serveCommand(folder))
	require.NoError(t, err)
	require.NoError(t, handle.Close())
	return handle
}

// claimReady makes the test's own process the engine.
func claimReady(t *testing.T) (daemon.Folder, *daemon.Claim) {
	t.Helper()
	folder := daemon.Folder(t.TempDir())
	claim, err := folder.Claim(daemon.State{})
	require.NoError(t, err)
	require.NoError(t, claim.Publish(daemon.Ready))
	return folder, claim
}

func TestLookingCreatesNothing(t *testing.T) {
	folder := newFolder(t)
	_, err := folder.Find(t.Context())
	assert.ErrorIs(t, err, daemon.ErrNoEngine)
	_, err = folder.Stop(t.Context())
	assert.ErrorIs(t, err, daemon.ErrNoEngine)
	assert.NoDirExists(t, string(folder))
}

func TestManyAtOnceStartOneEngine(t *testing.T) {
	folder := newFolder(t)
	commands, handles := make([]*exec.Cmd, 8), make([]*daemon.Handle, 8)
	var wg sync.WaitGroup
	for i := range commands {
		commands[i] = serveCommand(folder)
		wg.Go(func() {
			var err error
			handles[i], err = folder.Ensure(t.Context(), commands[i])
			assert.NoError(t, err)
		})
	}
	wg.Wait()

	started := 0
	for i, handle := range handles {
		require.NotNil(t, handle)
		assert.Equal(t, handles[0].PID, handle.PID)
		assert.Equal(t, handle.Started, commands[i].Process != nil)
		if handle.Started {
			started++
		}
		assert.NoError(t, handle.Close())
	}
	assert.Equal(t, 1, started)
}

func TestSecondClaimIsRefused(t *testing.T) {
	folder := newFolder(t)
	ensure(t, folder)
	_, err := folder.Claim(daemon.State{})
	assert.ErrorContains(t, err, "already running")
}

func TestFolderIsFreeWhenStopReturns(t *testing.T) {
	folder := newFolder(t)
	running := ensure(t, folder)
	stopped, err := folder.Stop(t.Context())
	require.NoError(t, err)
	assert.Equal(t, running.PID, stopped.PID)
	assert.False(t, folder.Abandoned())

	claim, err := folder.Claim(daemon.State{})
	require.NoError(t, err)
	assert.NoError(t, claim.Release())
}

func TestKilledEngineIsNoEngine(t *testing.T) {
	folder := newFolder(t)
	killed := ensure(t, folder)
	require.NoError(t, syscall.Kill(killed.PID, syscall.SIGKILL))
	require.Eventually(t, folder.Abandoned, testenv.Timeout, time.Millisecond)

	_, err := folder.Find(t.Context())
	assert.ErrorIs(t, err, daemon.ErrNoEngine)
	assert.True(t, ensure(t, folder).Started)
}

func TestStopSparesAnotherProcessWithADeadEnginesPID(t *testing.T) {
	heir := exec.Command("cat")
	stdin, err := heir.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, heir.Start())
	dir := t.TempDir()
	stale := fmt.Appendf(nil, `{"pid": %d, "phase": "ready"}`, heir.Process.Pid)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "engine.json"), stale, 0o600))

	_, err = daemon.Folder(dir).Stop(t.Context())
	assert.ErrorIs(t, err, daemon.ErrNoEngine)
	require.NoError(t, stdin.Close())
	assert.NoError(t, heir.Wait())
}

func TestFailedStartIsRelayedWithoutOlderOutput(t *testing.T) {
	folder := newFolder(t)
	for _, message := range []string{"first", "second"} {
		_, err := folder.Ensure(t.Context(), exec.Command("sh", "-c", "echo "+message+" >&2; exit 2"))
		assert.Equal(t, &daemon.StartError{Code: 2, Output: message}, err)
	}
}

func TestEngineStaysWhileItIsNeeded(t *testing.T) {
	for name, hold := range map[string]func(*testing.T, daemon.Folder) (busy bool){
		"by work": func(*testing.T, daemon.Folder) bool { return true },
		"by a command": func(t *testing.T, folder daemon.Folder) bool {
			handle, err := folder.Find(t.Context())
			require.NoError(t, err)
			t.Cleanup(func() { assert.NoError(t, handle.Close()) })
			return false
		},
	} {
		t.Run(name, func(t *testing.T) {
			folder, claim := claimReady(t)
			busy := hold(t, folder)
			ctx, cancel := context.WithCancel(t.Context())
			checks := 0
			err := claim.WaitIdle(ctx, time.Millisecond, func(context.Context) bool {
				if checks++; checks == 3 {
					cancel()
				}
				return busy
			})
			assert.ErrorIs(t, err, context.Canceled)
			assert.NoError(t, claim.Release())
		})
	}
}

func TestCommandThatComesAsTheEngineRetiresGetsANewOne(t *testing.T) {
	folder, claim := claimReady(t)
	require.NoError(t, claim.WaitIdle(t.Context(), time.Millisecond, never))
	go func() { assert.NoError(t, claim.Release()) }()

	require.True(t, ensure(t, folder).Started)
	_, err := folder.Stop(t.Context())
	assert.NoError(t, err)
}

func TestCreateMakesPrivateOnlyAFolderThatIsOurs(t *testing.T) {
	for name, tt := range map[string]struct {
		script  string
		private bool
	}{
		"missing":    {"true", true},
		"empty":      {"mkdir -m 755 data", true},
		"with files": {"mkdir -m 755 data && touch data/theirs", false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			require.NoError(t, exec.Command("sh", "-c", tt.script).Run())
			require.NoError(t, daemon.Folder("data").Create())
			assert.Equal(t, tt.private, daemon.Folder("data").Private())
		})
	}
}

func TestFingerprintsTellChangesAndHideValues(t *testing.T) {
	values := map[string]string{"same": "s3cret", "changed": "old", "dropped": "x"}
	prints := daemon.Fingerprint(values)
	assert.Equal(t, []string{"added", "changed"}, prints.Differing(map[string]string{"same": "s3cret", "changed": "new", "added": "y"}))
	assert.NotContains(t, fmt.Sprint(prints), "s3cret")
	assert.NotEqual(t, prints.Hashes["same"], daemon.Fingerprint(values).Hashes["same"])
}
