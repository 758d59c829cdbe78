//go:build linux

package kernel_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

// No connection is made here: the judgement is a pure function.
func TestWebAllowsOnlyPublicAddresses(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.eval(t, `
from ipaddress import ip_address as ip
from _dormouse.network_rules import Rules, unmapped
rules = Rules({"web": True, "entries": []}, {ip("11.0.0.1"), ip("2600::1")}.__contains__)
def allowed(addresses, port):
    print(*(a for a in addresses.split() if rules.allow_as_web(unmapped(ip(a)), port)))`)
	const (
		public = "1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 169.255.0.0 172.15.255.255 172.32.0.0 223.255.255.255 " +
			"2600::2 ::ffff:11.0.0.2 64:ff9b::11.0.0.2"
		inside = "0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.0 100.127.255.255 127.0.0.1 127.255.255.254 168.63.129.16 169.254.169.254 172.16.0.0 " +
			"172.31.255.255 192.0.0.192 192.168.1.1 198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255 11.0.0.1 " +
			":: ::1 ::127.0.0.1 ::ffff:127.0.0.1 ::ffff:0.0.0.0 ::ffff:10.0.0.1 ::ffff:11.0.0.1 ::ffff:0:10.0.0.1 64:ff9b::10.0.0.1 " +
			"64:ff9b::11.0.0.1 64:ff9b:1::1 2001::1 2002:a00:1:: fc00::1 fd00:ec2::254 fe80::1 fec0::1 ff02::1 2600::1 127.0.0.53"
	)
	for port, want := range map[int]string{80: public, 443: public, 53: public, 22: "", 7233: ""} {
		got := s.eval(t, fmt.Sprintf("allowed(%q, %d)", public+" "+inside, port))
		assert.Equal(t, want, strings.TrimSpace(got), "port %d", port)
	}
}

// TestWaysOut runs in the closed network of sandbox_world_test.go, once for each kind of system.
func TestWaysOut(t *testing.T) {
	t.Parallel()
	system := inWorld(t, asRoot, inUserNamespace, withNoNamespaces)
	if system == "" {
		return
	}
	hasLoopback := system != withNoNamespaces
	err := open(t, kernel.Config{Dir: t.TempDir()}).CheckLoopback(t.Context())
	assert.Equal(t, hasLoopback, err == nil, "doctor's view: %v", err)

	eachABI(t, func(t *testing.T, sandbox kernel.Sandbox) {
		for name, test := range map[string]func(*testing.T, kernel.Sandbox, bool){"none": testNone, "web": testWeb, "list": testList} {
			t.Run(name, func(t *testing.T) { test(t, sandbox, hasLoopback) })
		}
	})
}

// tried returns the connections of a cell, one a line.
func tried(outcome kernel.Outcome) (lines []string) {
	for _, c := range outcome.Connections {
		lines = append(lines, strings.TrimSpace(fmt.Sprintf("%s %s:%d %s", c.Status, c.Host, c.Port, c.Reason)))
	}
	return lines
}

func notesOf(outcome kernel.Outcome) string { return strings.Join(outcome.Notes, "\n") }

// hostsServer returns the port of a server on the host's loopback, which answers with a text.
func hostsServer(t *testing.T, text string) string {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, text) }))
	t.Cleanup(server.Close)
	return portOf(server.Listener.Addr().String())
}

const ownServers = `
for family, host, bound in (socket.AF_INET, "localhost", "0.0.0.0"), (socket.AF_INET6, "::1", "::"), (socket.AF_INET, socket.gethostname(), ""):
    with socket.create_server((bound, 80), family=family) as server, socket.create_connection((host, 80)) as client:
        client.sendall(b"tcp")
        assert server.accept()[0].recv(3) == b"tcp"
    with socket.socket(family, socket.SOCK_DGRAM) as server, socket.socket(family, socket.SOCK_DGRAM) as client:
        server.bind((bound, 0))
        client.connect((host, server.getsockname()[1]))
        client.send(b"udp")
        assert server.recv(3) == b"udp"
assert [name for _, name in socket.if_nameindex()][0] == "lo"
assert socket.getaddrinfo("localhost", 80, socket.AF_INET, flags=socket.AI_ADDRCONFIG)`

