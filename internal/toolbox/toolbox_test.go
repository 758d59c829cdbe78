package toolbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/toolbox/httpclient"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/tools"
	"github.com/dormouse/dormouse/tools/mcp"
	"github.com/dormouse/dormouse/tools/service"
)

var allFuncs = Grant{AllFuncs: true}

func newBox(t *testing.T, cfg Config) *Box {
	t.Helper()
	box, err := New(cfg)
	require.NoError(t, err)
	t.Cleanup(box.Close)
	return box
}

func granting(names ...string) Grant { return Grant{Tools: names} }

// echo is a Go tool that returns its arguments.
func echo(name, schema string) tools.Tool {
	tool := tools.Func(name, "", func(_ context.Context, in map[string]any) (any, error) { return in, nil })
	tool.Parameters = []byte(schema)
	return tool
}

// prepare takes the positional arguments as JSON with commas between them.
func prepare(t *testing.T, box *Box, grant Grant, name, args, kwargs string) (*Call, error) {
	t.Helper()
	var positional []json.RawMessage
	require.NoError(t, json.Unmarshal([]byte("["+args+"]"), &positional))
	return box.Prepare(t.Context(), "s", grant, name, positional, []byte(kwargs))
}

var errUnknown = errors.New("unknown")

func run(ctx context.Context, box *Box, session string, grant Grant, name, kwargs string) (string, error) {
	call, err := box.Prepare(ctx, session, grant, name, nil, []byte(kwargs))
	if err != nil {
		return "", err
	}
	outcome, err := call.Make(ctx, NoLedger)
	switch outcome.Status {
	case store.CallUnknown:
		err = fmt.Errorf("%w: %s", errUnknown, outcome.Error)
	case store.CallError:
		err = errors.New(outcome.Error)
	}
	return string(outcome.Value), err
}

// web is a service that describes each request, and drops the connection at /drop.
func web(t *testing.T, methods ...string) map[string]service.Service {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/drop" {
			panic(http.ErrAbortHandler)
		}
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "%s %s %s", r.Method, r.RequestURI, body)
	}))
	t.Cleanup(server.Close)
	return map[string]service.Service{"web": {BaseURL: server.URL, Methods: methods, Description: "Tickets,\nat /tickets."}}
}

func TestNamesThatACellCouldNotTellApartAreRefused(t *testing.T) {
	servers := map[string]mcp.Server{"web": {Command: "unused"}}
	for want, cfg := range map[string]Config{
		"tools.web would be both an MCP server and an HTTP service": {Servers: servers, Services: web(t)},
		"an MCP server and a group of Go functions":                 {Servers: servers, Funcs: []tools.Tool{echo("web.f", "")}},
		"an HTTP service and a group of Go functions":               {Services: web(t), Funcs: []tools.Tool{echo("web.f", "")}},
		`tool "f": give it`:              {Funcs: []tools.Tool{echo("f", ""), echo("f", "")}},
		`tool "a.b.c": give it`:          {Funcs: []tools.Tool{echo("a.b.c", "")}},
		`HTTP service "x": its base URL`: {Services: map[string]service.Service{"x": {}}},
	} {
		_, err := New(cfg)
		assert.ErrorContains(t, err, want)
	}
}

func TestDescriptionIsPython(t *testing.T) {
	type query struct {
		Fields []string `json:"fields,omitempty" jsonschema:"which to return"`
		ID     int      `json:"id"`
	}
	refund := echo("refund", `{"type":"object","additionalProperties":true}`)
	refund.Approval = true
	box := newBox(t, Config{Services: web(t, "GET", "POST", "DELETE"), Funcs: []tools.Tool{
		refund,
		tools.Func("crm.lookup", "Finds a\n  customer.", func(context.Context, query) (int, error) { return 0, nil }),
		echo("help", ""),
		echo("crm.import", `{"required":["from","user-id"],"properties":{
			"user-id":{"type":["string","integer"]}, "from":{"$ref":"#/$defs/Node"}, "any":true,
			"limit":{"type":"integer","default":10}, "dry":{"type":"boolean","default":false},
			"mode":{"anyOf":[{"type":"null"},{"enum":["a",true]}],"default":"a"}, "loop":{"$ref":"#/$defs/Loop"}},
			"$defs":{"Loop":{"$ref":"#/$defs/Loop"},
			"Node":{"type":"object","required":["n"],"properties":{"n":{"type":"number"},"kids":{"type":"array","items":{"$ref":"#/$defs/Node"}}}}}}`),
	}})
	text, err := box.Describe(t.Context(), Grant{AllFuncs: true, Tools: []string{"web/GET", "web.post"}, Approval: []string{"web/post"}})
	require.NoError(t, err)
	assert.Equal(t, `await tools.help_()
await tools.refund(**kwargs)  # needs a person's approval: returns a handle
await tools.crm.import_(from_: {"kids"?: list[{"kids"?: list, "n": float}], "n": float}, user_id: str | int, any: Any = ..., limit: int = 10, dry: bool = False, mode: Literal["a", True] | None = ..., loop: Any = ...)
await tools.crm.lookup(id: int, fields: list[str] | None = ...)
    Finds a customer.
    fields: which to return
# tools.web `+aboutService+`
# Tickets, at /tickets.
await tools.web.get(path: str, params: dict = ...)
await tools.web.post(path: str, json: Any = ..., params: dict = ..., text: str = ...)  # needs a person's approval: returns a handle`, text)

	text, err = box.Describe(t.Context(), Grant{})
	require.NoError(t, err)
	assert.Empty(t, text)
}

