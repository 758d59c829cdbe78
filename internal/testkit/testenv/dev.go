package testenv

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// StartDev starts `temporal server start-dev`, an outside Temporal with no dormouse worker, and
// returns its address once its default namespace answers. More flags may be given.
func StartDev(t testing.TB, args ...string) (address string) {
	t.Helper()
	temporal := Program(t, "temporal")
	env := Env{"HOME=" + t.TempDir()}
	port := FreePort(t)
	address = loopback(port)
	StartProgram(t, env, temporal, append([]string{
		"server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", strconv.Itoa(port),
	}, args...)...)
	require.Eventually(t, func() bool {
		list, err := spawn(temporal, env, "workflow", "list", "--address", address)
		return err == nil && list.succeed() == nil
	}, Timeout, 100*time.Millisecond, "temporal server start-dev did not come up")
	return address
}
