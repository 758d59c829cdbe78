package loopback

import (
	"io"
	"net"
	"net/http"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

func TestGuardAdmitsOnlyItsUsers(t *testing.T) {
	const owner, stranger = 61001, 61002
	for _, host := range []string{"127.0.0.1", "::1"} {
		t.Run(host, func(t *testing.T) {
			get := func(users Users, uid int) (int, string) {
				client := &http.Client{Transport: &http.Transport{DialContext: testenv.DialerAs(t, uid).DialContext, DisableKeepAlives: true}}
				listener, err := users.Guard(listen(t, host))
				require.NoError(t, err)
				defer listener.Close()
				go func() { _ = http.Serve(listener, http.NotFoundHandler()) }()
				response, err := client.Get("http://" + listener.Addr().String())
				require.NoError(t, err)
				defer response.Body.Close()
				body, err := io.ReadAll(response.Body)
				require.NoError(t, err)
				return response.StatusCode, string(body)
			}
			private := Users{}.With(owner)
			status, body := get(private, stranger)
			assert.Equal(t, http.StatusForbidden, status)
			assert.Contains(t, body, "--allow-users 61002")
			for uid, users := range map[int]Users{0: private, owner: private, stranger: {All: true}} {
				status, _ := get(users, uid)
				assert.Equal(t, http.StatusNotFound, status, uid)
			}
		})
	}
}

// Java connects to 127.0.0.1 in this way.
func TestPeerMayBeAnIPv6SocketThatIsConnectedToIPv4(t *testing.T) {
	listen(t, "::1")
	listener := listen(t, "127.0.0.1")
	fd, err := unix.Socket(unix.AF_INET6, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	defer unix.Close(fd)
	require.NoError(t, unix.Connect(fd, &unix.SockaddrInet6{Addr: endpoint(listener.Addr()).Addr().As16(), Port: listener.Addr().(*net.TCPAddr).Port}))
	conn, err := listener.Accept()
	require.NoError(t, err)
	defer conn.Close()
	uid, err := peerUID(conn)
	require.NoError(t, err)
	assert.Equal(t, os.Geteuid(), uid)
}
