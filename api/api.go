// Package api holds the names, inputs and results of dormouse's workflows, signals and queries.
// They are plain JSON, so a client in any language can use them.
//
// An agent takes a [TurnInput] and gives a [TurnResult]. A chain is a [Chain] of tasks, and is run with a [ChainInput]
// or a [BatchInput]. A ReAct loop takes a [ReActInput]. Give these to package starter, or to a Temporal client with
// one of the workflows' names. The package does no I/O.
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

// The names that Temporal knows a hold by: speech or a tool call that waits for a person.
const (
	// WorkflowHold waits for the verdict on one message or tool call. Its workflow id is the hold's id.
	WorkflowHold = "Hold"
	// SignalApprove and SignalReject carry a [Verdict], to the hold or to its session.
	SignalApprove = "approve"
	SignalReject  = "reject"
)

// The names that Temporal knows chains by. A run's id is its workflow id.
const (
	// WorkflowChain takes a [ChainInput] and returns a [Chain]. It answers [QueryStatus] with a
	// [ChainState].
	WorkflowChain = "Chain"
	// WorkflowBatch takes a [BatchInput] and returns a [BatchResult].
	WorkflowBatch = "Batch"
	// WorkflowScheduler takes a [SchedulerInput], and runs until it is cancelled.
	WorkflowScheduler = "Scheduler"
)

// The types of the application errors that a workflow or its activities fail with.
const (
	// ErrorInvalidInput means that a key or value of the input cannot be used.
	ErrorInvalidInput = "InvalidInput"
	// ErrorModel means that the provider refused a request, or kept failing it.
	ErrorModel = "ModelError"
	// ErrorResult means that no reply of the model was a result that its task could accept.
	ErrorResult = "InvalidResult"
	// ErrorDependency means that a prompt provider, an MCP server or a finalizer kept failing.
	ErrorDependency = "DependencyError"
	// ErrorProgramDown means that the program that has an agent's tools is not connected. The activity is retried until it is.
	ErrorProgramDown = "ProgramDown"
	// ErrorRows means that a batch ended with rows that did not complete.
	ErrorRows = "RowsIncomplete"
	// ErrorSuperseded means that another run has taken the session or the chain over.
	ErrorSuperseded = "Superseded"
	// ErrorBudget means that a batch has spent its budget, or a chain that of the agent that started it.
	ErrorBudget = "BudgetSpent"
	// ErrorRemoved means that the session was removed during its turn.
	ErrorRemoved = "SessionRemoved"
)
