//go:build linux

package kernel_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

// No connection is made here: the judgement is a pure function.
func TestWebAllowsOnlyPublicAddressesAndTheResolver(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.eval(t, `
from ipaddress import ip_address as ip
from _dormouse.broker_network import allows
def allowed(addresses, port):
    own = {ip("11.0.0.1"), ip("2600::1")}
    print(*(a for a in addresses.split() if allows(ip(a), port, {ip("127.0.0.53")}, own.__contains__)))`)
	const (
		public = "1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 169.255.0.0 172.15.255.255 172.32.0.0 223.255.255.255 " +
			"2600::2 ::ffff:11.0.0.2 64:ff9b::11.0.0.2"
		inside = "0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.0 100.127.255.255 127.0.0.1 127.255.255.254 168.63.129.16 169.254.169.254 172.16.0.0 " +
			"172.31.255.255 192.0.0.192 192.168.1.1 198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255 11.0.0.1 " +
			":: ::1 ::127.0.0.1 ::ffff:127.0.0.1 ::ffff:0.0.0.0 ::ffff:10.0.0.1 ::ffff:11.0.0.1 ::ffff:0:10.0.0.1 64:ff9b::10.0.0.1 " +
			"64:ff9b::11.0.0.1 64:ff9b:1::1 2001::1 2002:a00:1:: fc00::1 fd00:ec2::254 fe80::1 fec0::1 ff02::1 2600::1"
		resolver = "127.0.0.53 ::ffff:127.0.0.53"
	)
	for port, want := range map[int]string{80: public, 443: public, 53: public + " " + resolver, 22: "", 7233: ""} {
		got := s.eval(t, fmt.Sprintf("allowed(%q, %d)", public+" "+inside+" "+resolver, port))
		assert.Equal(t, want, strings.TrimSpace(got), "port %d", port)
	}
}

// twoHosts runs in a network namespace that leads nowhere. It joins a second one to it, in which the
// server "$1" runs, and then runs the other arguments as a command.
const twoHosts = `set -e
ip link set lo up
mount -t tmpfs tmpfs /run
mount --bind "$RESOLV" /etc/resolv.conf
ip netns add far
ip link add near type veth peer name far netns far
for a in 11.0.0.1/24 11.0.0.3/24 10.0.0.1/24 100.64.0.1/24 169.254.7.1/24; do ip addr add $a dev near; done
for a in 11.0.0.2/24 10.0.0.2/24 100.64.0.2/24 169.254.7.2/24; do ip -n far addr add $a dev far; done
for a in 2600::1/64 fd00::1/64; do ip addr add $a dev near nodad; done
for a in 2600::2/64 fd00::2/64; do ip -n far addr add $a dev far nodad; done
ip link set near up
ip -n far link set far up
ip netns exec far "$DORMOUSE_TEST_PYTHON" -c "$1"
shift
exec "$@"`

// farServer greets on port 80. On port 53 it says that public.test is 11.0.0.2, and that any other
// name is 10.0.0.2. It goes on in the background until the test's process ends.
const farServer = `
import os, select, socket, struct
web, dns = (socket.create_server(("", port), family=socket.AF_INET6, dualstack_ipv6=True) for port in (80, 53))
test = os.pidfd_open(os.getppid())
if os.fork():
    os._exit(0)
while test not in (ready := select.select([web, dns, test], [], [])[0]):
    with ready[0].accept()[0] as c:
        if ready[0] is web:
            c.sendall(b"hello")
        elif query := c.recv(1000)[2:]:
            address = socket.inet_aton("11.0.0.2" if b"public" in query else "10.0.0.2")
            reply = query[:2] + struct.pack(">5H", 0x8180, 1, 1, 0, 0) + query[12:] + struct.pack(">3HIH", 0xC00C, 1, 1, 0, 4) + address
            c.sendall(struct.pack(">H", len(reply)) + reply)
`

func TestWebReachesPublicAddressesAndNoOthers(t *testing.T) {
	t.Parallel()
	if os.Getenv("RESOLV") == "" {
		rerunBetweenTwoHosts(t)
		return
	}
	listen(t, "tcp", ":80")
	const reach = `
def reached(hosts):
    for host in hosts.split():
        try:
            socket.create_connection((socket.gethostbyname(host) if host.endswith("test") else host, 80)).close()
            print(host, end=" ")
        except PermissionError:
            pass`
	const public = "11.0.0.2 ::ffff:11.0.0.2 2600::2 public.test "
	const inside = "127.0.0.1 127.1.2.3 localhost 0.0.0.0 2130706433 ::1 :: ::ffff:127.0.0.1 11.0.0.1 11.0.0.3 ::ffff:11.0.0.1 2600::1 " +
		"10.0.0.2 ::ffff:10.0.0.2 100.64.0.2 169.254.7.2 fd00::2 private.test "
	all := fmt.Sprintf("%s\nreached(%q)", reach, public+inside)
	assert.Equal(t, public+inside, startIn(t, kernel.Sandbox{Network: kernel.NetworkAll}).eval(t, "os.environ['RES_OPTIONS'] = 'use-vc'"+all), "the control")

	s := startIn(t, kernel.Sandbox{Network: kernel.NetworkWeb})
	assert.Equal(t, public, s.eval(t, all))
	assert.Equal(t, public, s.eval(t, fmt.Sprintf("_ = subprocess.run([sys.executable, '-c', %q])", "import socket"+all)), "from a child")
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
}

func rerunBetweenTwoHosts(t *testing.T) {
	t.Helper()
	testenv.Program(t, "ip")
	if os.Geteuid() != 0 || systemABI(t) < 4 {
		testenv.Missing(t, "only root can make the networks, and only Landlock ABI 4 has --network web")
	}
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), "sh", "-c", twoHosts, "sh", farServer, self, "-test.v", "-test.run", "^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), "DORMOUSE_TEST_PYTHON="+sharedFixture(t).python,
		"RESOLV="+plant(t, filepath.Join(t.TempDir(), "resolv.conf"), "nameserver 10.0.0.2\n"))
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS}
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	assert.Contains(t, string(out), "--- PASS: "+t.Name())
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

func TestCellHasItsOwnLoopback(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		testenv.Missing(t, "only root is sure to have network namespaces")
	}
	eachABI(t, func(t *testing.T, sandbox kernel.Sandbox) { startIn(t, sandbox).eval(t, ownServers) })
}
