package e2e_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/converter"
	"google.golang.org/protobuf/proto"

	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
	"github.com/dormouse/dormouse/seal"
	"github.com/dormouse/dormouse/store/sqlite"
	"github.com/dormouse/dormouse/worker"
)

var oldKey, newKey = strings.Repeat("01", 32), strings.Repeat("02", 32)

func (u user) with(variables ...string) user { return user{u.t, u.env.With(variables...), u.session} }

func TestATemporalBehindTLSAndAnAPIKey(t *testing.T) {
	t.Parallel()
	u := newUser(t, says("through the gate"), ends)
	authority := issue(t, nil, time.Hour)
	good, expired, stranger := issue(t, authority, time.Hour), issue(t, authority, -time.Hour), issue(t, nil, time.Hour)
	gate := startGate(t, shared.engine.Address, good, authority)

	file := filepath.Join(t.TempDir(), "temporal.toml")
	require.NoError(t, os.WriteFile(file, fmt.Appendf(nil, `
[profile.prod]
address = %[1]q
api_key = %[2]q
tls = { server_ca_cert_path = %[3]q, client_cert_path = %[4]q, client_key_path = %[5]q }
[profile.bare]
address = %[1]q
`, gate, gateKey, authority.file, good.file, good.keyFile), 0o600))
	model := "DORMOUSE_MODEL=" + u.env.Get("DORMOUSE_MODEL")
	u.env = testenv.NewEnv(t).With("TEMPORAL_CONFIG_FILE="+file, "DORMOUSE_PROFILE=prod", "DORMOUSE_TASK_QUEUE="+u.session, model, "OPENAI_BASE_URL="+shared.model.URL)

	first := u.with("DORMOUSE_PROFILE=", "TEMPORAL_PROFILE=prod").start("worker")
	first.WaitReady(t)
	run := u.expect(0, "run", "--session", u.session, "go")
	assert.Contains(t, run.Stdout, "through the gate")
	assert.NotContains(t, run.Stderr, "warning: worker")
	assert.Regexp(t, `ok +engine +`+gate, testenv.Run(t, u.env, "doctor").Stdout)

	t.Run("another store and another key are noticed", func(t *testing.T) {
		odd := user{t, u.env, u.session}.with("DORMOUSE_DATA_DIR="+t.TempDir(), "DORMOUSE_PAYLOAD_KEY="+newKey)
		both := fmt.Sprintf(`(?s)worker %d@.* has another store.*lacks payload key`, first.PID())
		assert.Regexp(t, both, odd.expect(0, "ls").Stderr)
		assert.Regexp(t, `warn +engine +`+both, testenv.Run(t, odd.env, "doctor").Stdout)
		second := odd.start("worker")
		second.WaitReady(t)
		second.WaitFor(t, "has another store")
	})

	bare, trust := "DORMOUSE_PROFILE=bare", "TEMPORAL_TLS_SERVER_CA_CERT_PATH="+authority.file
	presents := func(c *certificate) []string {
		return []string{"TEMPORAL_TLS_CLIENT_CERT_PATH=" + c.file, "TEMPORAL_TLS_CLIENT_KEY_PATH=" + c.keyFile}
	}
	for want, variables := range map[string][]string{
		"it speaks TLS":                             {bare},
		"it does not speak TLS":                     {"DORMOUSE_ADDRESS=" + shared.engine.Address},
		"its certificate is not trusted":            {bare, "TEMPORAL_TLS=true"},
		"its certificate is for another name":       {"TEMPORAL_TLS_SERVER_NAME=other"},
		"its certificate expired at":                {"DORMOUSE_ADDRESS=" + startGate(t, shared.engine.Address, expired, authority)},
		"it wants a client certificate":             {bare, trust},
		"the client certificate expired at":         presents(expired),
		"it does not accept the client certificate": presents(stranger),
		"private key does not match":                {"TEMPORAL_TLS_CLIENT_KEY_PATH=" + stranger.keyFile},
		"it refuses the API key":                    {"TEMPORAL_API_KEY=" + gateKey + "-of-old"},
		"set TEMPORAL_API_KEY, or use":              append(presents(good), bare, trust),
		"add --profile prod":                        {"DORMOUSE_PROFILE=", "TEMPORAL_PROFILE=prod", "TEMPORAL_ADDRESS=" + shared.engine.Address, "DORMOUSE_ADDRESS=" + gate},
	} {
		t.Run(want, func(t *testing.T) {
			result := testenv.Run(t, u.env.With(variables...), "worker")
			assert.NotZero(t, result.Code)
			assert.Contains(t, result.Stderr, want)
			assert.NotContains(t, result.Stderr, "waiting up to")
			assert.NotContains(t, result.Stderr, gateKey)
		})
	}
}

