// Package wire holds the names in Temporal that only dormouse's own code uses. Those that a user's program
// needs are in package api. All of them are stored in histories, so none may change.
package wire

// WorkflowOutbox posts one session's deliveries to one webhook, in order.
const WorkflowOutbox = "Outbox"

// OutboxID is the workflow id of a session's [WorkflowOutbox] for a webhook.
func OutboxID(session, webhook string) string { return "outbox/" + webhook + "/" + session }

// WorkflowLane is a batch's child, which runs one row after another. Its id starts with the batch's and LaneInfix.
const (
	WorkflowLane = "BatchLane"
	LaneInfix    = "/lane-"
)

// SignalDispatch has a scheduler look for pending chains, or an outbox for deliveries.
const SignalDispatch = "dispatch"

// ErrorElsewhere is the type of the error that sends an activity on to the host with the session's kernel.
// No turn fails with it.
const ErrorElsewhere = "Elsewhere"

// The search attributes of a turn's workflow, both keywords.
const (
	AttributeStatus = "DormouseStatus"
	AttributeAgent  = "DormouseAgent"
)
