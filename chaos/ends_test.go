package chaos

import (
	"errors"
	"slices"

	"github.com/stretchr/testify/assert"
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

// ends counts the tries at ending a session's turn from outside. One whose answer was lost may have worked.
type ends struct{ terminates, cancels int }

// aimAt returns the user's session of that name, and notes a try at it.
func (r *rig) aimAt(name string, try ends) *session {
	r.mu.Lock()
	defer r.mu.Unlock()
	i := slices.IndexFunc(r.sessions, func(s *session) bool { return s.name == name })
	if i < 0 {
		return nil
	}
	r.ends[name] = ends{r.ends[name].terminates + try.terminates, r.ends[name].cancels + try.cancels}
	return r.sessions[i]
}

// terminate ends the run that is held, and then has the turn go on in another.
func (r *rig) terminate(caught catch) bool {
	row, err := r.store.Session(r.Context(), caught.session)
	if err != nil {
		return false
	}
	s := r.aimAt(caught.session, ends{terminates: 1})
	if s == nil {
		return false
	}
	err = r.temporal.TerminateWorkflow(r.Context(), s.name, row.Owner, "chaos")
	caught.release()
	resumed := until(r.Context(), followInterval, func() bool {
		_, err := r.client.Start(r.Context(), s.name, s.limits())
		return err == nil
	})
	assert.True(r, resumed || r.Context().Err() != nil, "%s could not go on after it was terminated", s.name)
	return err == nil
}

// cancel keeps a hold, a child's if it says so, from the approvers, cancels the user's turn, and only then
// approves. It reports whether that came too late, as it must unless the turn had ended by itself.
func (r *rig) cancel(child bool) bool {
	holds, _ := r.client.Held(r.Context(), "")
	i := slices.IndexFunc(holds, func(hold store.FollowUp) bool {
		return (!child || sessionName.FindString(hold.Session) != hold.Session) && r.approvers.take(hold.ID, []string{approver})
	})
	if i < 0 {
		return false
	}
	hold, s := holds[i], r.aimAt(sessionName.FindString(holds[i].Session), ends{cancels: 1})
	var run string
	until(r.Context(), followInterval, func() bool {
		err := r.temporal.CancelWorkflow(r.Context(), s.name, "")
		return err == nil || errors.As(err, new(*serviceerror.NotFound))
	})
	until(r.Context(), followInterval, func() bool {
		turn, err := r.temporal.DescribeWorkflowExecution(r.Context(), s.name, run)
		info := turn.GetWorkflowExecutionInfo()
		if err != nil {
			return false
		}
		run = info.GetExecution().GetRunId()
		return info.GetStatus() != enums.WORKFLOW_EXECUTION_STATUS_RUNNING || !turn.GetWorkflowExtendedInfo().GetCancelRequested()
	})
	result, _ := r.temporal.DescribeWorkflowExecution(r.Context(), s.name, run)

	stood := r.approvers.decide(hold, approver)
	if result.GetWorkflowExecutionInfo().GetStatus() == enums.WORKFLOW_EXECUTION_STATUS_CANCELED {
		assert.True(r, stood.Cancelled, "%s was %s, and then its hold %s took the verdict %+v", s.name, api.StatusCancelled, hold.ID, stood)
	}
	return stood.Cancelled
}
