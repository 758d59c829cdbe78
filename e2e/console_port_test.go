package e2e_test

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

// consoleURL runs the console command, and returns the address that it gives.
func (u user) consoleURL(args ...string) string {
	u.t.Helper()
	return parse[object](u.t, u.expect(0, append([]string{"console", "--json"}, args...)...).Stdout)["url"].(string)
}

func TestConsoleCommandOpensABrowserAtTheSession(t *testing.T) {
	t.Parallel()
	u := newUser(t, ends)
	u.session += " & é/(1)"
	u.expect(0, "run", "--session", u.session, "hello")
	want := shared.engine.ConsoleURL + "/#/sessions/" + strings.Fields(u.session)[0] + "%20%26%20%C3%A9%2F%281%29"

	dir := t.TempDir()
	browser, opened := filepath.Join(dir, "browser"), filepath.Join(dir, "opened")
	require.NoError(t, os.WriteFile(browser, []byte("#!/bin/sh\necho \"$1\" >>"+opened), 0o700))
	u.env = u.env.With("BROWSER=" + browser)
	assert.Equal(t, shared.engine.ConsoleURL+"/", u.consoleURL())
	assert.Equal(t, want+"\n", u.expect(0, "console", u.session).Stdout)
	var pages []byte
	until(t, "the browser has opened", func() bool {
		pages, _ = os.ReadFile(opened) // It is not there at first.
		return len(pages) > 0
	})
	assert.Equal(t, want+"\n", string(pages), "--json opens none")

	assert.Contains(t, u.expect(2, "console", "nobody").Stderr, "there is no session nobody")
	assert.Contains(t, u.expect(2, "console", "--console-port", "9").Stderr, "has its console at "+shared.engine.ConsoleURL)
}

func TestConsoleKeepsItsPortAndItsEngine(t *testing.T) {
	t.Parallel()
	u := user{t: t, env: testenv.NewEnv(t)}
	url := u.consoleURL()
	address := strings.Trim(strings.TrimPrefix(url, "http://"), "/")
	u.expect(0, "stop")

	background := u.start("serve", "--background", "--idle-exit", "1s")
	var visitor net.Conn
	until(t, "the console has its last port", func() bool { // It opens before the idle time begins.
		visitor, _ = net.Dial("tcp", address)
		return visitor != nil
	})
	background.WaitReady(t)
	// That it does not leave is no event, so this has to watch for a while.
	require.Never(t, func() bool {
		_, err := os.Stat(filepath.Join(u.env.DataDir(), "engine.json"))
		return err != nil
	}, 3*time.Second, 100*time.Millisecond)
	require.NoError(t, visitor.Close())
	assert.Zero(t, background.Wait(t).Code)

	squatter, err := net.Listen("tcp", address)
	require.NoError(t, err)
	defer squatter.Close()
	_, port, _ := strings.Cut(address, ":")
	assert.Regexp(t, `is taken .* --console-port\n$`, u.expect(1, "serve", "--console-port", port).Stderr)
	assert.Contains(t, u.expect(2, "serve", "--console-port", u.env.Get("DORMOUSE_UI_PORT")).Stderr, "give each its own")
	assert.NotEqual(t, url, u.consoleURL(), "a port that nobody asked for gives way")
}

func TestConsoleOfAnOutsideTemporal(t *testing.T) {
	t.Parallel()
	owner := newUser(t, ends)
	owner.expect(0, "run", "--session", owner.session, "hello")
	env := testenv.NewEnv(t).With("DORMOUSE_ADDRESS="+shared.engine.Address, "DORMOUSE_TASK_QUEUE="+owner.session,
		"DORMOUSE_STORE="+filepath.Join(shared.engine.DataDir, "store.db"), "DORMOUSE_TEMPORAL_UI_URL=https://temporal.example/ui/")
	port := fmt.Sprint(testenv.FreePort(t))

	for _, command := range []string{"console", "worker"} {
		server := testenv.Start(t, env, command, "--json", "--console-port", port)
		server.WaitFor(t, "http://127.0.0.1:"+port)
		code, _ := getAs(t, new(net.Dialer), "http://127.0.0.1:"+port+"/v1/sessions/"+owner.session)
		assert.Equal(t, http.StatusOK, code, command)
		_, info := getAs(t, new(net.Dialer), "http://127.0.0.1:"+port+"/v1/info")
		assert.Equal(t, "https://temporal.example/ui", parse[object](t, info)["temporal_ui_url"], command)
		server.Signal(t, syscall.SIGTERM)
		assert.Zero(t, server.Wait(t).Code, command)
	}

	worker := testenv.Start(t, env, "worker")
	worker.WaitReady(t)
	assert.Empty(t, listeningAddresses(t, worker.PID()), "a worker has no console unless it is asked")
}
