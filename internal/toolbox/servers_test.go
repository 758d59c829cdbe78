package toolbox

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/testkit/mcptest"
	"github.com/dormouse/dormouse/tools"
	"github.com/dormouse/dormouse/tools/mcp"
)

const timeout, tick = time.Minute, 5 * time.Millisecond

func servers(name string, server mcp.Server) map[string]mcp.Server {
	return map[string]mcp.Server{name: server}
}

// A stdio is a box with the test server as "m", which notes the id of each process that it starts.
type stdio struct {
	*Box
	t    *testing.T
	pids string
}

func newStdio(t *testing.T) stdio {
	t.Helper()
	server, pids := mcptest.Stdio(t), filepath.Join(t.TempDir(), "pids")
	server.Args = append([]string{"-c", `echo $$ >>"$0"; exec "$@"`, pids, server.Command}, server.Args...)
	server.Command = "/bin/sh"
	return stdio{newBox(t, Config{Servers: servers("m", server)}), t, pids}
}

func (s stdio) call(session, function, kwargs string) string {
	value, err := run(s.t.Context(), s.Box, session, granting("m"), "m."+function, kwargs)
	assert.NoError(s.t, err)
	return value
}

func (s stdio) started() (pids []int) {
	for word := range strings.FieldsSeq(read(s.pids)) {
		pid, _ := strconv.Atoi(word)
		pids = append(pids, pid)
	}
	return pids
}

func (s stdio) awaitEnd(pid int) {
	require.Eventually(s.t, func() bool { return syscall.Kill(pid, 0) != nil }, timeout, tick)
}

// hang starts a call that never ends, and returns once it has had its effect.
func (s stdio) hang(ctx context.Context) (path string, ended <-chan error) {
	path, errs := filepath.Join(s.t.TempDir(), "log"), make(chan error, 1)
	go func() {
		_, err := run(ctx, s.Box, "a", granting("m"), "m.append", fmt.Sprintf(`{"path":%q,"line":"once","hold":true}`, path))
		errs <- err
	}()
	require.Eventually(s.t, func() bool { return read(path) != "" }, timeout, tick)
	return path, errs
}

func read(path string) string {
	data, _ := os.ReadFile(path)
	return string(data)
}

func TestEachSessionHasOneConnectionUntilItIsReleased(t *testing.T) {
	t.Parallel()
	s := newStdio(t)
	var calls sync.WaitGroup
	for range 8 {
		calls.Go(func() { s.call("a", "remember", `{"value":"hazel"}`) })
	}
	calls.Wait()
	require.Len(t, s.started(), 2, "one to list its tools, and one for the session")
	assert.Equal(t, `"hazel"`, s.call("a", "recall", ""))
	assert.Equal(t, `"nothing"`, s.call("b", "recall", ""))

	s.Release("a")
	s.awaitEnd(s.started()[0])
	s.awaitEnd(s.started()[1])
	assert.Equal(t, `"nothing"`, s.call("a", "recall", ""))
	s.call("b", "recall", "")
	assert.Len(t, s.started(), 4)
}

func TestConnectionThatIsReleasedInUseClosesAfterItsCall(t *testing.T) {
	t.Parallel()
	s := newStdio(t)
	ctx, cancel := context.WithCancel(t.Context())
	_, ended := s.hang(ctx)
	s.Release("a")
	assert.Equal(t, `"3"`, s.call("a", "add", `{"a":1,"b":2}`))
	assert.Empty(t, ended)

	cancel()
	assert.ErrorIs(t, <-ended, errUnknown)
	s.awaitEnd(s.started()[1])
}

func TestServerThatDiesLeavesItsCallUnknownAndIsStartedAgain(t *testing.T) {
	t.Parallel()
	s := newStdio(t)
	path, ended := s.hang(t.Context())
	require.NoError(t, syscall.Kill(s.started()[1], syscall.SIGKILL))
	assert.ErrorIs(t, <-ended, errUnknown)

	assert.Equal(t, `"appended"`, s.call("a", "append", fmt.Sprintf(`{"path":%q,"line":"next"}`, path)))
	assert.Equal(t, "once\nnext\n", read(path))

	_, err := run(t.Context(), s.Box, "a", granting("m"), "m.fail", "")
	assert.EqualError(t, err, "it broke")
	assert.NotErrorIs(t, err, errUnknown)
	assert.Len(t, s.started(), 3)
}

