package workflows

import (
	"cmp"
	"errors"
	"strings"

	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent"
	"github.com/dormouse/dormouse/internal/job/defaults"
	"github.com/dormouse/dormouse/internal/temporal/wire"
	"github.com/dormouse/dormouse/internal/text/requirement"
)

// turn is what one run of AgentTurn remembers. This file has how it begins, opens its session and ends.
type turn struct {
	progress
	wakes

	// input has the settings of the turn's inputs, the newest on top. It has no prompt, and the settings
	// that a session keeps are taken out once the session has them.
	input api.TurnInput
	// session is what the Open activity last returned.
	session agent.OpenResult
	// reported is what the status query answers, and indexed what the search attributes say.
	reported api.State
	indexed  attributes

	// These are as in [state].
	opened   bool
	children children
	holds    bool

	// wait is the wait to begin or to go on with, or nil.
	wait *agent.Sleep
	// host is where the session's kernel is thought to be. It is empty if any worker will do.
	host string
	// checks counts this run's checks of conditions, and takeovers its openings since the last step.
	checks, takeovers int
	// stepped means that this run has made a step, so that continuing as new is progress.
	stepped bool
	// inherited means that StepsLeft came from the previous run, and that this one has yet to open.
	inherited bool

	// disconnected is for local activities, which go on when the turn is cancelled.
	disconnected workflow.Context
}

// progress is what a run hands to the next when it continues as new.
type progress struct {
	// Start is the transcript's head when the turn began. It is nil until the session is open.
	Start *int64 `json:"start"`
	// Used is the session's usage at Start.
	Used      *api.Usage `json:"used,omitempty"`
	Steps     int        `json:"steps"`
	StepsLeft int        `json:"steps_left"`
	// ResultPending means that the model has a cell's result to answer.
	ResultPending bool `json:"unfinished"`
	// Spoke means that the turn has said something, and ToldToSpeak that the model was told to.
	Spoke       bool `json:"spoke"`
	ToldToSpeak bool `json:"nudged"`
	// Finished means that the last cell called runtime.finish, and ToldToFinish that the model was told to.
	Finished     bool `json:"finished,omitempty"`
	ToldToFinish bool `json:"reminded,omitempty"`
	// Prompted means that a prompt has come, and Prose is the start of the model's latest prose since.
	Prompted bool   `json:"prompted,omitempty"`
	Prose    string `json:"prose,omitempty"`
	// Cuts counts the replies in a row that were cut off.
	Cuts int `json:"cuts,omitempty"`
}

// newTurn returns a turn even beside an error, so that the wakes sent to it can be kept.
func newTurn(ctx workflow.Context, input, carried converter.RawValue) (*turn, error) {
	t := &turn{
		wakes:        wakes{signals: workflow.GetSignalChannel(ctx, api.SignalWake), verdicts: newVerdicts(ctx)},
		reported:     api.State{Status: api.StatusRunning},
		disconnected: disconnect(ctx),
	}
	if err := workflow.SetQueryHandler(ctx, api.QueryStatus, t.status); err != nil {
		return t, err
	}
	var in api.TurnInput
	if err := decode(input, &in); err != nil {
		return t, err
	}
	t.configure(in)
	if prompt, ok := t.origin().Prompt(in); ok {
		t.enqueue(prompt)
	}

	if carried.Payload() != nil && workflow.GetInfo(ctx).ContinuedExecutionRunID == "" {
		return t, errors.New("got two inputs, want one JSON object")
	}
	err := decode(carried, &t.progress)
	t.inherited = t.Start != nil
	return t, err
}

// state sums the turn up for [next], after an action that returned err.
func (t *turn) state(ctx workflow.Context, last action, err error) state {
	return state{
		last:        last,
		stopped:     statusOf(err),
		cancelled:   ctx.Err() != nil,
		opened:      t.opened,
		asleep:      t.wait != nil,
		children:    t.children,
		holds:       t.holds,
		idle:        !t.ResultPending && !t.woken(),
		finished:    t.Finished,
		reminderDue: t.reminderDue(),
		stepsLeft:   t.StepsLeft,
		historyLong: t.stepped && historyLong(ctx),
	}
}