func testLoopback(t *testing.T, s *session, hasLoopback bool) {
	t.Helper()
	if !hasLoopback {
		outcome := s.run(t, "try: socket.create_server(('127.0.0.1', 8000))\nexcept PermissionError: print('refused')")
		assert.Equal(t, "refused\n", outcome.Output)
		assert.Contains(t, notesOf(outcome), "cannot run a server")
		return
	}
	outcome := s.run(t, ownServers)
	assert.Equal(t, kernel.Completed, outcome.Status, "%+v", outcome)
	assert.Empty(t, outcome.Connections)

	s.eval(t, "server = socket.create_server(('', 20000))")
	_, err := new(net.Dialer).DialContext(t.Context(), "tcp", "127.0.0.1:20000")
	require.Error(t, err, "the host must not reach a cell's server")
}

func testNone(t *testing.T, sandbox kernel.Sandbox, hasLoopback bool) {
	s := startIn(t, sandbox)
	testLoopback(t, s, hasLoopback)
	port := hostsServer(t, "")
	outcome := s.run(t, fmt.Sprintf(`
for place in ("secret.example.com", 80), ("11.0.0.2", 80), ("127.0.0.1", %s):
    try: print(socket.create_connection(place))
    except OSError: pass`, port))
	assert.Empty(t, outcome.Output)
	assert.Contains(t, notesOf(outcome), "A cell may reach no other machine")
	if !hasLoopback {
		return
	}
	assert.Equal(t, []string{
		"refused secret.example.com:0 it is not listed",
		"refused 11.0.0.2:80 there is no network",
		"refused 127.0.0.1:" + port + " that server is the host's, and is not listed",
	}, tried(outcome))

	assert.Len(t, s.run(t, "socket.create_connection(('secret.example.com', 80))").Notes, 1, "one note tells of a refusal")

	outcome = s.run(t, fmt.Sprintf(`
place = "127.0.0.1", %s
assert socket.socket().connect_ex(place)
with socket.create_server(place): socket.create_connection(place)`, port))
	assert.Equal(t, kernel.Completed, outcome.Status, "%+v", outcome)
	assert.Empty(t, outcome.Connections, "it was waiting for its own server")
	assert.Empty(t, s.bench.UnreportedConnections("alice"), "nor may a later kernel report it")

	other := startIn(t, sandbox)
	assert.Contains(t, other.run(t, "socket.create_connection(('127.0.0.1', 20000))").Error, "ConnectionRefusedError", "another session's server")
	other.eval(t, "socket.create_server(('', 20000))")
}

const (
	reach = `
def reached(hosts):
    for host in hosts.split():
        try:
            socket.create_connection((socket.gethostbyname(host) if host.endswith("test") else host, 80)).close()
            print(host, end=" ")
        except (PermissionError, ConnectionRefusedError):
            pass`
	publicHosts = "11.0.0.2 ::ffff:11.0.0.2 2600::2 public.test "
	insideHosts = "127.0.0.1 127.1.2.3 localhost 0.0.0.0 2130706433 ::1 :: ::ffff:127.0.0.1 11.0.0.1 11.0.0.3 ::ffff:11.0.0.1 2600::1 " +
		"10.0.0.2 ::ffff:10.0.0.2 100.64.0.2 169.254.7.2 fd00::2 private.test "
	reachAll = reach + "\nreached('" + publicHosts + insideHosts + "')"
)

func testWeb(t *testing.T, sandbox kernel.Sandbox, hasLoopback bool) {
	sandbox.Network = kernel.NetworkWeb
	s := startIn(t, sandbox)
	testLoopback(t, s, hasLoopback)
	outcome := s.run(t, reachAll)
	assert.Equal(t, publicHosts, outcome.Output, "%+v", outcome)
	assert.Subset(t, tried(outcome), []string{
		"reached 2600::2:80", "reached public.test:80", "refused private.test:80 10.0.0.2 is a private address, and is not listed",
	})
	assert.Equal(t, publicHosts, s.eval(t, fmt.Sprintf("_ = subprocess.run([sys.executable, '-c', %q])", "import socket"+reachAll)), "from a child")
	assert.Contains(t, s.run(t, "socket.create_connection(('10.0.0.2', 443))").Error, "PermissionError", "the resolver is for names alone")

	assert.Equal(t, "{b'hello'}", strings.TrimSpace(s.eval(t, `
import asyncio
async def greeting():
    reader, writer = await asyncio.open_connection("11.0.0.2", 80)
    return await reader.read()
set(await asyncio.gather(*(greeting() for _ in range(20))))`)))
	s.eval(t, `
c = socket.socket()
c.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
assert c.connect_ex(("11.0.0.2", 443)) == 111 and c.connect_ex(("11.0.0.2", 80)) == 0 and c.connect_ex(("11.0.0.2", 80)) == 106
assert c.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY) and not c.get_inheritable() and c.recv(5) == b"hello"`)

	// A failed connection leaves the cell with an idle socket in the host's network.
	s.eval(t, "idle = socket.socket(); assert idle.connect_ex(('11.0.0.2', 443)) == 111")
	for _, call := range []string{
		"bind(('', 0))", "listen()", "connect(('127.0.0.1', 80))", "sendto(b'x', socket.MSG_FASTOPEN, ('127.0.0.1', 80))",
		"setsockopt(socket.IPPROTO_IP, socket.IP_OPTIONS, b'')",
	} {
		assert.Contains(t, s.run(t, "idle."+call).Error, "PermissionError", call)
	}
	const notDumpable = "import ctypes; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)\n"
	assert.Contains(t, s.run(t, notDumpable+"idle.connect(('127.0.0.1', 80))").Error, "PermissionError", "with an address that the broker cannot read")
}

