package workflows

import (
	"cmp"
	"errors"

	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/workflow"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent"
)

// maxTakeovers bounds how often a run takes its session back without making a step. Only two
// Temporal servers that share one store should ever get there.
const maxTakeovers = 5

// turn is the state of an AgentTurn run.
type turn struct {
	progress
	mailbox
	// given is what the inputs have set. It holds no prompt, and what the session keeps only until the
	// session has been told of it.
	given api.TurnInput
	// session is what the run last learnt by opening it.
	session agent.OpenResult
	state   api.State
	sleep   *agent.Sleep
	// children means that some may be open, and spawned that some may have yet to start.
	children, spawned bool
	// holds means that the turn may have some open that it must wait for.
	holds bool
	// host is where the session's kernel is thought to be. It is empty for anywhere.
	host string
	// checks counts the run's checks of conditions.
	checks int
	// indexedAs is what the search attributes say.
	indexedAs index

	// books is for bookkeeping, which goes on when the turn is cancelled.
	books workflow.Context
	// opened means that the run owns the session, as far as it knows.
	opened, everOpened bool
	takeovers          int
	// stepped means that this run has made a step, so that continuing as new is progress.
	stepped bool
}

// progress is what a run hands to the next when it continues as new.
type progress struct {
	// Start is the transcript's head when the turn began. It is nil until the session is open.
	Start     *int64 `json:"start"`
	Steps     int    `json:"steps"`
	StepsLeft int    `json:"steps_left"`
	// Unfinished means that the model has something to answer, wakes aside.
	Unfinished bool `json:"unfinished"`
	Spoke      bool `json:"spoke"`
	Nudged     bool `json:"nudged"`
	// Finished means that the last cell called runtime.finish, and Reminded that the model was told to.
	Finished bool `json:"finished,omitempty"`
	Reminded bool `json:"reminded,omitempty"`
	// Prompted means that a prompt has come, and Prose is a preview of the model's latest since.
	Prompted bool   `json:"prompted,omitempty"`
	Prose    string `json:"prose,omitempty"`
	// Cuts counts the replies in a row that were cut off.
	Cuts int `json:"cuts,omitempty"`
}

// newTurn returns a turn even beside an error, so that the wakes sent to it can be kept.
func newTurn(ctx workflow.Context, input, carried converter.RawValue) (*turn, error) {
	t := &turn{
		mailbox: mailbox{signals: workflow.GetSignalChannel(ctx, api.SignalWake), verdicts: newVerdicts(ctx)},
		state:   api.State{Status: api.StatusRunning},
		books:   bookkeeping(ctx),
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
	return t, decode(carried, &t.progress)
}

func (t *turn) status() (api.State, error) {
	state := t.state
	state.Step = t.Steps
	return state, nil
}

// configure takes on the settings that in gives, and renews the turn's steps.
func (t *turn) configure(in api.TurnInput) {
	unanswered := !t.Spoke && !t.Nudged
	t.given = api.TurnInput{
		System:       cmp.Or(in.System, t.given.System),
		Model:        cmp.Or(in.Model, t.given.Model),
		DefaultModel: cmp.Or(in.DefaultModel, t.given.DefaultModel),
		Agent:        cmp.Or(in.Agent, t.given.Agent),
		Budget:       cmp.Or(in.Budget, t.given.Budget),
		SameBudget:   in.SameBudget,
		ResultSchema: cmp.Or(in.ResultSchema, t.given.ResultSchema),
		MaxSteps:     cmp.Or(in.MaxSteps, t.given.MaxSteps),
		CellBudget:   cmp.Or(in.CellBudget, t.given.CellBudget),
		StepTimeout:  cmp.Or(in.StepTimeout, t.given.StepTimeout),
		Purpose:      cmp.Or(in.Purpose, t.given.Purpose),
		Options:      over(in.Options, t.given.Options),
		Nudge:        in.Nudge,
		NoNudge:      in.NoNudge,
	}
	t.Spoke, t.Nudged, t.Reminded = false, false, false
	t.Prompted = t.Prompted && unanswered
	t.renew()
	if in.System != "" || in.Model != "" || in.Agent != "" || in.Budget != (api.Budget{}) || in.ResultSchema != "" {
		t.opened = false
	}
}

func over(options, base *api.ModelOptions) *api.ModelOptions {
	if options == nil || base == nil {
		return cmp.Or(options, base)
	}
	return new(options.Over(*base))
}

func (t *turn) maxSteps() int {
	return cmp.Or(t.given.MaxSteps, t.session.Defaults.MaxSteps, api.DefaultMaxSteps)
}

func (t *turn) cellBudget() api.Duration {
	return cmp.Or(t.given.CellBudget, t.session.Defaults.CellBudget, api.DefaultCellBudget)
}

func (t *turn) renew() { t.StepsLeft = t.maxSteps() }

// open takes the session over, unless the run has it already, and learns where it stands.
func (t *turn) open() error {
	if t.opened {
		return nil
	}
	given := &t.given
	in := agent.NewOpenInput(*given)
	in.Turn, in.Step, in.Prompted = workflow.GetInfo(t.books).FirstRunID, t.Steps, len(t.queue) > 0
	if t.Start == nil {
		in.Unaccepted = t.queue
	}
	given.Model, given.DefaultModel, given.System, given.Agent = "", "", "", ""
	given.Budget, given.SameBudget, given.ResultSchema = api.Budget{}, false, ""
	var session agent.OpenResult
	err := t.keepBooks(true, func(bool) error {
		return workflow.ExecuteLocalActivity(t.books, agentActivities.Open, in).Get(t.books, &session)
	})
	if err != nil {
		return err
	}
	// The profile's max_steps is known only now. A run that continues another has counted with it already.
	assumed, continued := t.maxSteps(), t.Start != nil && !t.everOpened
	if t.session = session; !continued {
		t.StepsLeft = max(0, t.StepsLeft+t.maxSteps()-assumed)
	}
	t.opened, t.everOpened, t.Start = true, true, cmp.Or(t.Start, &session.Head)
	t.unread, t.Unfinished, t.sleep = session.Unread, session.Unfinished, session.Sleep
	t.children, t.spawned, t.holds = session.Children, session.Children, session.AwaitsHolds
	return nil
}

// judge says where a step's error leaves the turn.
func (t *turn) judge(ctx workflow.Context, err error) (api.Status, error) {
	switch {
	case err == nil:
		t.takeovers = 0
	case ctx.Err() != nil:
		return api.StatusCancelled, ctx.Err()
	case errors.As(err, new(spentError)):
		return api.StatusExhausted, err
	case errors.As(err, new(cutError)):
		return api.StatusCut, err
	case errors.As(err, new(refusedError)):
		return api.StatusRefused, err
	case errors.Is(err, errStepTimeout):
		return api.StatusTimeout, nil
	case errors.Is(err, errInterrupted):
		// An attempt that was cut short may have committed, or read the inbox, unseen.
		t.opened = false
	case t.lostSession(err):
		t.StepsLeft++
	default:
		return api.StatusFailed, err
	}
	return api.StatusRunning, nil
}

// lostSession reports whether err means that the run must open its session again, as it must after
// a reset: the new run replays the old one's opening. Opening also stops a cell on another host.
func (t *turn) lostSession(err error) bool {
	if kind := errorType(err); kind != api.ErrorSuperseded && kind != api.ErrorElsewhere || t.takeovers == maxTakeovers {
		return false
	}
	t.opened = false
	t.takeovers++
	return true
}