func statusOf(err error) api.Status {
	if stop, ok := errors.AsType[*stopError](err); ok {
		return stop.status
	}
	if err != nil {
		return api.StatusFailed
	}
	return ""
}

// configure takes on the settings of a new input, and renews the turn's steps and reminders.
func (t *turn) configure(in api.TurnInput) {
	t.input = api.TurnInput{
		System:       cmp.Or(in.System, t.input.System),
		Model:        cmp.Or(in.Model, t.input.Model),
		DefaultModel: cmp.Or(in.DefaultModel, t.input.DefaultModel),
		Agent:        cmp.Or(in.Agent, t.input.Agent),
		Context:      cmp.Or(agent.SettingContext(in), t.input.Context),
		Budget:       cmp.Or(in.Budget, t.input.Budget),
		SameBudget:   in.SameBudget,
		ResultSchema: cmp.Or(in.ResultSchema, t.input.ResultSchema),
		MaxSteps:     cmp.Or(in.MaxSteps, t.input.MaxSteps),
		CellBudget:   cmp.Or(in.CellBudget, t.input.CellBudget),
		StepTimeout:  cmp.Or(in.StepTimeout, t.input.StepTimeout),
		Purpose:      cmp.Or(in.Purpose, t.input.Purpose),
		Options:      mergeOptions(in.Options, t.input.Options),
		Packages:     mergePackages(t.input.Packages, in.Packages),
		Nudge:        in.Nudge,
		NoNudge:      in.NoNudge,
	}
	t.Prompted = t.Prompted && !t.Spoke && !t.ToldToSpeak // An earlier prompt counts until it is answered.
	t.Spoke = false
	t.ToldToSpeak = false
	t.ToldToFinish = false
	t.renewSteps()
	if in.System != "" || in.Model != "" || in.Agent != "" || in.Budget != (api.Budget{}) || in.ResultSchema != "" || t.input.Context != "" {
		t.opened = false // The session keeps these, and gets them when it is opened.
	}
}

func mergeOptions(options, base *api.ModelOptions) *api.ModelOptions {
	if options == nil || base == nil {
		return cmp.Or(options, base)
	}
	return new(options.Over(*base))
}

func mergePackages(earlier, later api.Packages) api.Packages {
	return api.Packages(strings.Join(requirement.Merge(earlier.List(), later.List()), "\n"))
}

func (t *turn) maxSteps() int {
	return cmp.Or(t.input.MaxSteps, t.session.Defaults.MaxSteps, defaults.MaxSteps)
}

func (t *turn) cellBudget() api.Duration {
	return cmp.Or(t.input.CellBudget, t.session.Defaults.CellBudget, defaults.CellBudget)
}

func (t *turn) timed() bool { return t.input.StepTimeout > 0 }

func (t *turn) renewSteps() { t.StepsLeft = t.maxSteps() }

// open takes the session over, gives it the settings that it keeps, and learns where it stands.
func (t *turn) open() error {
	in := agent.NewOpenInput(t.input)
	in.Turn = workflow.GetInfo(t.disconnected).FirstRunID
	in.Step = t.Steps
	in.Prompted = len(t.queue) > 0
	if t.Start == nil {
		in.Unaccepted = t.queue
	}
	t.input = withoutSessionSettings(t.input)

	var session agent.OpenResult
	err := t.stoppingKernel(agent.StopAndSaveInput{StopOnly: true}, func(bool) error {
		return runLocal(t.disconnected, &session, agentActivities.Open, in)
	})
	if err != nil {
		return err
	}

	assumed := t.maxSteps()
	t.session = session
	if !t.inherited { // The profile's max_steps is known only now, unless an earlier run counted with it.
		t.StepsLeft = max(0, t.StepsLeft+t.maxSteps()-assumed)
	}
	t.inherited = false
	t.opened = true
	if t.Start == nil {
		t.Start, t.Used = &session.Head, session.Used
	}
	t.ResultPending = session.Unfinished
	t.unread = session.Unread
	t.wait = session.Sleep
	t.holds = session.AwaitsHolds
	t.children = noChildren
	if session.Children {
		t.children = childrenToStart
	}
	return nil
}

