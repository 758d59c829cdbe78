package testenv

import (
	"errors"
	"os"
	"os/exec"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Mongod is a real MongoDB server on loopback, with a scratch folder for its data.
type Mongod struct {
	// URL names no database.
	URL string

	dir     string
	process *Process
}

// Mongo starts a standalone mongod that ends with the test, or calls [Missing]. More flags may be given.
func Mongo(t testing.TB, args ...string) *Mongod {
	t.Helper()
	Program(t, "mongod")
	m, err := StartMongo(args...)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, m.Close()) })
	return m
}

// StartMongo is [Mongo] for a server that tests share. The caller closes it.
func StartMongo(args ...string) (*Mongod, error) {
	path, err := exec.LookPath("mongod")
	if err != nil {
		return nil, err
	}
	port, err := freePort()
	if err != nil {
		return nil, err
	}
	m := &Mongod{URL: "mongodb://" + loopback(port)}
	m.dir, err = os.MkdirTemp("", "mongod")
	if err != nil {
		return nil, err
	}
	m.process, err = spawn(path, Env{"HOME=" + m.dir}, append([]string{
		"--dbpath", m.dir, "--bind_ip", "127.0.0.1", "--port", strconv.Itoa(port), "--nounixsocket", "--quiet",
		"--wiredTigerCacheSizeGB", "0.5", "--setParameter", "diagnosticDataCollectionEnabled=false",
	}, args...)...)
	if err == nil {
		err = m.process.await("Waiting for connections", &m.process.stdout)
	}
	if err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return m, nil
}

// Close kills the server, which is quicker than to stop it, and removes its data.
func (m *Mongod) Close() error {
	if m.process != nil {
		m.process.Kill()
	}
	return os.RemoveAll(m.dir)
}

// OrchestratorPython returns an interpreter with llm-unified-orchestrator, as far as its repository
// and models need, or calls [Missing].
func OrchestratorPython(t testing.TB) string {
	t.Helper()
	return Setting(t, "DORMOUSE_TEST_ORCHESTRATOR_PYTHON", "Python with llm-unified-orchestrator")
}
