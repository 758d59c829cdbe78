//go:build linux

package kernel_test

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/pem"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/sys/unix"

	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

// The tests of the network run in a world of two hosts, which leads nowhere else. The test's process
// runs again inside it to serve as the far host, and that one runs again for each kind of system.

const (
	worldVariable  = "DORMOUSE_TEST_WORLD" // the folder of its files
	systemVariable = "DORMOUSE_TEST_SYSTEM"

	asRoot           = "as root"
	inUserNamespace  = "with user namespaces"
	withNoNamespaces = "with no namespaces"
)

// twoHosts runs in a new network namespace. It joins a second one to it, and runs its arguments as a command.
const twoHosts = `set -e
ip link set lo up
mount -t tmpfs tmpfs /run
mount --bind "$DORMOUSE_TEST_WORLD/resolv.conf" /etc/resolv.conf
mount --bind "$DORMOUSE_TEST_WORLD/hosts" /etc/hosts
ip netns add far
ip link add near type veth peer name far netns far
for a in 11.0.0.1/24 11.0.0.3/24 10.0.0.1/24 100.64.0.1/24 169.254.7.1/24; do ip addr add $a dev near; done
for a in 11.0.0.2/24 11.0.0.4/24 11.0.0.5/24 10.0.0.2/24 100.64.0.2/24 169.254.7.2/24; do ip -n far addr add $a dev far; done
for a in 2600::1/64 fd00::1/64; do ip addr add $a dev near nodad; done
for a in 2600::2/64 fd00::2/64; do ip -n far addr add $a dev far nodad; done
ip link set near up
ip -n far link set far up
exec "$@"`

// noNamespaces runs in a user namespace, and sets that one's own limits.
const noNamespaces = `for kind in user net mnt; do echo 0 >/proc/sys/user/max_${kind}_namespaces || exit; done; exec "$@"`

// inWorld returns the system that this process is to test, or "" once other processes have tested them all.
func inWorld(t *testing.T, systems ...string) string {
	t.Helper()
	if system := os.Getenv(systemVariable); system != "" {
		return system
	}
	if os.Getenv(worldVariable) == "" {
		enterWorld(t)
		return ""
	}
	listen(t, "tcp", ":80")
	serveFarHost(t)
	var wg sync.WaitGroup
	for _, system := range systems {
		script, attributes := `exec "$@"`, new(syscall.SysProcAttr)
		switch system {
		case inUserNamespace:
			attributes = asUser(1000)
		case withNoNamespaces:
			script, attributes = noNamespaces, asUser(0)
		}
		wg.Go(func() { rerun(t, script, attributes, systemVariable+"="+system) })
	}
	wg.Wait()
	return ""
}

func asUser(id int) *syscall.SysProcAttr {
	same := []syscall.SysProcIDMap{{ContainerID: id, HostID: 0, Size: 1}}
	return &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER, UidMappings: same, GidMappings: same}
}

func enterWorld(t *testing.T) {
	t.Helper()
	testenv.Program(t, "ip")
	if os.Geteuid() != 0 {
		testenv.Missing(t, "only root can make the networks")
	}
	machine, err := os.Hostname()
	require.NoError(t, err)
	dir := t.TempDir()
	plant(t, filepath.Join(dir, "resolv.conf"), "nameserver 10.0.0.2\nsearch corp.test\n")
	plant(t, filepath.Join(dir, "hosts"), "127.0.0.1 localhost\n::1 localhost\n11.0.0.5 file.example.com alias.example.com port.example.com\n10.0.0.1 "+machine+"\n")
	rerun(t, twoHosts, &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS},
		worldVariable+"="+dir, "DORMOUSE_TEST_PYTHON="+sharedFixture(t).python, "HTTP_PROXY=", "HTTPS_PROXY=", "http_proxy=", "https_proxy=")
}

// rerun runs this test in another process, by way of a script.
func rerun(t *testing.T, script string, attributes *syscall.SysProcAttr, variables ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", "-c", script, "sh", os.Args[0], "-test.v", "-test.run", "^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), variables...)
	cmd.SysProcAttr = attributes
	out, err := cmd.CombinedOutput()
	assert.True(t, err == nil && bytes.Contains(out, []byte("--- PASS: "+t.Name())), "%s: %v\n%s", variables[0], err, out)
}

