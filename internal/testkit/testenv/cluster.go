package testenv

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Cluster is what deploy/cluster runs: Temporal on PostgreSQL, MongoDB and workers, each a part that
// has a folder in Dir.
type Cluster struct {
	Dir string
	// Address is Temporal's, and Store is the MongoDB URL.
	Address, Store string
	// Env is the environment of the parts that start from now on.
	Env Env

	script string
	// reaper kills every part once its input ends, which it does even if this process is killed. It
	// then removes the folders, and a kernel ends with its folder.
	reaper  *exec.Cmd
	release io.Closer
}

// NewCluster returns a cluster of which no part runs yet, and that ends with the test, or calls [Missing].
func NewCluster(t testing.TB) *Cluster {
	t.Helper()
	for _, name := range []string{"temporal", "temporal-server", "temporal-sql-tool", "mongod"} {
		Program(t, name)
	}
	if debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); len(debian) == 0 { // The pattern is valid.
		Program(t, "initdb")
	}
	c, err := PrepareCluster()
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, c.Close()) })
	return c
}

// PrepareCluster is [NewCluster] for benchmarks. The caller closes the cluster.
func PrepareCluster() (*Cluster, error) {
	root, err := moduleRoot()
	if err != nil {
		return nil, err
	}
	ports := make([]int, 10)
	for i := range ports {
		ports[i], err = freePort()
		if err != nil {
			return nil, err
		}
	}
	env, err := newEnv()
	if err != nil {
		return nil, err
	}
	c := &Cluster{
		Dir: filepath.Join(env.Home(), "c"), Address: loopback(ports[0]), Store: "mongodb://" + loopback(ports[1]) + "/dormouse",
		script: filepath.Join(root, "deploy", "cluster"),
	}
	c.Env = env.With("CLUSTER_DIR="+c.Dir, "CLUSTER_PORTS="+strings.Trim(fmt.Sprint(ports), "[]"))
	if err := os.Chmod(env.Home(), 0o711); err != nil { //nolint:gosec // PostgreSQL may run as another user.
		return nil, err
	}
	c.reaper = exec.Command("sh", "-c", `cat; "$0" kill && rm -rf "$1"`, c.script, env.Home())
	c.reaper.Env, c.reaper.SysProcAttr = c.Env, &syscall.SysProcAttr{Setpgid: true} // Out of Ctrl-C's reach.
	c.release, err = c.reaper.StdinPipe()
	if err != nil {
		return nil, err
	}
	return c, c.reaper.Start()
}

// Do runs a command of deploy/cluster, such as "start" and some parts.
func (c *Cluster) Do(command string, parts ...string) error {
	script := exec.Command(c.script, append([]string{command}, parts...)...)
	script.Env, script.Dir = c.Env, "/"
	script.SysProcAttr = endWithParent() // Or it could start a part behind the reaper's back.
	if output, err := script.CombinedOutput(); err != nil {
		return fmt.Errorf("deploy/cluster %s %v: %w\n%s", command, parts, err, output)
	}
	return nil
}

// Folder holds a part's data.
func (c *Cluster) Folder(part string) string { return filepath.Join(c.Dir, part) }

// PID is the process id that a part was started with.
func (c *Cluster) PID(part string) (int, error) {
	text, err := os.ReadFile(c.Folder(part) + ".pid")
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(strings.TrimSpace(string(text)))
}

// Log is what a part has written since it last started.
func (c *Cluster) Log(part string) string {
	text, _ := os.ReadFile(c.Folder(part) + ".log") // It may never have started.
	return string(text)
}

// Close kills every part, and removes the folders. The workers' kernels end within two seconds.
func (c *Cluster) Close() error {
	return errors.Join(c.release.Close(), c.reaper.Wait())
}
