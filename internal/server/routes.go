package server

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

// routes is the whole API. Both the server and its OpenAPI document are made from it.
func (h *Handler) routes() []route {
	return []route{
		{
			method: "GET", path: "/v1/sessions/{session}", serve: h.getSession,
			id: "getSession", summary: "Get a session",
			gives: answers{200: store.Session{}},
		},
		{
			method: "POST", path: "/v1/sessions/{session}/turns", serve: h.postTurn,
			id: "startTurn", summary: "Start a turn, or send a prompt to the open one",
			params: []param{idempotencyKey},
			takes:  api.TurnInput{}, gives: answers{202: starter.Receipt{}, 422: problem{}},
		},
		{
			method: "POST", path: "/v1/sessions/{session}/wake", serve: h.postWake,
			id: "wakeSession", summary: "Send a message, which starts a turn if none is open",
			params: []param{
				inQuery[string]("agent", "The profile, if the wake starts a turn."),
				inQuery[string]("model", "The model, if the wake starts a turn."),
				inQuery[bool]("interrupt", "Stop the running cell first."),
				idempotencyKey,
			},
			takes: anyBody{}, gives: answers{202: starter.Receipt{}, 422: problem{}},
		},
		{
			method: "GET", path: "/v1/sessions/{session}/events", serve: h.getEvents, long: true,
			id: "followSession", summary: "Follow a session as server-sent events",
			params: []param{
				afterSeq, eventTypes,
				inQuery[bool]("deltas", "Also send the model's tokens as they come. No reviewer has seen them."),
				inQuery[bool]("drafts", "Also send speech as the model writes it, where no reviewer could stop it: `draft`, and then `draft_sent` or `draft_withdrawn`."),
				inHeader("Last-Event-ID", "The same as after, which it overrides."),
			},
			gives: answers{200: eventStream{}, 409: problem{}},
		},

		{
			method: "GET", path: "/v1/held", serve: h.getHeld,
			id: "listHolds", summary: "List what waits for a person",
			params: []param{inQuery[string]("session", "Only this session's.")},
			gives:  answers{200: []store.FollowUp{}},
		},
		{
			method: "POST", path: "/v1/held/{id}/approve", serve: h.decide((*starter.Client).Approve),
			id: "approveHold", summary: "Approve a hold, as it is or edited",
			takes: api.Verdict{}, gives: answers{200: store.FollowUp{}, 409: problem{}},
		},
		{
			method: "POST", path: "/v1/held/{id}/reject", serve: h.decide((*starter.Client).Reject),
			id: "rejectHold", summary: "Reject a hold",
			takes: api.Verdict{}, gives: answers{200: store.FollowUp{}, 409: problem{}},
		},

		{
			method: "GET", path: "/v1/agents", serve: h.getAgents,
			id: "listAgents", summary: "List the profiles, and the agents that programs have defined",
			gives: answers{200: []Agent{}},
		},
		{
			method: "PUT", path: "/v1/agents/{agent}", serve: h.putAgent,
			id: "defineAgent", summary: "Define a program's agent, by the keys of a profile and a list of functions",
			params: []param{inHeader(ownerHeader, "The owner_token of `dormouse console --json`, for the keys that set the sandbox.")},
			takes:  map[string]any{}, gives: answers{204: nil, 409: problem{}},
		},
		{
			method: "DELETE", path: "/v1/agents/{agent}", serve: h.deleteAgent,
			id: "removeAgent", summary: "Remove a program's agent",
			gives: answers{204: nil},
		},
		{
			method: "GET", path: "/v1/agents/{agent}/functions", serve: h.connectProgram, long: true,
			id: "connectProgram", summary: "Answer calls of an agent's functions, as an MCP server on a WebSocket",
			gives: answers{101: nil},
		},
	}
}

// The parameters that several routes take.
var (
	idempotencyKey = inHeader("Idempotency-Key", "Makes the request safe to repeat.")
	afterSeq       = inQuery[int64]("after", "Only the events after this seq.")
	eventTypes     = inQuery[string]("types", "Only events of these types, with commas between them.")
)

// A route is one method of one path.
type route struct {
	method, path string
	serve        endpoint
	// long is for an endpoint that streams or waits. It sets its own deadlines, and its context ends with
	// the request. Any other is [bounded].
	long bool

	// id and summary name the operation in the OpenAPI document.
	id, summary string
	// params are all that the query may hold, and the headers that the endpoint reads.
	params []param
	// takes is a value of the body's type, or nil if there is no body.
	takes any
	gives answers
}

// An endpoint returns an error only if it has written nothing.
type endpoint func(http.ResponseWriter, *http.Request) error

// answers has, for each status, a value of the body's type, or nil if there is no body. It leaves out the
// errors that any route of its kind can give: 400, 401, 403, 404, 413, 415 and 503.
type answers map[int]any

// These stand in a route for the bodies that are not JSON.
type (
	anyBody     struct{}
	eventStream struct{}
)

// A param is a parameter of the query, or a header.
type param struct {
	in, name, about string
	// shape is a value of its type.
	shape any
}

func inQuery[T any](name, about string) param {
	return param{in: "query", name: name, about: about, shape: *new(T)}
}

func inHeader(name, about string) param {
	return param{in: "header", name: name, about: about, shape: ""}
}

// newMux checks methods itself, as the mux would not refuse one in JSON.
func (h *Handler) newMux() *http.ServeMux {
	byPath := map[string]map[string]route{}
	for _, row := range h.routes() {
		if byPath[row.path] == nil {
			byPath[row.path] = map[string]route{}
		}
		byPath[row.path][row.method] = row
	}
	mux := http.NewServeMux()
	for path, byMethod := range byPath {
		allowed := slices.Sorted(maps.Keys(byMethod))
		mux.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
			route, ok := byMethod[r.Method]
			if !ok {
				w.Header().Set("Allow", strings.Join(allowed, ", "))
				h.fail(w, r, refuse(http.StatusMethodNotAllowed, "this route does not take %.20s: use %s", r.Method, strings.Join(allowed, " or ")))
			} else if err := h.call(route, w, r); err != nil {
				h.fail(w, r, err)
			}
		})
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		h.fail(w, r, refuse(http.StatusNotFound, "there is no such route: GET /v1/openapi.json lists them"))
	})
	return mux
}

// call makes the checks that every route has, and then runs its endpoint.
func (h *Handler) call(route route, w http.ResponseWriter, r *http.Request) error {
	if err := checkQuery(r, route.params); err != nil {
		return err
	}
	if route.long {
		return route.serve(w, r)
	}
	return bounded(route.serve)(w, r)
}

// bounded limits the time of an endpoint's work, and lets it finish if the client hangs up or the server stops.
func bounded(serve endpoint) endpoint {
	return func(w http.ResponseWriter, r *http.Request) error {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), workTimeout)
		defer cancel()
		return serve(w, r.WithContext(ctx))
	}
}
