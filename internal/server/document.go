package server

import (
	"maps"
	"net/http"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/server/openapi"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

type object = openapi.Object

var wildcard = regexp.MustCompile(`\{(\w+)(?:\.\.\.)?\}`)

// statusMeanings describe the answers, which mean the same on every route.
var statusMeanings = map[int]string{
	http.StatusSwitchingProtocols:    "The connection is a WebSocket from here on.",
	http.StatusAccepted:              "The work is stored, and has yet to end.",
	http.StatusBadRequest:            "The input cannot be used.",
	http.StatusUnauthorized:          "The token is missing, wrong or expired.",
	http.StatusForbidden:             "The token does not open this, or another site has sent the request.",
	http.StatusNotFound:              "What the request names is not there.",
	http.StatusConflict:              "The request does not fit what has happened before it.",
	http.StatusRequestEntityTooLarge: "The body is too large.",
	http.StatusUnsupportedMediaType:  "The body is compressed.",
	http.StatusUnprocessableEntity:   "The Idempotency-Key came with another message.",
	http.StatusTooManyRequests:       "Too many requests with the tokens of one session or hold are open.",
	http.StatusServiceUnavailable:    "Temporal, the store or a worker did not answer. Try again after Retry-After.",
}

func (h *Handler) getOpenAPI(w http.ResponseWriter, _ *http.Request) error {
	return answer(w, http.StatusOK, describe(h.routes(), newSchemas()))
}

// describe returns the OpenAPI document of some routes.
func describe(routes []route, schemas *openapi.Schemas) object {
	d, paths := describer{schemas}, map[string]object{}
	for _, row := range routes {
		path := wildcard.ReplaceAllString(row.path, "{$1}")
		if paths[path] == nil {
			paths[path] = object{}
		}
		paths[path][strings.ToLower(row.method)] = d.operation(row)
	}
	return object{
		"openapi": "3.1.0",
		"info": object{
			"title": "dormouse", "version": "1",
			"description": "Durable LLM agents: their sessions, files, holds, schedules, chains and batches. An answer may gain keys in a later release.",
		},
		"paths":    paths,
		"security": []object{{"token": []string{}}},
		"components": object{
			"schemas": schemas.Components,
			"securitySchemes": object{"token": object{
				"type": "http", "scheme": "bearer",
				"description": "The server's token. The console's port needs none. A token from POST /v1/tokens opens only a few routes " +
					"of one session or one hold, whose answers then have fewer keys than are described here.",
			}},
		},
	}
}

type describer struct{ *openapi.Schemas }

func (d describer) operation(row route) object {
	collection, _, _ := strings.Cut(strings.TrimPrefix(row.path, "/v1/"), "/")
	if !strings.HasSuffix(collection, "s") && collection != "held" {
		collection = "server"
	}
	operation := object{
		"operationId": row.id, "summary": row.summary, "tags": []string{collection},
		"parameters": d.parameters(row), "responses": d.responses(row),
	}
	if row.takes != nil {
		operation["requestBody"] = d.request(row.takes)
	}
	return operation
}

func (d describer) parameters(row route) []object {
	parameters := []object{}
	for _, match := range wildcard.FindAllStringSubmatch(row.path, -1) {
		parameters = append(parameters, object{"in": "path", "name": match[1], "required": true, "schema": object{"type": "string", "minLength": 1}})
	}
	for _, p := range row.params {
		parameters = append(parameters, object{"in": p.in, "name": p.name, "description": p.about, "schema": d.Of(p.shape)})
	}
	return parameters
}

func (d describer) request(body any) object {
	switch body.(type) {
	case anyBody:
		return object{
			"content":     object{"application/json": object{"schema": object{}}},
			"description": `A string, or {"text": …, "interrupt": …}. Any other body, of any media type, is the message's text as it is.`,
		}
	case turnBody:
		return object{"content": object{
			"application/json":    object{"schema": d.Of(api.TurnInput{})},
			"multipart/form-data": object{"schema": d.Of(turnForm{}), "encoding": object{"input": object{"contentType": "application/json"}}},
		}}
	case api.Verdict:
		return object{"content": d.content(body)}
	}
	schema := d.Of(body)
	if ref, named := schema["$ref"].(string); named { // decodeJSON refuses other keys.
		d.Components[ref[strings.LastIndex(ref, "/")+1:]]["additionalProperties"] = false
	}
	return object{"required": true, "content": d.content(body)}
}

func (d describer) responses(row route) object {
	gives := answers{400: problem{}, 401: problem{}, 403: problem{}, 503: problem{}}
	if wildcard.MatchString(row.path) {
		gives[404], gives[429] = problem{}, problem{}
	}
	if row.takes != nil {
		gives[413], gives[415] = problem{}, problem{}
	}
	maps.Copy(gives, row.gives)
	responses := object{}
	for _, status := range slices.Sorted(maps.Keys(gives)) {
		response := object{"description": http.StatusText(status)}
		if meaning, known := statusMeanings[status]; known {
			response["description"] = meaning
		}
		if body := gives[status]; body != nil {
			response["content"] = d.content(body)
		}
		if headers := d.headers(row, status); len(headers) > 0 {
			response["headers"] = headers
		}
		responses[strconv.Itoa(status)] = response
	}
	return responses
}

func (d describer) headers(row route, status int) object {
	header := func(name, about string) object { return object{name: object{"description": about, "schema": d.Of("")}} }
	takes := func(name string) bool {
		return slices.ContainsFunc(row.params, func(p param) bool { return p.name == name })
	}
	switch {
	case status == http.StatusServiceUnavailable:
		return header("Retry-After", "Seconds to wait.")
	case status == http.StatusOK && takes("cursor"):
		headers := header("Link", `<?…cursor=…>; rel="next" while there is more. The reference is relative to the request's URL.`)
		if takes(afterSeq.name) {
			maps.Copy(headers, header("Dormouse-Pruned-Through", "The seq up to which events have been pruned, if any have."))
		}
		return headers
	case status == http.StatusAccepted && takes(idempotencyKey.name):
		return header("Idempotent-Replayed", "true if an earlier request had sent the message.")
	}
	return nil
}

func (d describer) content(body any) object {
	content := object{}
	switch body.(type) {
	case picture:
		for _, mediaType := range append([]string{octetStream}, pictureTypes...) {
			content[mediaType] = object{"schema": binary()}
		}
	case download:
		content[octetStream] = object{"schema": binary()}
	case eventStream:
		content["text/event-stream"] = object{
			"schema":   object{"type": "string", "description": "Server-sent events, each with one line of JSON for its data. x-events has that by the event's name."},
			"x-events": d.streamEvents(),
		}
	default:
		content["application/json"] = object{"schema": d.Of(body)}
	}
	return content
}

// streamEvents has the schema of each event's data, by the event's name.
func (d describer) streamEvents() object {
	events := object{
		typeStatus: d.Of(api.State{}), typeDelta: d.Of(store.Chunk{}), typeError: d.Of(problem{}),
		typeDiscard: d.Of(struct{}{}), typeDraftReset: d.Of(struct{}{}),
		typePruned: d.Of(struct {
			Through int64 `json:"through"`
		}{}),
		typeProgress: d.Of(struct {
			Text string `json:"text"`
		}{}),
	}
	for _, name := range draftTypes {
		events[name] = d.Of(starter.Draft{})
	}
	for _, body := range eventBodies {
		events[body.Type()] = d.Define(reflect.TypeOf(body), func() object { return eventSchema(d.Schemas, body) })
	}
	return events
}

func binary() object { return object{"type": "string", "format": "binary"} }