const fetch = `
import http.client, ssl, urllib.request
trust = ssl.create_default_context(cafile=authority)
opener = urllib.request.build_opener(urllib.request.HTTPSHandler(context=trust))
def get(url, **headers):
    with opener.open(urllib.request.Request(url, headers=headers)) as response:
        print(response.read().decode())
def again(first, second):
    c = http.client.HTTPConnection(first)
    for host in first.encode("idna"), second:
        c.request("POST", "/", iter([b"GET / HTTP/1.1\r\n"]), {"Host": host})
        print(c.getresponse().read().decode())`

func startFetching(t *testing.T, config kernel.Config) *session {
	t.Helper()
	authority := os.Getenv(worldVariable) + "/authority.pem"
	config.Dir = t.TempDir()
	config.Sandbox.AllowRead = []string{authority}
	s := startWith(t, config)
	s.eval(t, fmt.Sprintf("%s\nauthority = %q%s", prelude, authority, fetch))
	return s
}

func testList(t *testing.T, sandbox kernel.Sandbox, hasLoopback bool) {
	listed, unlisted := hostsServer(t, "listed"), hostsServer(t, "unlisted")
	sandbox.Network = kernel.Network("api.example.com *.docs.example.com private.test wiki.test wiki.test:8080 10.0.0.0/24:8080 " +
		"bücher.example.com absent.example.com file.example.com alias.example.com port.example.com:8080 11.0.0.2 localhost:" + listed)
	s := startFetching(t, kernel.Config{Sandbox: sandbox})
	testLoopback(t, s, hasLoopback)
	const api, otherName = "reached api.example.com:", " the connection was used for another name, other.example.com"
	for _, tt := range []struct{ code, output, tried string }{
		{"get('https://api.example.com')", "api.example.com", api + "443"},
		{"get('http://API.Example.com.')", "API.Example.com.", api + "80"},
		{"get('http://a.b.docs.example.com')", "a.b.docs.example.com", "reached a.b.docs.example.com:80"},
		{"get('http://file.example.com')", "file.example.com", "reached file.example.com:80"},
		{"get('http://alias.example.com')", "alias.example.com", "reached alias.example.com:80"},
		{"get('https://alias.example.com')", "alias.example.com", "reached alias.example.com:443"},
		{"get('http://port.example.com:8080')", "port.example.com:8080", "reached port.example.com:8080"},
		{
			"again('bücher.example.com', 'xn--bcher-kva.example.com:80')",
			"xn--bcher-kva.example.com\nxn--bcher-kva.example.com:80", "reached xn--bcher-kva.example.com:80",
		},
		{"get('http://wiki.test:8080')", "wiki.test:8080", "reached wiki.test:8080"},
		{"get('http://localhost:" + listed + "')", "listed", "reached localhost:" + listed},
		{"get('http://127.0.0.1:" + listed + "')", "listed", "reached localhost:" + listed},
		{"socket.create_connection(('::ffff:11.0.0.2', 80)).recv(5)", "b'hello'", "reached 11.0.0.2:80"},

		{"get('http://127.0.0.1:" + unlisted + "')", "", "refused 127.0.0.1:" + unlisted},
		{"get('https://secret.example.com')", "", "refused secret.example.com:0 it is not listed"},
		{"get('http://docs.example.com')", "", "refused docs.example.com:0"},
		{"get('http://secretdocs.example.com')", "", "refused secretdocs.example.com:0"},
		{"get('http://api.example.com.secret.test')", "", "refused api.example.com.secret.test:0"},
		{"get('http://api.example.com/redirect')", "", "refused other.example.com:0"},
		{"get('http://api.example.com:8080')", "", "refused api.example.com:8080 it is not listed with that port"},
		{"get('https://port.example.com')", "", "refused file.example.com:443 the connection was used for another name, port.example.com"},
		{"get('http://11.0.0.4', Host='api.example.com')", "", "refused 11.0.0.4:80 it is not listed"},
		{"get('http://0xb000004')", "", "refused 11.0.0.4:80"},
		{"get('http://[::ffff:b00:4]')", "", "refused 11.0.0.4:80"},
		{"get('http://private.test')", "", "refused private.test:80 10.0.0.2 is a private address, and is not listed"},
		{"get('http://wiki.test')", "", "refused wiki.test:80 10.0.0.2 is a private address"},
		{"get('http://absent.example.com')", "", "failed absent.example.com:0"},
		{"again('api.example.com', 'other.example.com')", "api.example.com", "refused api.example.com:80" + otherName},
		{
			"print(trust.wrap_socket(socket.create_connection(('api.example.com', 443)), server_hostname='other.example.com'))",
			"", "refused api.example.com:443" + otherName,
		},
	} {
		outcome := s.run(t, tt.code)
		assert.Equal(t, tt.output, strings.TrimSpace(outcome.Output), "%s: %+v", tt.code, outcome)
		assert.Contains(t, strings.Join(tried(outcome), "\n"), tt.tried, tt.code)
		isRefused := strings.HasPrefix(tt.tried, "refused")
		assert.Equal(t, isRefused, strings.Contains(notesOf(outcome), "A cell may reach only *.docs.example.com, "), "%s: %v", tt.code, outcome.Notes)
	}
	if hasLoopback {
		for _, host := range []string{"", "127.0.0.1"} {
			outcome := s.run(t, fmt.Sprintf("socket.create_server((%q, %s))", host, listed))
			assert.Contains(t, outcome.Error, "Address already in use", "the host's server would get its connections")
		}
	}
}

