package server

import (
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/chain/results"
	"github.com/dormouse/dormouse/internal/data/chains"
	"github.com/dormouse/dormouse/internal/data/folder"
	"github.com/dormouse/dormouse/internal/data/sessions"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

// routes is the whole API. Both the server and its OpenAPI document are made from it.
func (h *Handler) routes() []route {
	return []route{
		{
			method: "GET", path: "/v1/info", serve: h.getInfo,
			id: "getInfo", summary: "Describe the server",
			gives: answers{200: Info{}},
		},
		{
			method: "GET", path: "/v1/openapi.json", serve: h.getOpenAPI,
			id: "getOpenAPI", summary: "Get this document",
			gives: answers{200: object{}},
		},

		{
			method: "GET", path: "/v1/sessions", serve: h.getSessions,
			id: "listSessions", summary: "List the sessions, the newest first",
			params: paged(
				inQuery[string]("q", "A part of the name, the agent, the model, the reason or a value of the context, in any case."),
				anyStatus,
				inQuery[string]("agent", "Only the sessions of this profile."),
				inQuery[string]("parent", "Only the children of this session."),
				inQuery[sessionOrder]("order", "By default created. With updated, a session that moves to the first page meanwhile is missed."),
			),
			gives: answers{200: []listedSession{}},
		},
		{
			method: "GET", path: "/v1/sessions/{session}", serve: h.getSession,
			id: "getSession", summary: "Get a session",
			gives: answers{200: listedSession{}},
		},
		{
			method: "DELETE", path: "/v1/sessions/{session}", serve: slow(h.deleteSession), long: true,
			id: "removeSession", summary: "End a session, and delete it with its children",
			gives: answers{200: removed{}},
		},
		{
			method: "POST", path: "/v1/sessions/{session}/turns", serve: h.postTurn, long: true,
			id: "startTurn", summary: "Start a turn, or send a prompt to the open one",
			params: []param{idempotencyKey},
			takes:  turnBody{}, gives: answers{202: starter.Receipt{}, 422: problem{}},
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
			method: "GET", path: "/v1/sessions/{session}/result", serve: waiting(h.getResult), long: true,
			id: "getResult", summary: "Get a turn's result, or where it stands if it is open",
			params: []param{
				inQuery[string]("run_id", "The run_id of a receipt. By default, the session's latest turn."),
				waitFor,
				inQuery[bool]("until_asleep", "Stop waiting as soon as the turn is asleep, as for a person or a timer."),
			},
			gives: answers{200: sessions.Outcome{}, 202: api.State{}},
		},
		{
			method: "GET", path: "/v1/sessions/{session}/transcript", serve: h.getTranscript,
			id: "listEvents", summary: "List a session's events, in order",
			params: paged(
				afterSeq, eventTypes,
				inQuery[eventSeq]("before", "Only the last events before this seq. The next page has earlier ones."),
				inQuery[bool]("tail", "Only the last events. The next page has earlier ones."),
			),
			gives: answers{200: []store.Event{}},
		},
		{
			method: "GET", path: "/v1/sessions/{session}/why", serve: h.getWhy,
			id: "explainSession", summary: "Say what a session waits for",
			gives: answers{200: explanation{}},
		},
		{
			method: "POST", path: "/v1/sessions/{session}/cancel", serve: slow(h.postCancel), long: true,
			id: "cancelSession", summary: "End a session's turn and its children, and reject their holds",
			gives: answers{200: sessions.Cancellation{}},
		},
		{
			method: "POST", path: "/v1/sessions/{session}/fork", serve: slow(h.postFork), long: true,
			id: "forkSession", summary: "Copy a session, at its end or at an earlier step",
			takes: forkRequest{}, gives: answers{201: starter.Fork{}},
		},

		{
			method: "GET", path: "/v1/sessions/{session}/files", serve: h.getFiles,
			id: "listFiles", summary: "List a session's workspace, in order of path",
			params: paged(),
			gives:  answers{200: []listedFile{}},
		},
		{
			method: "GET", path: "/v1/sessions/{session}/files/{path...}", serve: h.getFile, long: true,
			id: "getFile", summary: "Download a file of the workspace",
			gives: answers{200: download{}},
		},
		{
			method: "GET", path: "/v1/sessions/{session}/speech/{id}/files/{path...}", serve: h.getSentFile, long: true,
			id: "getSentFile", summary: "Download a file as a message had it",
			gives: answers{200: download{}},
		},
		{
			method: "GET", path: "/v1/sessions/{session}/attachments/{hash}", serve: h.getAttachment,
			id: "getAttachment", summary: "Get a picture or a PDF that the model was shown",
			gives: answers{200: picture{}},
		},
		{
			method: "GET", path: "/v1/sessions/{session}/diff", serve: slow(h.getDiff), long: true,
			id: "getDiff", summary: "Show what an agent has changed in its copy of a folder",
			gives: answers{200: folder.Diff{}},
		},

		{
			method: "GET", path: "/v1/held", serve: h.getHeld,
			id: "listHolds", summary: "List what waits for a person, the oldest first",
			params: paged(inQuery[string]("session", "Only those of this session and its descendants.")),
			gives:  answers{200: []store.FollowUp{}},
		},
		{
			method: "GET", path: "/v1/held/{id}", serve: h.getHold,
			id: "getHold", summary: "Get a hold, whether or not it is decided",
			gives: answers{200: store.FollowUp{}},
		},
		{
			method: "GET", path: "/v1/held/{id}/files/{path...}", serve: h.getHeldFile, long: true,
			id: "getHeldFile", summary: "Download a file that a hold would send",
			gives: answers{200: download{}},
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
			method: "POST", path: "/v1/tokens", serve: h.postToken,
			id: "makeToken", summary: "Make a short-lived token for one session or one hold, which is safe in a browser",
			takes: tokenRequest{}, gives: answers{201: madeToken{}, 404: problem{}, 409: problem{}},
		},

		{
			method: "GET", path: "/v1/schedules", serve: h.getSchedules,
			id: "listSchedules", summary: "List the schedules, in order of id",
			params: paged(inQuery[string]("session", "Only this session's.")),
			gives:  answers{200: []starter.Schedule{}},
		},
		{
			method: "POST", path: "/v1/schedules", serve: h.postSchedule,
			id: "addSchedule", summary: "Add a schedule, or replace the one of its id",
			takes: scheduleRequest{}, gives: answers{201: starter.Schedule{}},
		},
		{
			method: "DELETE", path: "/v1/schedules/{id}", serve: h.deleteSchedule,
			id: "removeSchedule", summary: "Remove a schedule",
			gives: answers{200: removed{}},
		},

		{
			method: "GET", path: "/v1/chains", serve: listSaved(h, store.Store.Chains, func(c api.Chain) string { return c.Name }),
			id: "listChains", summary: "List the saved chains, in order of name",
			params: paged(),
			gives:  answers{200: []api.Chain{}},
		},
		{
			method: "GET", path: "/v1/chains/{name}", serve: getSaved(h, store.Store.Chain),
			id: "getChain", summary: "Get a saved chain",
			gives: answers{200: api.Chain{}},
		},
		{
			method: "PUT", path: "/v1/chains/{name}", serve: slow(putSaved(h, chains.Client.Save)), long: true,
			id: "saveChain", summary: "Save a chain, from JSON or YAML as in a file",
			takes: api.Chain{}, gives: answers{200: api.Chain{}},
		},
		{
			method: "DELETE", path: "/v1/chains/{name}", serve: deleteSaved(h, store.Store.DeleteChain),
			id: "removeChain", summary: "Remove a saved chain",
			gives: answers{200: removed{}},
		},

		{
			method: "GET", path: "/v1/templates", serve: listSaved(h, store.Store.Templates, func(t api.Template) string { return t.Name }),
			id: "listTemplates", summary: "List the saved templates, in order of name",
			params: paged(),
			gives:  answers{200: []api.Template{}},
		},
		{
			method: "GET", path: "/v1/templates/{name}", serve: getSaved(h, store.Store.Template),
			id: "getTemplate", summary: "Get a saved template",
			gives: answers{200: api.Template{}},
		},
		{
			method: "PUT", path: "/v1/templates/{name}", serve: slow(putSaved(h, chains.Client.SaveTemplate)), long: true,
			id: "saveTemplate", summary: "Save a template, from JSON or YAML as in a file",
			takes: api.Template{}, gives: answers{200: api.Template{}},
		},
		{
			method: "DELETE", path: "/v1/templates/{name}", serve: deleteSaved(h, store.Store.DeleteTemplate),
			id: "removeTemplate", summary: "Remove a saved template",
			gives: answers{200: removed{}},
		},

		{
			method: "POST", path: "/v1/runs", serve: slow(startRun(h, chains.Client.Start)), long: true,
			id: "startRun", summary: "Run a chain",
			takes: chains.Request{}, gives: answers{202: started{}, 409: problem{}},
		},
		{
			method: "GET", path: "/v1/runs", serve: h.getRuns,
			id: "listRuns", summary: "List the runs, the newest first",
			params: paged(),
			gives:  answers{200: []store.RunSummary{}},
		},
		{
			method: "GET", path: "/v1/runs/{id}", serve: waiting(h.getRun), long: true,
			id: "getRun", summary: "Get a run, with its output and its tasks",
			params: []param{waitFor},
			gives:  answers{200: api.Chain{}},
		},
		{
			method: "POST", path: "/v1/runs/{id}/cancel", serve: slow(h.cancelRun(store.RunsSingle)), long: true,
			id: "cancelRun", summary: "Cancel a run",
			gives: answers{200: cancelledRun{}},
		},
		{
			method: "DELETE", path: "/v1/runs/{id}", serve: slow(h.deleteRun(store.RunsSingle)), long: true,
			id: "removeRun", summary: "End a run, and delete it",
			gives: answers{200: removed{}},
		},

		{
			method: "POST", path: "/v1/batches", serve: slow(startRun(h, chains.Client.StartBatch)), long: true,
			id: "startBatch", summary: "Run a chain for each of some rows",
			takes: chains.BatchRequest{}, gives: answers{202: started{}, 409: problem{}},
		},
		{
			method: "GET", path: "/v1/batches", serve: h.getBatches,
			id: "listBatches", summary: "List the batches, the newest first",
			params: paged(),
			gives:  answers{200: []results.Batch{}},
		},
		{
			method: "GET", path: "/v1/batches/{id}", serve: waiting(h.getBatch), long: true,
			id: "getBatch", summary: "Get a batch, with its tally",
			params: []param{waitFor},
			gives:  answers{200: results.Batch{}},
		},
		{
			method: "GET", path: "/v1/batches/{id}/rows", serve: h.getRows,
			id: "listRows", summary: "List a batch's rows, in order",
			params: paged(anyStatus),
			gives:  answers{200: []results.Row{}},
		},
		{
			method: "POST", path: "/v1/batches/{id}/cancel", serve: slow(h.cancelRun(store.RunsBatches)), long: true,
			id: "cancelBatch", summary: "Cancel a batch",
			gives: answers{200: cancelledRun{}},
		},
		{
			method: "DELETE", path: "/v1/batches/{id}", serve: slow(h.deleteRun(store.RunsBatches)), long: true,
			id: "removeBatch", summary: "End a batch, and delete it",
			gives: answers{200: removed{}},
		},

		{
			method: "GET", path: "/v1/agents", serve: h.getAgents,
			id: "listAgents", summary: "List the profiles, and the agents that programs have defined",
			params: paged(),
			gives:  answers{200: []Agent{}},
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
	afterSeq       = inQuery[eventSeq]("after", "Only the events after this seq.")
	eventTypes     = inQuery[string]("types", "Only events of these types, with commas between them.")
	anyStatus      = inQuery[string]("status", "Only those with one of these statuses, with commas between them.")
	waitFor        = inQuery[waitSeconds]("wait", "How many seconds to wait for its end. More than 300 count as 300.")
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
	download    struct{}
	picture     struct{}
	// turnBody is a turn's input, as JSON or in a form with files.
	turnBody struct{}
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
func (h *Handler) newMux(routes []route) *http.ServeMux {
	byPath := map[string]map[string]route{}
	for _, row := range routes {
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
	if err := checkNames(r, route.path); err != nil {
		return err
	}
	if route.long {
		return route.serve(w, r)
	}
	return bounded(route.serve)(w, r)
}