// serveFarHost fails the test if a name with "secret" in it, or a request for other.example.com, ever arrives.
func serveFarHost(t *testing.T) {
	t.Helper()
	goOn := make(chan struct{})
	site := http.NewServeMux()
	site.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		assert.NotEqual(t, "other.example.com", r.Host)
		_, _ = io.WriteString(w, r.Host)
	})
	site.Handle("/redirect", http.RedirectHandler("http://other.example.com", http.StatusFound))
	site.HandleFunc("/repo/info/refs", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, strings.Repeat("a", 40)+"\trefs/heads/main\n")
	})
	site.Handle("/repo/HEAD", http.NotFoundHandler())
	site.HandleFunc("/x/", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `<!DOCTYPE html><a href="x-1.0.tar.gz">x-1.0.tar.gz</a>`)
	})
	site.HandleFunc("/go-on", func(http.ResponseWriter, *http.Request) { close(goOn) })
	site.HandleFunc("/slow", func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).Flush()
		select {
		case <-goOn:
			_, _ = w.Write(make([]byte, 8<<20))
		case <-r.Context().Done():
		}
	})
	site.HandleFunc("/echo", func(w http.ResponseWriter, _ *http.Request) {
		conn := hijack(t, w, "HTTP/1.1 101 Switching Protocols\r\n\r\n")
		_, _ = io.Copy(conn, conn)
		_ = conn.Close()
	})
	site.HandleFunc("/cut", func(w http.ResponseWriter, _ *http.Request) {
		conn := hijack(t, w, "HTTP/1.0 200 OK\r\n\r\nthe start")
		_ = conn.(*net.TCPConn).SetLinger(0)
		_ = conn.Close()
	})

	secure := serveFar(t, "11.0.0.4:443", site)
	secure.StartTLS()
	plant(t, os.Getenv(worldVariable)+"/authority.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw})))
	serveFar(t, "11.0.0.5:443", site).StartTLS()
	for _, address := range []string{"11.0.0.4:80", "11.0.0.5:80", ":8080"} {
		serveFar(t, address, site).Start()
	}
	serveFar(t, "10.0.0.2:3128", proxyTo(t, secure)).Start()
	for _, address := range []string{"11.0.0.2", "10.0.0.2", "100.64.0.2", "169.254.7.2", "[2600::2]", "[fd00::2]"} {
		accept(t, address+":80", func(conn net.Conn) { _, _ = io.WriteString(conn, "hello") })
	}
	serveNames(t)
}

func hijack(t *testing.T, w http.ResponseWriter, answer string) net.Conn {
	conn, _, err := http.NewResponseController(w).Hijack()
	assert.NoError(t, err)
	_, _ = io.WriteString(conn, answer)
	return conn
}

// proxyTo is a company's proxy, which leads every tunnel to one server.
func proxyTo(t *testing.T, server *httptest.Server) http.HandlerFunc {
	login := "Basic " + base64.StdEncoding.EncodeToString([]byte("ana:pass@word"))
	return func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Header.Get("Proxy-Authorization") != login || strings.HasPrefix(r.Host, "banned"):
			w.WriteHeader(http.StatusForbidden)
		case r.Method != http.MethodConnect:
			_, _ = io.WriteString(w, "by proxy: "+r.RequestURI)
		default:
			far, err := new(net.Dialer).DialContext(r.Context(), "tcp", server.Listener.Addr().String())
			if !assert.NoError(t, err) {
				return
			}
			near := hijack(t, w, "HTTP/1.1 200 OK\r\n\r\n")
			go func() { _, _ = io.Copy(far, near); _ = far.Close() }()
			_, _ = io.Copy(near, far)
			_ = near.Close()
		}
	}
}

func serveNames(t *testing.T) {
	answer := func(query []byte) []byte {
		var m dnsmessage.Message
		assert.NoError(t, m.Unpack(query))
		question := m.Questions[0]
		name := question.Name.String()
		assert.NotContains(t, name, "secret")
		address := [4]byte{10, 0, 0, 2}
		switch {
		case strings.HasPrefix(name, "absent"):
			m.RCode = dnsmessage.RCodeNameError
		case strings.HasPrefix(name, "public"):
			address = [4]byte{11, 0, 0, 2}
		case strings.HasSuffix(name, ".example.com."):
			address = [4]byte{11, 0, 0, 4}
		}
		m.Response, m.RecursionAvailable = true, true
		if question.Type == dnsmessage.TypeA && m.RCode == dnsmessage.RCodeSuccess {
			header := dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class}
			m.Answers = []dnsmessage.Resource{{Header: header, Body: &dnsmessage.AResource{A: address}}}
		}
		reply, _ := m.Pack()
		return reply
	}
	accept(t, "10.0.0.2:53", func(conn net.Conn) {
		var size uint16
		for binary.Read(conn, binary.BigEndian, &size) == nil {
			query, _ := io.ReadAll(io.LimitReader(conn, int64(size)))
			reply := answer(query)
			_, _ = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...))
		}
	})
	udp := onFarHost(t, func() (net.PacketConn, error) {
		return new(net.ListenConfig).ListenPacket(t.Context(), "udp", "10.0.0.2:53")
	})
	go func() {
		query := make([]byte, 512)
		for {
			n, from, err := udp.ReadFrom(query)
			if err != nil {
				return
			}
			_, _ = udp.WriteTo(answer(query[:n]), from)
		}
	}()
}

func listenFar(t *testing.T, address string) net.Listener {
	return onFarHost(t, func() (net.Listener, error) { return new(net.ListenConfig).Listen(t.Context(), "tcp", address) })
}

func serveFar(t *testing.T, address string, handler http.Handler) *httptest.Server {
	server := &httptest.Server{Listener: listenFar(t, address), Config: &http.Server{Handler: handler, ReadHeaderTimeout: waitLimit}}
	t.Cleanup(server.Close)
	return server
}

func accept(t *testing.T, address string, serve func(net.Conn)) {
	listener := listenFar(t, address)
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() { serve(conn); _ = conn.Close() }()
		}
	}()
}

// onFarHost makes a socket on a thread that enters the far host's network, and ends there.
func onFarHost[S io.Closer](t *testing.T, makeSocket func() (S, error)) (socket S) {
	t.Helper()
	far, err := os.Open("/run/netns/far")
	require.NoError(t, err)
	defer far.Close()
	var wg sync.WaitGroup
	wg.Go(func() {
		runtime.LockOSThread()
		err = unix.Setns(int(far.Fd()), unix.CLONE_NEWNET)
		if err == nil {
			socket, err = makeSocket()
		}
	})
	wg.Wait()
	require.NoError(t, err)
	t.Cleanup(func() { _ = socket.Close() })
	return socket
}
