package loopback

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func listen(t *testing.T, host string) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", net.JoinHostPort(host, "0"))
	if err != nil && host == "::1" {
		t.Skip("this machine has no IPv6 on loopback")
	}
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener
}

// connect returns both ends of a new connection.
func connect(t *testing.T, host string) (client *net.TCPConn, server net.Conn) {
	t.Helper()
	listener := listen(t, host)
	client, err := net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
	require.NoError(t, err)
	server, err = listener.Accept()
	require.NoError(t, err)
	t.Cleanup(func() { client.Close(); server.Close() })
	return client, server
}

func TestPeerIsKnownOnlyWhileItHoldsItsEnd(t *testing.T) {
	ways := map[string]func(net.Conn) (int, error){"this system's": peerUID}
	if lsof, err := exec.LookPath("lsof"); err == nil {
		ways["macOS's"] = func(conn net.Conn) (int, error) { return askLsof(lsof, conn) }
	}
	for name, ask := range ways {
		for _, host := range []string{"127.0.0.1", "::1"} {
			t.Run(name+" way on "+host, func(t *testing.T) {
				client, server := connect(t, host)
				require.NoError(t, client.CloseWrite())
				uid, err := ask(server)
				require.NoError(t, err)
				assert.Equal(t, os.Geteuid(), uid)

				require.NoError(t, client.Close())
				_, err = ask(server)
				assert.ErrorIs(t, err, errNoPeer, "a socket that was closed")

				client, server = connect(t, host)
				require.NoError(t, client.SetLinger(0))
				require.NoError(t, client.Close())
				_, err = ask(server)
				assert.ErrorIs(t, err, errNoPeer, "a socket that was reset")
			})
		}
	}
}

func TestRefusalsThatNobodyReadsDoNotKeepTheOwnerOut(t *testing.T) {
	inner := listen(t, "127.0.0.1")
	for range maxRefusals + 8 {
		gone, err := net.Dial("tcp", inner.Addr().String())
		require.NoError(t, err)
		require.NoError(t, gone.Close())
	}
	owner, err := net.Dial("tcp", inner.Addr().String())
	require.NoError(t, err)
	defer owner.Close()

	guarded, err := Users{}.Guard(inner)
	require.NoError(t, err)
	defer guarded.Close()
	first, err := guarded.Accept()
	require.NoError(t, err)
	defer first.Close()
	assert.Equal(t, owner.LocalAddr().String(), first.RemoteAddr().String())
}

func TestParseUsers(t *testing.T) {
	for text, want := range map[string]string{"": "", "all": "all", "7,all": "all", "10001, root": "0,10001"} {
		users, err := ParseUsers(text)
		require.NoError(t, err)
		assert.Equal(t, want, users.String())
	}
	for _, text := range []string{"no-such-user", "-1", "4294967296", "true"} {
		_, err := ParseUsers(text)
		assert.ErrorContains(t, err, fmt.Sprintf("there is no user %q", text))
	}
}

func TestOtherSitesPagesAreRefused(t *testing.T) {
	handler := RefusePages(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "in") }))
	for name, tt := range map[string]struct {
		method, host, origin, site, mode string
		admitted                         bool
	}{
		"a program":                   {"GET", "127.0.0.1:1", "", "", "", true},
		"a typed address":             {"GET", "LocalHost:1", "", "none", "navigate", true},
		"its own page":                {"POST", "[::1]:1", "http://[::1]:1", "same-origin", "cors", true},
		"its own page behind a proxy": {"POST", "localhost:1", "https://ui.example", "same-origin", "cors", true},
		"its own page, long ago":      {"POST", "localhost:1", "http://localhost:1", "", "", true},
		"a link":                      {"GET", "localhost:1", "", "cross-site", "navigate", true},
		"a name pointed at loopback":  {"GET", "localhost.example:1", "", "same-origin", "cors", false},
		"another site's form":         {"POST", "localhost:1", "https://a.example", "cross-site", "navigate", false},
		"another site's script tag":   {"GET", "localhost:1", "", "cross-site", "no-cors", false},
		"another port's page":         {"GET", "localhost:1", "http://localhost:2", "same-site", "cors", false},
		"another site, long ago":      {"GET", "localhost:1", "https://a.example", "", "", false},
		"a page with no origin":       {"POST", "localhost:1", "null", "", "", false},
	} {
		request, response := httptest.NewRequest(tt.method, "http://"+tt.host, nil), httptest.NewRecorder()
		request.Header = http.Header{"Origin": {tt.origin}, "Sec-Fetch-Site": {tt.site}, "Sec-Fetch-Mode": {tt.mode}}
		handler.ServeHTTP(response, request)
		assert.Equal(t, tt.admitted, response.Body.String() == "in", name)
	}
}