func TestServersNamesBecomeIdentifiersAndKeepToTheGrant(t *testing.T) {
	t.Parallel()
	server := mcptest.New()
	for _, name := range []string{"get-user", "get_user", "fs.read", "_private", "2fa"} {
		sdk.AddTool(server, &sdk.Tool{Name: name}, func(context.Context, *sdk.CallToolRequest, struct{}) (*sdk.CallToolResult, any, error) {
			return nil, map[string]string{"ran": name}, nil
		})
	}
	web := httptest.NewServer(sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return server }, nil))
	t.Cleanup(web.Close)
	// A plain Go tool may have the server's name.
	box := newBox(t, Config{Servers: servers("my-crm", mcp.Server{URL: web.URL}), Funcs: []tools.Tool{echo("my_crm", "")}})

	for name, want := range map[string]string{
		"my_crm.get_user": "get_user", "my_crm.get_user_": "get-user", "my-crm.get-user": "get-user",
		"my_crm.fs_read": "fs.read", "my_crm.fs.read": "fs.read", "my_crm.private": "_private", "my_crm.n2fa": "2fa",
	} {
		value, err := run(t.Context(), box, "s", granting("my-crm"), name, "")
		require.NoError(t, err)
		assert.JSONEq(t, `{"ran":"`+want+`"}`, value)
	}

	grant := Grant{AllFuncs: true, Tools: []string{"my-crm/add", "my-crm/fs.read"}, Approval: []string{"my-crm.fs_read"}}
	text, err := box.Describe(t.Context(), grant)
	require.NoError(t, err)
	assert.Equal(t, "await tools.my_crm()\nawait tools.my_crm.add(a: float, b: float)\n    Add two numbers.\nawait tools.my_crm.fs_read()"+approvalMark, text)
	for name, want := range map[string][2]bool{"my_crm": {false, false}, "my_crm.fs.read": {false, true}} {
		call, err := prepare(t, box, grant, name, "", "")
		require.NoError(t, err)
		assert.Equal(t, want, [2]bool{call.Repeatable, call.Approval})
	}

	misspelt := Grant{Tools: []string{"my-crm"}, Approval: []string{"my-crm/apend"}}
	require.NoError(t, box.Check(misspelt))
	_, err = box.Describe(t.Context(), misspelt)
	assert.ErrorContains(t, err, `approval: my-crm is an MCP server with no function "apend"`)
	_, err = prepare(t, box, misspelt, "my_crm.append", `"f"`, "")
	assert.ErrorContains(t, err, `no function "apend"`)
}

func TestServerThatIsDownIsAskedOnceAndLeavesTheOtherTools(t *testing.T) {
	t.Parallel()
	var asked atomic.Int32
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		asked.Add(1)
		w.WriteHeader(http.StatusServiceUnavailable)
	}))
	t.Cleanup(web.Close)
	box := newBox(t, Config{Servers: servers("m", mcp.Server{URL: web.URL}), Funcs: []tools.Tool{echo("f", "")}})
	text, err := box.Describe(t.Context(), granting("m", "f"))
	assert.ErrorAs(t, err, new(*job.DependencyError))
	assert.Equal(t, "await tools.f()", text)

	asked.Store(0)
	_, err = box.Describe(t.Context(), granting("m", "f"))
	assert.ErrorContains(t, err, "503")
	assert.Zero(t, asked.Load())
}

func TestListingThatWasSlowToFailIsLeftAloneAWhileAndThenKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		outcomes := []error{errors.New("down"), nil}
		l := newListing(func(context.Context) (_ []*function, err error) {
			time.Sleep(3 * time.Second)
			err, outcomes = outcomes[0], outcomes[1:]
			return nil, err
		})
		for _, step := range []struct {
			after time.Duration
			fails bool
		}{{0, true}, {56 * time.Second, true}, {2 * time.Second, false}, {24 * time.Hour, false}} {
			time.Sleep(step.after)
			_, err := l.get(t.Context())
			assert.Equal(t, step.fails, err != nil, step)
		}
	})
}