func TestArgumentsAreBoundAsPythonWould(t *testing.T) {
	box := newBox(t, Config{Funcs: []tools.Tool{echo("crm.import", `{"additionalProperties":false,"required":["user-id"],"properties":{
		"note":{"type":"string"}, "user-id":{"type":"integer"}, "owner":{"anyOf":[{"type":"string"},{"type":"null"}]}}}`)}})
	for _, test := range []struct{ args, kwargs, want, failure string }{
		{args: `7, "<b>"`, want: `{"note":"<b>","user-id":7}`},
		{kwargs: `{"user_id": 7.0}`, want: `{"user-id":7}`},
		{kwargs: `{"user-id": 12345678901234567890}`, want: `{"user-id":12345678901234567890}`},
		{args: `7, null, null`, kwargs: `null`, want: `{"owner":null,"user-id":7}`},
		{failure: "user-id is missing: call tools.crm.import_(user_id: int, note: str = ..., owner: str | None = ...)"},
		{args: `1, 2, 3, 4`, failure: "4 arguments are too many"},
		{args: `7`, kwargs: `{"user_id": 7}`, failure: "given twice"},
		{kwargs: `{"user-id": 7, "user_id": 8}`, failure: "given twice"},
		{args: `"seven"`, failure: "do not fit"},
		{args: `7`, kwargs: `{"colour": 1}`, failure: "colour"},
		{kwargs: `[7]`, failure: "not one JSON object"},
		{args: `7, "` + strings.Repeat("x", 1<<20) + `"`, failure: "over the limit of 1 MiB"},
	} {
		call, err := prepare(t, box, allFuncs, "crm.import_", test.args, test.kwargs)
		if test.failure != "" {
			assert.ErrorContains(t, err, test.failure)
			continue
		}
		require.NoError(t, err)
		assert.Equal(t, "crm.import", call.Name)
		assert.Equal(t, test.want, string(call.Arguments))
		again, err := prepare(t, box, allFuncs, call.Name, "", string(call.Arguments))
		require.NoError(t, err)
		assert.Equal(t, call, again)
	}
}

func TestOnlyWhatIsGrantedCanBeCalled(t *testing.T) {
	box := newBox(t, Config{Services: web(t, "GET", "POST"), Funcs: []tools.Tool{echo("f", ""), echo("crm.read", ""), echo("crm.write", "")}})
	for _, test := range []struct {
		grant         Grant
		name, failure string
		approval      bool
	}{
		{grant: granting("f"), name: "f"},
		{grant: Grant{Tools: []string{"crm"}, Approval: []string{"crm.write", "web"}}, name: "crm.read"},
		{grant: Grant{Tools: []string{"crm"}, Approval: []string{"crm/write"}}, name: "crm.write", approval: true},
		{grant: Grant{Tools: []string{"web"}, Approval: []string{"web/POST"}}, name: "web.post", approval: true},
		{grant: Grant{}, name: "f", failure: "there is no tool tools.f: this agent has none"},
		{grant: Grant{Approval: []string{"f"}}, name: "f", failure: "this agent has none"},
		{grant: allFuncs, name: "web.get", failure: "this agent has f, crm"},
		{grant: granting("crm/read"), name: "crm.write", failure: "there is no function tools.crm.write: tools.crm has read"},
		{grant: granting("crm"), name: "crm", failure: "tools.crm has read, write"},
		{grant: granting("web"), name: "web.delete", failure: "tools.web has get, post"},
	} {
		call, err := prepare(t, box, test.grant, test.name, "", `{"path": "x"}`)
		if test.failure != "" {
			assert.ErrorContains(t, err, test.failure)
		} else if assert.NoError(t, err) {
			assert.Equal(t, test.approval, call.Approval, test.name)
		}
	}
	for want, grant := range map[string]Grant{
		`tools: the worker has no tool "cmr" (it has: crm, f, web)`: granting("cmr"),
		`no tool "crm/"`: granting("crm/"),
		`no tool "f/x"`:  granting("f/x"),
		`tools: web is an HTTP service with no function "delete": choose from get, post`: granting("web/DELETE"),
		`approval: crm is a group of Go functions with no function "wirte"`:              {Approval: []string{"crm.wirte"}},
	} {
		assert.ErrorContains(t, box.Check(grant), want)
	}
}