// history returns a workflow's events as Temporal stores them, and the newest failure of a task.
func history(t *testing.T, c client.Client, id string) (stored, failure string) {
	t.Helper()
	var all strings.Builder
	for events := c.GetWorkflowHistory(t.Context(), id, "", false, enums.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT); events.HasNext(); {
		event, err := events.Next()
		require.NoError(t, err)
		data, err := proto.Marshal(event)
		require.NoError(t, err)
		all.Write(data)
		if failed := event.GetWorkflowTaskFailedEventAttributes(); failed != nil {
			failure = failed.GetFailure().GetMessage()
		}
	}
	return all.String(), failure
}

// Each text that must stay secret has "hush" in it.
func TestAPayloadKeyLeavesNoTextInHistory(t *testing.T) {
	t.Parallel()
	model := modeltest.New(t, func(r modeltest.Request) modeltest.Reply {
		switch last := r.Last().Content; {
		case last == "go":
			return sleeps
		case last == "hush, work":
			return modeltest.Code(`print("hush observed"); await local.send("hush said"); await runtime.wait(3600, reason="hush reason")`)
		case strings.Contains(last, "hush, fail"):
			return modeltest.Refusal(400, "hush refused")
		case strings.Contains(last, "Woken by a signal"):
			_, wake, _ := strings.Cut(last, "Woken by")
			return says("Woken by" + wake)
		}
		return ends
	})
	other := httptest.NewServer(http.NotFoundHandler()) // The CLI's settings must not lead the embedded engine here.
	defer other.Close()
	engine := testenv.Serve(t, testenv.Options{Env: []string{
		"DORMOUSE_PAYLOAD_KEY=" + oldKey, "TEMPORAL_ADDRESS=" + other.Listener.Addr().String(), "TEMPORAL_API_KEY=" + gateKey,
	}})
	plain, err := client.Dial(client.Options{HostPort: engine.Address, Logger: testenv.Silent})
	require.NoError(t, err)
	defer plain.Close()
	said := func(u user) string {
		until(t, "the turn completes", func() bool { return u.show().Status == "completed" })
		return u.expect(0, "show", u.session).Stdout
	}

	state, err := os.ReadFile(filepath.Join(engine.DataDir, "engine.json"))
	require.NoError(t, err)
	assert.NotRegexp(t, oldKey+"|"+gateKey, string(state))
	embedded := user{t, engine.Env.With("DORMOUSE_PAYLOAD_KEY="), "any"}
	assert.Contains(t, embedded.expect(2, "wake", "any", "hush").Stderr, "the running engine encrypts with payload key")

	// The rest is on a task queue of its own, whose workers come and go.
	env := testenv.NewEnv(t).With("DORMOUSE_ADDRESS="+engine.Address, "DORMOUSE_TASK_QUEUE=own", "DORMOUSE_MODEL=openai/any", "OPENAI_BASE_URL="+model.URL)
	var running *testenv.Process
	stopWorker := func() { running.Signal(t, syscall.SIGTERM); running.Wait(t) }
	startWorker := func(keys string) {
		running = testenv.Start(t, env.With("DORMOUSE_PAYLOAD_KEY="+keys), "worker")
		running.WaitReady(t)
	}

	// A session from before the key gets a wake that a worker with no key leaves alone.
	startWorker("")
	early := user{t, env, "early"}
	early.sleep()
	keyed := early.with("DORMOUSE_PAYLOAD_KEY=" + oldKey)
	assert.Contains(t, keyed.expect(0, "wake", "early", "hush, wake up").Stderr, "lacks payload key")
	running.WaitFor(t, "which this process lacks")
	awaitRefusal := func(id string) {
		until(t, "the task is handed back", func() bool {
			_, failure := history(t, plain, id)
			return strings.Contains(failure, "which this process lacks")
		})
	}
	awaitRefusal("early")
	stopWorker()

	startWorker(newKey + "," + oldKey)
	keyed = keyed.with("DORMOUSE_PAYLOAD_KEY=" + newKey + "," + oldKey)
	assert.Contains(t, said(keyed), "Woken by a signal: hush, wake up")

	// A prompt, code, speech, a timer's summary and a failure.
	keyed.session = "secret"
	keyed.expect(0, "run", "--session", "secret", "--detach", "hush, work")
	until(t, "the agent sleeps", func() bool { return strings.Contains(testenv.Run(t, keyed.env, "why", "secret").Stdout, "hush reason") })
	keyed.expect(0, "schedule", "add", "secret", "--every", "1h", "hush, hourly")
	assert.Contains(t, keyed.expect(0, "schedule", "ls", "--json").Stdout, "hush, hourly")
	assert.Contains(t, keyed.expect(1, "run", "--session", "secret", "hush, fail").Stderr, "hush refused")
	assert.Contains(t, early.expect(1, "schedule", "ls").Stderr, "which this process lacks")

	// Plain payloads, as the Temporal CLI sends them.
	_, err = plain.ExecuteWorkflow(t.Context(), client.StartWorkflowOptions{ID: "cli", TaskQueue: "own"}, "AgentTurn", object{"prompt": "go"})
	require.NoError(t, err)
	keyed.session = "cli"
	until(t, "the agent sleeps", func() bool { return strings.Contains(testenv.Run(t, keyed.env, "why", "cli").Stdout, "the build") })
	require.NoError(t, plain.SignalWorkflow(t.Context(), "cli", "", "wake", "in the clear"))
	assert.Contains(t, said(keyed), "Woken by a signal: in the clear")

	for id, readable := range map[string]string{"early": "the build", "secret": "RunCell", "cli": "in the clear"} {
		stored, _ := history(t, plain, id)
		assert.Contains(t, stored, readable)
		assert.NotContains(t, stored, "hush", id)
	}

	t.Run("a codec server shows the Temporal CLI the text", func(t *testing.T) {
		keys, err := seal.Parse(newKey)
		require.NoError(t, err)
		codec := httptest.NewServer(converter.NewPayloadCodecHTTPHandler(keys))
		defer codec.Close()
		shown := temporalCLI{t, engine.Address, "secret"}.workflow("show", "--detailed", "--codec-endpoint", codec.URL)
		for _, text := range []string{"hush, work", "hush said", "hush reason", "hush refused"} {
			assert.Contains(t, shown, text)
		}
	})

	t.Run("a library's worker that knows of no keys takes nothing for bad input", func(t *testing.T) {
		dir := t.TempDir()
		db, err := sqlite.Open(t.Context(), filepath.Join(dir, "store.db"))
		require.NoError(t, err)
		defer db.Close()
		w, err := worker.New(plain, db, worker.Config{DataDir: dir, TaskQueue: "library", Logger: testenv.Silent})
		require.NoError(t, err)
		require.NoError(t, w.Start())
		defer w.Stop()
		keyed.expect(0, "run", "--task-queue", "library", "--session", "guarded", "--detach", "hush")
		awaitRefusal("guarded")
	})
}

