package server

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"mime"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// An operation is what the document says of one route, as a client reads it.
type operation struct {
	ID          string `json:"operationId"`
	Parameters  []struct{ In, Name string }
	RequestBody struct{ Content map[string]any }
	Responses   map[string]struct {
		Content map[string]any
		Headers map[string]any
	}
	// pointer is the operation's place in the document.
	pointer string
}

// A contract is the document that the engine serves. Every call of these tests is held to it.
type contract struct {
	Paths map[string]map[string]*operation
	// mux finds a request's path among them.
	mux *http.ServeMux

	mu        sync.Mutex
	compiler  *jsonschema.Compiler
	succeeded map[string]bool
}

var served = sync.OnceValue(func() *contract {
	c := &contract{mux: http.NewServeMux(), compiler: jsonschema.NewCompiler(), succeeded: map[string]bool{}}
	c.succeeded["getOpenAPI"] = true
	c.succeeded["connectProgram"] = true                       // A WebSocket has no body to describe.
	response, err := http.Get(consoleURL + "/v1/openapi.json") //nolint:noctx // It is for all tests.
	if err != nil {
		log.Panic(err)
	}
	defer response.Body.Close()
	document, err := jsonschema.UnmarshalJSON(response.Body)
	text, _ := json.Marshal(document)
	if err != nil || json.Unmarshal(text, c) != nil || c.compiler.AddResource("openapi.json", document) != nil {
		log.Panicf("the document cannot be read: %v", err)
	}
	c.compiler.AssertFormat()
	for path, byMethod := range c.Paths {
		c.mux.Handle(strings.Replace(path, "{path}", "{path...}", 1), http.NotFoundHandler())
		for method, op := range byMethod {
			op.pointer = "/paths/" + escapePointer(path) + "/" + method
		}
	}
	return c
})

func escapePointer(key string) string { return url.PathEscape(strings.ReplaceAll(key, "/", "~1")) }

// find returns nil for a request that is of no operation.
func (c *contract) find(r *http.Request) *operation {
	_, pattern := c.mux.Handler(r)
	return c.Paths[strings.Replace(pattern, "...", "", 1)][strings.ToLower(r.Method)]
}

func (c *contract) validate(pointer string, text []byte) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	schema, err := c.compiler.Compile("openapi.json#" + pointer)
	if err != nil {
		return err
	}
	value, err := jsonschema.UnmarshalJSON(bytes.NewReader(text))
	if err != nil {
		return err
	}
	return schema.Validate(value)
}

// check holds an answer to the document, and the request too if it was taken.
func (c *contract) check(t *testing.T, response *http.Response, sent string, received []byte) {
	t.Helper()
	request := response.Request
	op, where := c.find(request), fmt.Sprintf("%s %s: %d", request.Method, request.URL.Path, response.StatusCode)
	if op == nil {
		assert.GreaterOrEqual(t, response.StatusCode, 400, "%s is not in the document", where)
		return
	}
	status := strconv.Itoa(response.StatusCode)
	described, known := op.Responses[status]
	require.True(t, known, "%s is not in the document: %.300s", where, received)
	mediaType, _, _ := mime.ParseMediaType(response.Header.Get("Content-Type"))
	if mediaType != "" || len(described.Content) > 0 {
		require.Contains(t, described.Content, mediaType, where)
	}
	if mediaType == "application/json" {
		assert.NoError(t, c.validate(op.pointer+"/responses/"+status+"/content/application~1json/schema", received), where)
	}
	for _, header := range []string{"Link", "Retry-After", "Idempotent-Replayed"} {
		if response.Header.Get(header) != "" {
			assert.Contains(t, described.Headers, header, where)
		}
	}
	if response.StatusCode < 400 {
		c.checkRequest(t, op, request, sent)
		c.succeed(op.ID)
	}
}

func (c *contract) succeed(id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.succeeded[id] = true
}

func (c *contract) checkRequest(t *testing.T, op *operation, request *http.Request, sent string) {
	t.Helper()
	for name := range request.URL.Query() {
		assert.Contains(t, op.Parameters, struct{ In, Name string }{"query", name}, op.ID)
	}
	if _, takesJSON := op.RequestBody.Content["application/json"]; takesJSON && strings.HasPrefix(sent, "{") && json.Valid([]byte(sent)) {
		assert.NoError(t, c.validate(op.pointer+"/requestBody/content/application~1json/schema", []byte(sent)), op.ID)
	}
}

// checkEvent holds the data of a server-sent event to the document.
func (c *contract) checkEvent(t *testing.T, name, data string) {
	t.Helper()
	stream := c.Paths["/v1/sessions/{session}/events"]["get"].pointer + "/responses/200/content/text~1event-stream"
	assert.NoError(t, c.validate(stream+"/x-events/"+name, []byte(data)))
	c.succeed("followSession")
}

// requireAllTried is for after the tests. If all of them have run, each operation must have been seen to succeed.
func (c *contract) requireAllTried() {
	if flag.Lookup("test.run").Value.String()+flag.Lookup("test.skip").Value.String()+flag.Lookup("test.list").Value.String() != "" {
		return
	}
	var untried []string
	for _, byMethod := range c.Paths {
		for _, op := range byMethod {
			if !c.succeeded[op.ID] {
				untried = append(untried, op.ID)
			}
		}
	}
	if len(untried) > 0 {
		log.Panicf("no test holds these operations to the OpenAPI document: call %s", strings.Join(untried, ", "))
	}
}

func TestTheDocumentHasEachRouteAndNoOther(t *testing.T) {
	c := newUser(t)
	var routes, described, ids []string
	for _, row := range new(Handler).routes() {
		routes = append(routes, row.method+" "+strings.Replace(row.path, "...", "", 1))
	}
	for path, byMethod := range served().Paths {
		var methods []string
		for method, op := range byMethod {
			methods = append(methods, strings.ToUpper(method))
			described = append(described, strings.ToUpper(method)+" "+path)
			assert.NotContains(t, ids, op.ID)
			ids = append(ids, op.ID)
		}
		slices.Sort(methods)
		refused := c.call("PATCH", wildcard.ReplaceAllString(path, "x"), "")
		assert.Equal(t, strings.Join(methods, ", "), refused.header.Get("Allow"), "the methods that the server has for %s", path)
	}
	assert.ElementsMatch(t, routes, described)
}

func TestEachTypeOfTheRoutesHasASchemaThatCanRefuse(t *testing.T) {
	schemas := newSchemas()
	describe(new(Handler).routes(), schemas)
	assert.Empty(t, schemas.Faults)
	for name := range schemas.Components {
		assert.ErrorAs(t, served().validate("/components/schemas/"+name, []byte("[]")), new(*jsonschema.ValidationError), name)
	}
	const event = `{"id": "e", "seq": 1, "at": "2026-03-01T09:30:00Z", "type": "briefing", "text": "Be brief."}`
	assert.NoError(t, served().validate("/components/schemas/Event", []byte(event)))
	assert.Error(t, served().validate("/components/schemas/Event", []byte(strings.Replace(event, "briefing", "speech", 1))))
}
