package e2e_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/modeltest"
)

// define sends a program's agent to the shared engine.
func define(t *testing.T, agent, definition, ownerToken string) (status int, answer string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPut, shared.engine.ConsoleURL+"/v1/agents/"+agent, strings.NewReader(definition))
	require.NoError(t, err)
	request.Header.Set("Dormouse-Owner", ownerToken)
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, string(data)
}

// A till is a program in any language: it speaks the protocol as the manual gives it. The test answers its calls.
type till struct {
	t     *testing.T
	conn  *websocket.Conn
	calls chan object
	// leaving has it refuse pings, as a program does that is about to exit.
	leaving atomic.Bool
}

const tillFunctions = `[
	{"name": "charge", "description": "Charges a card.", "needs": ["customer"],
	 "parameters": {"type": "object", "properties": {"cents": {"type": "integer"}}, "required": ["cents"]}},
	{"name": "refund", "approval": true}
]`

// newTillUser returns a user whose session has the name of its agent, which has the till's functions.
func newTillUser(t *testing.T, replies ...modeltest.Reply) user {
	u := newUser(t, replies...)
	status, answer := define(t, u.session, `{"cell_budget": "2s", "functions": `+tillFunctions+`}`, "")
	require.Equal(t, http.StatusNoContent, status, answer)
	return u
}

func (u user) prompt(body string) {
	response, err := http.Post(shared.engine.ConsoleURL+"/v1/sessions/"+u.session+"/turns", "application/json", strings.NewReader(body)) //nolint:noctx // It is a test.
	require.NoError(u.t, err)
	defer response.Body.Close()
	require.Equal(u.t, http.StatusAccepted, response.StatusCode)
}

func openTill(u user) *till {
	conn, _, err := websocket.Dial(u.t.Context(), shared.engine.ConsoleURL+"/v1/agents/"+u.session+"/functions", nil) //nolint:bodyclose // The library does.
	require.NoError(u.t, err)
	program := &till{t: u.t, conn: conn, calls: make(chan object, 10)}
	u.t.Cleanup(program.die)
	go func() {
		for {
			var request object
			if wsjson.Read(context.Background(), conn, &request) != nil {
				return
			}
			switch request["method"] {
			case "initialize":
				program.answer(request, `{"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "till", "version": "1"}}`)
			case "tools/list":
				program.answer(request, `{"tools": [{"name": "charge", "inputSchema": {}}, {"name": "refund", "inputSchema": {}}]}`)
			case "ping":
				if program.leaving.Load() {
					program.refuse(request)
				} else {
					program.answer(request, `{}`)
				}
			case "tools/call":
				program.calls <- request
			default:
				if request["id"] != nil {
					program.refuse(request)
				}
			}
		}
	}()
	return program
}

func (p *till) answer(request object, result string) {
	_ = wsjson.Write(context.Background(), p.conn, object{"jsonrpc": "2.0", "id": request["id"], "result": json.RawMessage(result)})
}

func (p *till) refuse(request object) {
	_ = wsjson.Write(context.Background(), p.conn, object{"jsonrpc": "2.0", "id": request["id"], "error": object{"code": -32601, "message": "no"}})
}

// give answers the next call with a value, and returns its parameters.
func (p *till) give(value string) object {
	call := p.next()
	p.answer(call, fmt.Sprintf(`{"content": [{"type": "text", "text": %q}], "structuredContent": {"result": %s}}`, value, value))
	return call["params"].(object)
}

func (p *till) next() object {
	until(p.t, "the program is called", func() bool { return len(p.calls) > 0 })
	return <-p.calls
}

func (p *till) die() { _ = p.conn.CloseNow() }

func (u user) observations() string {
	until(u.t, "the turn completes", func() bool { return u.show().Status == "completed" })
	return fmt.Sprint(u.show().values("tool_result", "content"))
}