func withoutSessionSettings(in api.TurnInput) api.TurnInput {
	in.Model, in.DefaultModel, in.System, in.Agent, in.ResultSchema = "", "", "", "", ""
	in.Context = ""
	in.Budget, in.SameBudget = api.Budget{}, false
	return in
}

// maxTakeovers bounds how often a run takes its session back without making a step. Only two
// Temporal servers that share one store should ever get there.
const maxTakeovers = 5

// mayTakeOver reports whether opening the session again cures err. That is so after a reset, whose new
// run has only replayed the old one's opening, and when a cell must be stopped on another host.
func (t *turn) mayTakeOver(err error) bool {
	kind := errorType(err)
	return (kind == api.ErrorSuperseded || kind == wire.ErrorElsewhere) && t.takeovers < maxTakeovers
}

// takeOver has the turn open its session again.
func (t *turn) takeOver() {
	t.opened = false
	t.takeovers++
}

// settle records how the turn ended, and returns its result.
func (t *turn) settle(status api.Status, cause error) api.TurnResult {
	ended := api.State{Status: status, Step: t.Steps}
	if cause != nil {
		ended.Reason = errorMessage(cause)
	}
	t.report(ended)

	session := workflow.GetInfo(t.disconnected).WorkflowExecution.ID
	result := api.TurnResult{Session: session, Status: status, Steps: t.Steps, Said: []string{}, Files: []string{}}
	if t.Start == nil {
		t.queue = nil // The session never opened, so its prompt was not accepted.
		t.input.Packages = ""
		return result
	}
	if err := t.recordEnd(&result); err != nil {
		workflow.GetLogger(t.disconnected).Warn("could not settle the session", "error", err)
	}
	return result
}

func (t *turn) recordEnd(result *api.TurnResult) error {
	for {
		err := t.stoppingKernel(agent.StopAndSaveInput{TurnEnds: true}, func(stopped bool) error {
			in := agent.SettleInput{State: t.reported, Start: *t.Start, Used: t.Used, Saved: stopped}
			return runLocal(t.disconnected, result, agentActivities.Settle, in)
		})
		if !t.mayTakeOver(err) {
			return err
		}
		t.takeOver()
		if err := t.open(); err != nil {
			return err
		}
	}
}

// resumes reports whether a wake or a prompt that came while the turn settled makes it go on.
func (t *turn) resumes(status api.Status) bool {
	return t.woken() && (status == api.StatusCompleted || status == api.StatusExhausted && t.StepsLeft > 0)
}

// close returns what the workflow is to return.
func (t *turn) close(result api.TurnResult, cause error) (api.TurnResult, error) {
	result.Unread = t.woken()
	return result, closingError(result.Status, t.reported.Reason, cause, result)
}

// refuse fails a turn whose input is bad. Wakes that came with it wait for the next turn.
func (t *turn) refuse(cause error) (api.TurnResult, error) {
	cause = invalidInput(cause)
	result := t.settle(api.StatusFailed, cause)
	t.collectWakes()
	return t.close(result, cause)
}

// status answers the status query.
func (t *turn) status() (api.State, error) {
	answer := t.reported
	answer.Step = t.Steps
	return answer, nil
}

// attributes are a turn's search attributes, by which the Web UI filters.
type attributes struct {
	status api.Status
	agent  string
}

var (
	statusAttribute = temporal.NewSearchAttributeKeyKeyword(wire.AttributeStatus)
	agentAttribute  = temporal.NewSearchAttributeKeyKeyword(wire.AttributeAgent)
)

// report sets what the status query and the search attributes say.
func (t *turn) report(state api.State) {
	t.reported = state
	now := attributes{state.Status, t.session.Agent}
	if !t.session.Indexed || now == t.indexed {
		return
	}
	updates := []temporal.SearchAttributeUpdate{statusAttribute.ValueSet(string(now.status))}
	if now.agent != t.indexed.agent {
		updates = append(updates, agentAttribute.ValueSet(now.agent))
	}
	if err := workflow.UpsertTypedSearchAttributes(t.disconnected, updates...); err != nil {
		workflow.GetLogger(t.disconnected).Warn("could not set the search attributes", "error", err)
	}
	t.indexed = now
}
