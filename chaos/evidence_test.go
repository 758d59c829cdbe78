package chaos

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/stretchr/testify/require"
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

// evidence is all that a run has left.
type evidence struct {
	// audits has one for each session, children too.
	audits []*audit
	runs   []*workflow.WorkflowExecutionInfo
	// failures are the workflows that ended badly, which the next input would have covered up.
	failures []string
}

// audit holds what the store says of one session, and the witnesses to hold that against.
type audit struct {
	*verdict

	row       store.Session
	events    []store.Event
	followUps []store.FollowUp
	spend     starter.Spend

	// What its user sent and saw, what the model wrote and was shown, what its cells left in their file,
	// and which kernels were killed.
	*session
	written    map[string]cell
	shown      []modeltest.Request
	trace      trace
	deaths     []death
	diskFilled bool
	// ends are those of its own turns or, for a child, of its parent's. A child that one has cancelled is cutShort.
	ends
	cutShort bool
	// hooked means that the worker had a webhook.
	hooked bool
	// What the shop, the approvers and the webhook have noted, and what is known of each child.
	orders    map[string][]order
	polls     map[string]int
	decisions map[string]decision
	posts     []post
	children  map[string]child
}

// child is what Temporal, the model and its own records say of a child.
type child struct {
	starts, requests int
	usage            api.Usage
}

// clone copies all that the checker or tampering changes.
func (a *audit) clone() *audit {
	c := *a
	c.events, c.deaths, c.posts = slices.Clone(a.events), slices.Clone(a.deaths), slices.Clone(a.posts)
	c.trace.counts, c.orders = maps.Clone(a.trace.counts), maps.Clone(a.orders)
	c.decisions, c.children = maps.Clone(a.decisions), maps.Clone(a.children)
	return &c
}

// gather reads the evidence, once all is still.
func (r *rig) gather() evidence {
	var e evidence
	e.runs, e.failures = r.listRuns()
	starts := map[string]int{}
	for _, run := range e.runs {
		if run.GetParentExecution() != nil && run.GetStatus() != enums.WORKFLOW_EXECUTION_STATUS_CONTINUED_AS_NEW {
			starts[run.GetExecution().GetWorkflowId()]++
		}
	}
	shown := map[string][]modeltest.Request{}
	for _, request := range r.model.Requests() {
		shown[subjectOf(request)] = append(shown[subjectOf(request)], request)
	}

	for _, s := range r.sessions {
		parent := r.readSession(s)
		parent.ends = r.ends[s.name]
		parent.shown, e.audits = shown[s.name], append(e.audits, parent)
		for _, followUp := range parent.followUps {
			var c child
			var subject string
			switch {
			case wasCancelled(followUp) && !r.began(followUp.ID):
			case followUp.Turn != nil:
				subject = followUp.Turn.Prompt
				a := r.readSession(&session{name: followUp.ID, sent: []input{{subject, !wasCancelled(followUp)}}, hasty: s.hasty, finished: s.finished})
				a.cancels, a.cutShort = parent.cancels, parent.cancels > 0 && r.cutShort(followUp)
				a.shown, c.usage, e.audits = shown[subject], a.used(), append(e.audits, a)
			case followUp.Chain != nil:
				run, err := r.client.Run(r.Context(), followUp.ID)
				require.NoError(r, err)
				subject, c.usage = followUp.Chain.Vars["prompt"], run.Chain.Usage
			default:
				continue
			}
			c.starts, c.requests = starts[followUp.ID], len(shown[subject])
			parent.children[followUp.ID] = c
		}
	}
	return e
}

// began reports whether a child got as far as to have a session or a run.
func (r *rig) began(id string) bool {
	_, noSession := r.store.Session(r.Context(), id)
	_, noRun := r.client.Run(r.Context(), id)
	return noSession == nil || noRun == nil
}

func (r *rig) readSession(s *session) *audit {
	row, err := r.store.Session(r.Context(), s.name)
	require.NoError(r, err, s.name)
	a := &audit{
		row: row, session: s, written: r.model.cells, trace: r.readTrace(row.ID), diskFilled: r.diskFilled,
		deaths: slices.DeleteFunc(slices.Clone(r.kernels.deaths), func(d death) bool { return d.workspace != row.ID }),
		orders: r.shop.orders, polls: r.shop.polls, decisions: r.approvers.decisions, posts: r.receiver.posts[s.name],
		children: map[string]child{}, hooked: r.model.followUps,
	}
	for event, err := range r.client.Events(r.Context(), s.name, 0) {
		require.NoError(r, err)
		a.events = append(a.events, event)
	}
	a.followUps, err = r.client.FollowUps(r.Context(), s.name)
	require.NoError(r, err)
	spends, err := r.client.Spend(r.Context(), row)
	require.NoError(r, err)
	a.spend = spends[s.name]
	return a
}

// used sums the session's usage records, of which the checker wants one for each request.
func (a *audit) used() (usage api.Usage) {
	for _, request := range bodies[store.RequestUsage](a.events) {
		usage.Add(request.Usage)
	}
	return usage
}

func (r *rig) listRuns() (runs []*workflow.WorkflowExecutionInfo, failures []string) {
	for request := new(workflowservice.ListWorkflowExecutionsRequest); ; {
		page, err := r.temporal.ListWorkflow(r.Context(), request)
		require.NoError(r, err)
		runs = append(runs, page.GetExecutions()...)
		if request.NextPageToken = page.GetNextPageToken(); len(request.NextPageToken) == 0 {
			break
		}
	}
	for _, run := range runs {
		tried := r.ends[cmp.Or(run.GetRootExecution().GetWorkflowId(), run.GetExecution().GetWorkflowId())]
		switch status := run.GetStatus(); {
		case status == enums.WORKFLOW_EXECUTION_STATUS_CONTINUED_AS_NEW, status == enums.WORKFLOW_EXECUTION_STATUS_COMPLETED:
		case status == enums.WORKFLOW_EXECUTION_STATUS_RUNNING: // The list lags.
		case status == enums.WORKFLOW_EXECUTION_STATUS_TERMINATED && tried.terminates > 0:
		case status == enums.WORKFLOW_EXECUTION_STATUS_CANCELED && tried.cancels > 0:
		default:
			id := run.GetExecution()
			err := r.temporal.GetWorkflow(r.Context(), id.GetWorkflowId(), id.GetRunId()).Get(r.Context(), nil)
			failures = append(failures, fmt.Sprintf("%s: a workflow ended badly: %v", id.GetWorkflowId(), err))
		}
	}
	return runs, failures
}