func TestAProgramThatDiesInACallLeavesItUnknownAndItsAgentWaits(t *testing.T) {
	t.Parallel()
	u := newTillUser(t, modeltest.Code("await tools.charge(5)"), modeltest.Code("await tools.charge(cents=6)"), says("Done."), ends)
	u.prompt(fmt.Sprintf(`{"prompt": "go", "agent": %q, "model": %q, "context": {"customer": "ana"}}`, u.session, u.env.Get("DORMOUSE_MODEL")))
	u.awaits("program")
	assert.Contains(t, u.expect(0, "why", u.session).Stdout, "start that program")
	assert.Empty(t, u.show().values("model_response", "step"), "the model is not asked meanwhile")

	first := openTill(u)
	first.next()
	first.die()
	u.awaits("program")

	second := openTill(u)
	call := second.give(`{"z": 12345678901234567890, "a": 1.0}`)
	assert.Equal(t, object{"cents": 6.0}, call["arguments"], "the first call is not made again")
	assert.Equal(t, object{"customer": "ana"}, call["_meta"].(object)["context"])
	assert.Equal(t, u.session, call["_meta"].(object)["session"])
	assert.Regexp(t, `(?s)UNKNOWN.*\{'z': 12345678901234567890, 'a': 1.0\}`, u.observations())
	assert.Equal(t, []any{"unknown", "completed"}, u.show().values("host_call", "status"))
	assert.Contains(t, fmt.Sprint(u.show().values("briefing", "text")), "await tools.charge(cents: int)\n    Charges a card.")
}

func TestACellWaitsPastItsBudgetForAProgramThatIsDown(t *testing.T) {
	t.Parallel()
	asked := make(chan struct{})
	cell := modeltest.Code("print('got', await tools.charge(5))")
	cell.Hang, cell.Release = true, asked
	u := newTillUser(t, cell, says("Done."), ends)
	first := openTill(u)
	u.prompt(fmt.Sprintf(`{"prompt": "go", "agent": %q, "model": %q, "context": {"customer": "ana"}}`, u.session, u.env.Get("DORMOUSE_MODEL")))
	u.awaits("model")
	require.NoError(t, first.conn.Close(websocket.StatusNormalClosure, ""))
	close(asked)

	// Five attempts are 0.25 + 0.5 + 0.75 + 1 seconds apart, which is more than the cell's budget.
	temporal := engineClient(t, shared.engine.Address)
	until(t, "the cell's budget has gone by", func() bool {
		turn, err := temporal.DescribeWorkflowExecution(t.Context(), u.session, "")
		require.NoError(t, err)
		pending := turn.GetPendingActivities()
		return len(pending) == 1 && pending[0].GetActivityType().GetName() == "RunCell" && pending[0].GetAttempt() > 5
	})
	u.awaits("program")
	openTill(u).give("7")
	assert.Contains(t, u.observations(), "got 7")
}

func TestAnApprovedCallWaitsForItsProgram(t *testing.T) {
	t.Parallel()
	u := newTillUser(t, modeltest.Code("await tools.refund()", "await tools.charge(1)"), says("Asked."), ends, says("Refunded."), ends)
	first := openTill(u)
	u.expect(0, "run", "--session", u.session, "--agent", u.session, "go")
	assert.Contains(t, u.observations(), `needs "customer"`)
	first.leaving.Store(true) // The worker finds that out only when it is about to call.

	u.expect(0, "approve", u.awaits("person")["holds"].([]any)[0].(string))
	u.awaits("program")
	assert.Equal(t, "refund", openTill(u).give("true")["name"])
	until(t, "the agent hears of it", func() bool { return len(u.show().values("speech", "text")) == 2 })
	assert.Equal(t, []any{"held", "error", "completed"}, u.show().values("host_call", "status"))
	assert.Empty(t, first.calls)
}

func TestADefinitionIsChecked(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	for want, definition := range map[string]string{
		"one JSON object":        `[]`,
		"unknown key":            `{"sistem": "x"}`,
		`field \"aproval\"`:      `{"functions": [{"name": "f", "aproval": true}]}`,
		"a name of its own":      `{"functions": [{"name": "f"}, {"name": "f"}]}`,
		"parameters":             `{"functions": [{"name": "f", "parameters": {"type": 7}}]}`,
		"has no tool":            `{"tools": ["crm"]}`,
		"nowhere":                `{"model": "nowhere/x"}`,
		"whole path":             `{"model": "scripted/replies.yaml"}`,
		"only for the config":    `{"system_file": "/etc/hostname"}`,
		"may set python":         `{"Python": "/bin/sh"}`,
		"network and allow_read": `{"network": "all", "allow-read": ["/"]}`,
	} {
		status, answer := define(t, u.session, definition, "a guess")
		assert.Equal(t, http.StatusBadRequest, status, definition)
		assert.Contains(t, answer, want)
	}
	status, _ := define(t, "default", `{}`, "")
	assert.Equal(t, http.StatusBadRequest, status)
	u.expect(2, "run", "--agent", u.session, "go")

	owner := parse[object](t, u.expect(0, "console", "--json").Stdout)["owner_token"].(string)
	status, answer := define(t, u.session, `{"network": "web"}`, owner)
	assert.Equal(t, http.StatusNoContent, status, answer)
}