func TestGoFunctionsFailureSaysWhetherItsEndWasSeen(t *testing.T) {
	type input struct {
		Do string `json:"do"`
	}
	type leave struct{}
	effect := tools.Func("effect", "", func(ctx context.Context, in input) (string, error) {
		switch in.Do {
		case "panic":
			panic("boom")
		case "fail":
			return "", fmt.Errorf("sold out: %w", errUnknown)
		case "outstay":
			ctx.Value(leave{}).(context.CancelFunc)()
			<-t.Context().Done()
		}
		return strings.Repeat("x", 1<<20), nil
	})
	read := effect
	read.Name, read.Repeatable = "read", true
	box := newBox(t, Config{Funcs: []tools.Tool{effect, read}})
	for _, test := range []struct {
		name, do, want string
		unknown        bool
	}{
		{"effect", "fail", "sold out", false},
		{"effect", "panic", "it panicked: boom", true},
		{"read", "panic", "it panicked: boom", false},
		{"effect", "outstay", "canceled", true},
		{"read", "outstay", "canceled", false},
		{"effect", "flood", "the call ran, but its result is over the limit of 1 MiB", false},
		{"read", "flood", "ask for less", false},
	} {
		ctx, cancel := context.WithCancel(t.Context())
		_, err := run(context.WithValue(ctx, leave{}, cancel), box, "s", allFuncs, test.name, `{"do":"`+test.do+`"}`)
		assert.ErrorContains(t, err, test.want)
		assert.Equal(t, test.unknown, errors.Is(err, errUnknown), test)

		cancel()
		_, err = run(ctx, box, "s", allFuncs, test.name, `{"do":"panic"}`)
		assert.Equal(t, context.Canceled, err, "nothing is sent, and the next attempt goes on")
	}
}

func TestServiceIsCalledByItsMethods(t *testing.T) {
	box := newBox(t, Config{Services: web(t, "GET", "POST")})
	for _, test := range []struct{ name, args, want, failure string }{
		{name: "web.get", args: `"/t", {"id": [1, 12345678901234567890], "all": true, "q": "a b", "no": null}`, want: "GET /t?all=true&id=1&id=12345678901234567890&q=a+b "},
		{name: "web.post", args: `"t", {"a": false}`, want: `POST /t {"a":false}`},
		{name: "web.post", args: `"t", null, null, "hi"`, want: "POST /t hi"},
		{name: "web.post", args: `"t", 1, null, "hi"`, failure: "either json or text"},
		{name: "web.get", args: `"t", {"a": {}}`, failure: "cannot go in a URL"},
		{name: "web.post", args: `"../t"`, failure: "dot segment"},
	} {
		call, err := prepare(t, box, granting("web"), test.name, test.args, "")
		if test.failure != "" {
			assert.ErrorContains(t, err, test.failure)
			continue
		}
		require.NoError(t, err)
		assert.Equal(t, test.name == "web.get", call.Repeatable)
		outcome, err := call.Make(t.Context(), NoLedger)
		require.NoError(t, err)
		var response httpclient.Response
		require.NoError(t, json.Unmarshal(outcome.Value, &response))
		assert.Equal(t, test.want, *response.Text)
	}
	_, err := prepare(t, box, granting("web"), "web.get", `"t"`, `{"headers": {"Host": "x"}}`)
	assert.ErrorContains(t, err, "headers")

	for name, unknown := range map[string]bool{"web.get": false, "web.post": true} {
		_, err := run(t.Context(), box, "s", granting("web"), name, `{"path":"drop"}`)
		assert.ErrorContains(t, err, "no whole answer came")
		assert.Equal(t, unknown, errors.Is(err, errUnknown))
	}
}

func BenchmarkDescribe(b *testing.B) {
	var funcs []tools.Tool
	for i := range 100 {
		funcs = append(funcs, echo(fmt.Sprint("crm.f", i), `{"properties":{"id":{"type":"integer"}}}`))
	}
	box, err := New(Config{Funcs: funcs})
	require.NoError(b, err)
	for b.Loop() {
		_, err = box.Describe(b.Context(), granting("crm"))
	}
	require.NoError(b, err)
}
