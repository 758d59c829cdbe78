// Package crashpoint names the places between two commits at which a worker can die. The chaos test
// stops a worker at each, to kill it or its kernel exactly there. It does nothing unless a program
// sets [Hook], which the dormouse binary never does.
package crashpoint

// A Point is a moment just after one step of the work and before the next.
type Point string

// The points, in the order of a turn.
const (
	Claimed          Point = "claimed"           // the run owns the session, and has closed nothing yet
	Delivered        Point = "delivered"         // a wake is in the inbox, and the workflow has not heard so
	InboxRead        Point = "inbox-read"        // wakes are in the transcript, and no request is made
	Answered         Point = "answered"          // the model has answered, and nothing is committed
	ResponseRecorded Point = "response-recorded" // the response is committed, and Temporal has not heard so
	KernelReady      Point = "kernel-ready"      // a kernel is found or restored, and the ledger does not name it
	Begun            Point = "begun"             // the ledger says "started", and the cell is not sent
	Reviewed         Point = "reviewed"          // speech has its verdict, which is not recorded
	CallRecorded     Point = "call-recorded"     // the verdict is recorded, and the cell has not heard it
	CellEnded        Point = "cell-ended"        // the outcome is known, and not recorded
	ResultRecorded   Point = "result-recorded"   // the result is committed, and neither acknowledged nor saved
	Staged           Point = "staged"            // a snapshot's blobs are stored, and the snapshot is not
	SnapshotSaved    Point = "snapshot-saved"    // the snapshot is stored, and the kernel has not heard so
	Settled          Point = "settled"           // the turn's end is recorded, and the workflow is still open
)

// The points that only a session with tools, holds, children, conditions or webhooks passes.
const (
	ToolMarked     Point = "tool-marked"     // the ledger says that a cell's tool call has started, and it is not sent
	ToolEnded      Point = "tool-ended"      // the tool has answered, and nothing is recorded
	Filed          Point = "filed"           // follow-ups are committed, and their workflows are not started
	Decided        Point = "decided"         // a hold's verdict is recorded, and not acted on
	ApprovedMarked Point = "approved-marked" // a hold says that its tool call has started, and it is not sent
	ApprovedEnded  Point = "approved-ended"  // that tool has answered, and nothing is recorded
	Concluded      Point = "concluded"       // a hold or a child has its outcome, and its session is not told
	Checked        Point = "checked"         // a wait's condition has been called, and neither saved nor reported
	Posted         Point = "posted"          // a webhook has answered, and nothing is recorded
)

// Applying is passed by dormouse apply, and by no worker: one more file is changed, and the journal still stands.
const Applying Point = "applying"

// FollowUps lists every point that a plain turn does not pass.
var FollowUps = []Point{ToolMarked, ToolEnded, Filed, Decided, ApprovedMarked, ApprovedEnded, Concluded, Checked, Posted}

// All lists every point of a plain turn.
var All = []Point{
	Claimed, Delivered, InboxRead, Answered, ResponseRecorded, KernelReady, Begun,
	Reviewed, CallRecorded, CellEnded, ResultRecorded, Staged, SnapshotSaved, Settled,
}

// Hook hears of each point as a session passes it. Set it before the worker starts.
var Hook func(point Point, session string)

// Pass calls the hook, if there is one.
func Pass(point Point, session string) {
	if Hook != nil {
		Hook(point, session)
	}
}