// A certificate is in memory and in two PEM files.
type certificate struct {
	tls.Certificate
	file, keyFile string
}

// issue makes a certificate for loopback that lasts so much longer. With no issuer it is an authority's.
func issue(t *testing.T, issuer *certificate, lasts time.Duration) *certificate {
	t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: rand.Text()}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-24 * time.Hour), NotAfter: time.Now().Add(lasts),
		IsCA: issuer == nil, BasicConstraintsValid: true,
	}
	signer := tls.Certificate{Leaf: template, PrivateKey: private}
	if issuer != nil {
		signer = issuer.Certificate
	}
	der, err := x509.CreateCertificate(rand.Reader, template, signer.Leaf, public, signer.PrivateKey)
	require.NoError(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	require.NoError(t, err)

	dir := t.TempDir()
	c := &certificate{file: filepath.Join(dir, "cert.pem"), keyFile: filepath.Join(dir, "key.pem")}
	require.NoError(t, os.WriteFile(c.file, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o600))
	require.NoError(t, os.WriteFile(c.keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600))
	c.Certificate, err = tls.LoadX509KeyPair(c.file, c.keyFile)
	require.NoError(t, err)
	return c
}

const gateKey = "the-api-key"

// startGate puts a proxy before a Temporal, and returns its address. It wants a client certificate
// from the authority, and gateKey.
func startGate(t *testing.T, temporal string, own, authority *certificate) string {
	t.Helper()
	quiet := log.New(io.Discard, "", 0)
	backend := &http.Transport{Protocols: new(http.Protocols)}
	backend.Protocols.SetUnencryptedHTTP2(true)
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: temporal})
	proxy.Transport, proxy.ErrorLog = backend, quiet
	gate := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if key := r.Header.Get("Authorization"); key != "Bearer "+gateKey {
			w.Header().Set("Content-Type", "application/grpc")
			w.Header().Set("Grpc-Status", "16")
			w.Header().Set("Grpc-Message", "unknown key "+key)
			return
		}
		proxy.ServeHTTP(w, r)
	}))
	gate.EnableHTTP2, gate.Config.ErrorLog = true, quiet
	gate.TLS = &tls.Config{Certificates: []tls.Certificate{own.Certificate}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: x509.NewCertPool()}
	gate.TLS.ClientCAs.AddCert(authority.Leaf)
	gate.StartTLS()
	t.Cleanup(func() { gate.Close(); backend.CloseIdleConnections() })
	return gate.Listener.Addr().String()
}