func TestUsualClientsReachAListedHostAsTheyAre(t *testing.T) {
	t.Parallel()
	python := testenv.Setting(t, "DORMOUSE_TEST_CLIENTS_PYTHON", "Python with requests and httpx")
	testenv.Program(t, "curl")
	testenv.Program(t, "git")
	if inWorld(t, inUserNamespace, withNoNamespaces) == "" {
		return
	}
	s := startFetching(t, kernel.Config{Python: python, Sandbox: kernel.Sandbox{Network: "api.example.com"}})
	s.eval(t, `
import httpx, requests
os.environ.update(dict.fromkeys("SSL_CERT_FILE REQUESTS_CA_BUNDLE CURL_CA_BUNDLE GIT_SSL_CAINFO PIP_CERT".split(), authority))
os.environ.update(PIP_DISABLE_PIP_VERSION_CHECK="1", PIP_RETRIES="0")
def run(*command): print(subprocess.run(command, capture_output=True, text=True).stdout)`)
	for code, want := range map[string]string{
		"requests.get(url).text":                          "api.example.com",
		"httpx.get(url).text":                             "api.example.com",
		"(await httpx.AsyncClient().get(url)).text":       "api.example.com",
		"run('curl', url)":                                "api.example.com",
		"run('git', 'ls-remote', url + '/repo')":          "refs/heads/main",
		"run('pip', 'index', 'versions', 'x', '-i', url)": "x (1.0)",
	} {
		outcome := s.run(t, "url = 'https://api.example.com'\n"+code)
		assert.Contains(t, outcome.Output, want, "%s: %+v", code, outcome)
		assert.Equal(t, []string{"reached api.example.com:443"}, tried(outcome), code)
		assert.Contains(t, notesOf(s.run(t, "url = 'https://secret.example.com'\n"+code)), "refused secret.example.com (it is not listed)", code)
	}
}

