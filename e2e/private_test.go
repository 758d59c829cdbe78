package e2e_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

func TestEveryPortOfAnEngineAdmitsOnlyTheFoldersOwnerRootAndWhomTheyAllow(t *testing.T) {
	t.Parallel()
	const owner, guest, stranger = 61001, 61002, 61003
	refused := testenv.DialerAs(t, stranger)
	u := user{t: t, env: testenv.NewEnv(t)}
	require.NoError(t, os.Mkdir(u.env.DataDir(), 0o700))
	require.NoError(t, os.Chown(u.env.DataDir(), owner, -1))
	assert.Contains(t, u.expect(2, "serve", "--allow-users", "no-such-user").Stderr, `there is no user "no-such-user"`)
	metrics := fmt.Sprint("127.0.0.1:", testenv.FreePort(t))
	serve := u.start("serve", "--allow-users", strconv.Itoa(guest), "--metrics-listen", metrics)
	serve.WaitReady(t)

	addresses := listeningAddresses(t, serve.PID())
	require.Len(t, addresses, 7, "Temporal's four services, the Web UI, the console and the metrics")
	for _, address := range addresses {
		code, body := getAs(t, refused, "http://"+address+"/")
		assert.Equal(t, http.StatusForbidden, code, address)
		assert.Contains(t, body, "--allow-users 61003", address)
		err := checkHealthAs(t, refused, address)
		assert.Equal(t, codes.PermissionDenied, status.Code(err), err)
		assert.ErrorContains(t, err, "--allow-users 61003", address)
	}
	console := engineState(t, u.env).ConsoleURL
	for _, uid := range []int{0, owner, guest} {
		admitted := testenv.DialerAs(t, uid)
		assert.NoError(t, checkHealthAs(t, admitted, u.env.Address()), uid)
		for _, url := range []string{u.env.UIURL() + "/api/v1/namespaces/default/workflows", console + "/", console + "/v1/held", "http://" + metrics + "/metrics"} {
			code, body := getAs(t, admitted, url)
			assert.Equal(t, http.StatusOK, code, "%d: %s", uid, body)
			code, _ = getAs(t, admitted, url, "Origin", "https://elsewhere.example")
			assert.Equal(t, http.StatusForbidden, code, url)
		}
	}
}

// No user has either id, as in many containers.
func TestAnOrdinaryUsersEngineRefusesAnotherUsersCommand(t *testing.T) {
	t.Parallel()
	const owner, stranger = 61001, 61003
	testenv.DialerAs(t, stranger) // It skips unless this is root.
	setpriv := testenv.Program(t, "setpriv")
	if _, err := os.Stat("/usr/bin/python3"); err != nil {
		t.Skip("root's own Python may be closed to others, and the system has none")
	}
	start := func(uid int, env testenv.Env, args ...string) *testenv.Process {
		own := filepath.Join(env.Home(), "dormouse") // The binary's own folder may be closed to others.
		require.NoError(t, exec.Command("install", "-m", "755", testenv.Binary(t), own).Run())
		require.NoError(t, os.Chown(env.Home(), uid, uid))
		as := []string{fmt.Sprint("--reuid=", uid), fmt.Sprint("--regid=", uid), "--clear-groups", own}
		return testenv.StartProgram(t, env.With("PATH=/usr/bin:/bin", "PYTHONPATH="), setpriv, append(as, args...)...)
	}
	env := testenv.NewEnv(t)
	start(owner, env, "serve", "--sandbox", "off").WaitReady(t)
	assert.NoError(t, checkHealthAs(t, testenv.DialerAs(t, owner), env.Address()))

	refused := start(stranger, testenv.NewEnv(t), "ls", "--address", env.Address()).Wait(t)
	assert.NotZero(t, refused.Code)
	assert.Regexp(t, `you are user 61003: .* --allow-users 61003\n$`, refused.Stderr)
}

func getAs(t *testing.T, dialer *net.Dialer, url string, header ...string) (int, string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	require.NoError(t, err)
	if len(header) > 0 {
		request.Header.Set(header[0], header[1])
	}
	response, err := (&http.Transport{DialContext: dialer.DialContext, DisableKeepAlives: true}).RoundTrip(request)
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, string(body)
}

func checkHealthAs(t *testing.T, dialer *net.Dialer, address string) error {
	t.Helper()
	conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			return dialer.DialContext(ctx, "tcp", address)
		}))
	require.NoError(t, err)
	defer conn.Close()
	_, err = grpc_health_v1.NewHealthClient(conn).Check(t.Context(), new(grpc_health_v1.HealthCheckRequest))
	return err
}

// listeningAddresses returns each TCP address that a process listens on, which must be 127.0.0.1's.
func listeningAddresses(t *testing.T, pid int) (addresses []string) {
	t.Helper()
	descriptors, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	require.NoError(t, err)
	held := map[string]bool{}
	for _, descriptor := range descriptors {
		target, _ := os.Readlink(descriptor) // It may have been closed since.
		held[target] = true
	}
	for _, file := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		table, _ := os.ReadFile(file) // There may be no IPv6.
		for line := range strings.Lines(string(table)) {
			const listening = "0A"
			if fields := strings.Fields(line); fields[3] == listening && held["socket:["+fields[9]+"]"] {
				var port int
				_, err := fmt.Sscanf(fields[1], "0100007F:%X", &port)
				require.NoError(t, err, line)
				addresses = append(addresses, fmt.Sprint("127.0.0.1:", port))
			}
		}
	}
	return addresses
}
