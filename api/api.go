// Package api holds the names, inputs and results of dormouse's workflows, signals and queries.
// They are plain JSON, so a client in any language can use them. It imports nothing else of ours.
package api

// DefaultTaskQueue is the task queue that workers poll unless told otherwise.
const DefaultTaskQueue = "dormouse"

// The names that Temporal knows an agent by.
const (
	// WorkflowAgentTurn takes a [TurnInput] and returns a [TurnResult]. Its workflow id is the
	// session's name.
	WorkflowAgentTurn = "AgentTurn"
	// SignalWake carries a [Wake], or any other payload.
	SignalWake = "wake"
	// QueryStatus answers with a [State].
	QueryStatus = "status"
)

// The types of the application errors that a workflow or its activities fail with.
const (
	// ErrorInvalidInput means that a key or value of the input cannot be used.
	ErrorInvalidInput = "InvalidInput"
	// ErrorModel means that the provider refused a request, or kept failing it.
	ErrorModel = "ModelError"
	// ErrorSuperseded means that another run has taken the session over.
	ErrorSuperseded = "Superseded"
	// ErrorRemoved means that the session was removed during its turn.
	ErrorRemoved = "SessionRemoved"
)