func TestRelayedConnections(t *testing.T) {
	t.Parallel()
	if inWorld(t, asRoot) == "" {
		return
	}
	config := kernel.Config{Sandbox: kernel.Sandbox{Network: "*.example.com"}}

	t.Run("the control reaches everything", func(t *testing.T) {
		assert.Equal(t, publicHosts+insideHosts, startIn(t, kernel.Sandbox{Network: kernel.NetworkAll}).eval(t, reachAll))
	})
	t.Run("a download outlives the worker, and the log the kernel", func(t *testing.T) {
		s := startFetching(t, config)
		s.eval(t, "download = opener.open('https://api.example.com/slow')")
		require.NoError(t, s.bench.Close())
		next := open(t, kernel.Config{Dir: s.dir, Sandbox: config.Sandbox})
		var err error
		s.Kernel, err = next.Attach(t.Context(), s.ID())
		require.NoError(t, err)
		assert.Equal(t, "\n8388608", s.eval(t, "get('http://api.example.com/go-on'); len(download.read())"))

		assert.Equal(t, kernel.Unknown, s.run(t, "get('http://last.example.com'); os._exit(1)").Status)
		s.Kernel, err = next.Start(t.Context(), "alice")
		require.NoError(t, err)
		assert.Equal(t, []string{"reached last.example.com:80"}, tried(s.run(t, "pass")))
		assert.Empty(t, s.run(t, "pass").Connections)
	})
	t.Run("a connection that hangs is stopped with its cell", func(t *testing.T) {
		outcome := startIn(t, kernel.Sandbox{}).runCell(t, kernel.Cell{ID: "hangs", Budget: 100 * time.Millisecond, Code: `
full = socket.create_server(("127.0.0.1", 0), backlog=0)
held = [socket.create_connection(full.getsockname()) for _ in range(5)]`})
		assert.Equal(t, kernel.OverBudget, outcome.Status, "%+v", outcome)
	})
	t.Run("a WebSocket passes once the server has switched", func(t *testing.T) {
		assert.Equal(t, "b'a frame'", startFetching(t, config).eval(t, `
c = socket.create_connection(("api.example.com", 80)).makefile("rwb", 0)
c.write(b"GET /echo HTTP/1.1\r\nHost: api.example.com\r\nUpgrade: websocket\r\n\r\n")
http.client.parse_headers(c)
c.write(b"a frame\n")
c.readline().strip()`))
	})
	t.Run("a stream that is cut does not look whole", func(t *testing.T) {
		assert.Contains(t, startFetching(t, config).run(t, "get('http://api.example.com/cut')").Error, "ConnectionResetError")
	})
	t.Run("connections and their log are bounded", func(t *testing.T) {
		s := startFetching(t, config)
		outcome := s.run(t, `
for n in range(600):
    try: socket.gethostbyname(f"secret{n}.test")
    except OSError: pass`)
		assert.Len(t, outcome.Connections, 501)
		assert.Contains(t, notesOf(outcome), "and 496 more")
		outcome = s.run(t, "address = socket.gethostbyname('api.example.com')\nheld = [socket.create_connection((address, 80)) for _ in range(513)]")
		assert.Contains(t, notesOf(outcome), "512 are open already")
	})
}

func TestListedNamesGoThroughTheWorkersProxy(t *testing.T) {
	if os.Getenv(systemVariable) == "" {
		t.Parallel()
	}
	if inWorld(t, asRoot) == "" {
		return
	}
	t.Setenv("HTTP_PROXY", "ana:pass%40word@10.0.0.2:3128")
	t.Setenv("HTTPS_PROXY", "http://ana:pass%40word@10.0.0.2:3128")
	t.Setenv("NO_PROXY", "localhost, .direct.example.com")
	s := startFetching(t, kernel.Config{Sandbox: kernel.Sandbox{Network: "*.example.com"}})
	assert.Equal(t, "absent.example.com\nby proxy: http://absent.example.com/a\na.direct.example.com\n",
		s.eval(t, "get('https://absent.example.com'); get('http://absent.example.com/a'); get('http://a.direct.example.com')"))
	assert.Contains(t, notesOf(s.run(t, "get('https://banned.example.com')")), "the worker's proxy: it answered 403 Forbidden")
	assert.NotContains(t, s.eval(t, "import gc; print(os.environ, [d for d in gc.get_objects() if type(d) is dict and 'login' in d])"), "ana:")

	assert.False(t, s.Outdated())
	t.Setenv("HTTPS_PROXY", "socks5://10.0.0.2")
	assert.True(t, s.Outdated())
	_, err := s.bench.CheckSandbox()
	assert.ErrorContains(t, err, "change HTTPS_PROXY")
}

func TestNameServerSurvivesAnyQuery(t *testing.T) {
	t.Parallel()
	assert.Equal(t, "True", start(t).eval(t, `
import random, re, socket, types
from _dormouse import name_server, network_rules
names = []
log = types.SimpleNamespace(add=lambda status, name, *_: names.append(name))
server = name_server.NameServer(network_rules.Rules({"web": False, "entries": []}), None, log)
dice = random.Random(1)
for _ in range(2000):
    query = bytearray(b"id\1\0\0\1\0\0\0\0\0\0\3www\7example\3com\0\0\1\0\1")
    query[dice.randrange(len(query))] = dice.randrange(256)
    cell, ours = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with cell, ours:
        cell.send(query[: dice.choice([None, dice.randrange(len(query))])])
        cell.shutdown(socket.SHUT_WR)
        server.serve(ours)
len(names) > 100 and all(re.fullmatch(r"[\w.?-]*", name, re.ASCII) for name in names)`))
}
