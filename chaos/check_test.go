package chaos

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/workflowservice/v1"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/modeltest"
	"github.com/dormouse/dormouse/store"
)

// verdict is what the checker counted and found.
type verdict struct {
	sessions, runs, continued int
	requests, letters, timers int
	cells                     map[fate]int
	confirmed, held, setbacks int
	violations                []string
}

func (v *verdict) String() string {
	return fmt.Sprintf(`%6d  sessions, in %d workflow runs, of which %d continued as new
%6d  model requests
%6d  cells ran, %d are UNKNOWN, %d did not run and %d failed for want of space
%6d  times the counter fell behind
%6d  prompts and wakes accepted, and %d timers fired
%6d  messages confirmed, and %d held
%6d  violations`,
		v.sessions, v.runs, v.continued, v.requests,
		v.cells[ran], v.cells[unknown], v.cells[notRun], v.cells[starved], v.setbacks,
		v.letters, v.timers, v.confirmed, v.held, len(v.violations))
}

// audit holds one session's transcript against its witnesses: what its user sent and saw, what the
// model wrote and was shown, what its cells left in their file, and which kernels were killed.
type audit struct {
	*verdict
	*session
	events     []store.Event
	shown      []modeltest.Request
	written    map[string]cell
	trace      trace
	deaths     []death
	diskFilled bool
}

func (a *audit) violated(format string, args ...any) {
	a.violations = append(a.violations, a.name+": "+fmt.Sprintf(format, args...))
}

var sessionName = regexp.MustCompile(`agent-\d+\.\d+`)

// check audits every session, after any tampering with the evidence.
func (r *rig) check(tampering ...func(*audit)) *verdict {
	shown := map[string][]modeltest.Request{}
	for _, request := range r.model.Requests() {
		name := sessionName.FindString(request.Messages[1].Content)
		shown[name] = append(shown[name], request)
	}
	v := &verdict{sessions: len(r.sessions), cells: map[fate]int{}}
	for _, s := range r.sessions {
		row, err := r.store.Session(r.Context(), s.name)
		require.NoError(r, err)
		a := audit{verdict: v, session: s, shown: shown[s.name], written: r.model.cells, trace: r.readTrace(row.ID), diskFilled: r.diskFilled}
		a.deaths = slices.DeleteFunc(slices.Clone(r.kernels.deaths), func(d death) bool { return d.workspace != row.ID })
		for event, err := range r.client.Events(r.Context(), s.name, 0) {
			require.NoError(r, err)
			a.events = append(a.events, event)
		}
		for _, tamper := range tampering {
			tamper(&a)
		}

		if !s.finished || row.Status != api.StatusCompleted {
			a.violated("it did not finish: %+v", row.State)
		}
		a.checkLetters()
		a.checkFollower()
		a.checkRequests()
		a.checkCells(a.checkTranscript())
	}
	r.checkRuns(v)
	return v
}

// checkRuns finds a turn that failed, which the next letter would have covered up.
func (r *rig) checkRuns(v *verdict) {
	request := new(workflowservice.ListWorkflowExecutionsRequest)
	for {
		page, err := r.temporal.ListWorkflow(r.Context(), request)
		require.NoError(r, err)
		for _, run := range page.GetExecutions() {
			v.runs++
			switch run.GetStatus() {
			case enums.WORKFLOW_EXECUTION_STATUS_CONTINUED_AS_NEW:
				v.continued++
			case enums.WORKFLOW_EXECUTION_STATUS_COMPLETED, enums.WORKFLOW_EXECUTION_STATUS_RUNNING: // The list lags.
			default:
				id := run.GetExecution()
				err := r.temporal.GetWorkflow(r.Context(), id.GetWorkflowId(), id.GetRunId()).Get(r.Context(), nil)
				v.violations = append(v.violations, fmt.Sprintf("%s: a turn ended badly: %v", id.GetWorkflowId(), err))
			}
		}
		if request.NextPageToken = page.GetNextPageToken(); len(request.NextPageToken) == 0 {
			return
		}
	}
}

// checkLetters wants each accepted letter once and in order, and any other at most once.
func (a *audit) checkLetters() {
	var got, want []string
	for _, message := range bodies[store.UserMessage](a.events) {
		if message.Source != store.SourceTimer {
			got = append(got, message.Text)
		}
	}
	for _, l := range a.sent {
		if l.accepted {
			want = append(want, l.text)
		} else if i := slices.Index(got, l.text); i >= 0 {
			got = slices.Delete(got, i, i+1)
		}
	}
	a.letters += len(want)
	if !slices.Equal(got, want) {
		a.violated("letters were lost, doubled or out of order: sent %s; read %s", strings.Join(want, ", "), strings.Join(got, ", "))
	}
}

func bodies[B store.Body](events []store.Event) (found []B) {
	for _, event := range events {
		if body, ok := event.Body.(B); ok {
			found = append(found, body)
		}
	}
	return found
}
