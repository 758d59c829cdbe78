package agent

import (
	"cmp"
	"context"
	"errors"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/crashpoint"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/schema"
	"github.com/dormouse/dormouse/store"
)

// OpenInput is what [Agent.Open] takes.
type OpenInput struct {
	store.Profile
	// Turn is the same for all of one turn's runs.
	Turn string `json:"turn,omitempty"`
	// Step is how many steps the turn has taken so far.
	Step         int        `json:"step"`
	Budget       api.Budget `json:"budget,omitzero"`
	SameBudget   bool       `json:"same_budget,omitempty"`
	ResultSchema api.Schema `json:"result_schema,omitempty"`
	// Prompted means that the turn comes with a prompt of its own.
	Prompted bool `json:"prompted,omitempty"`
}

// OpenResult is what [Agent.Open] returns.
type OpenResult struct {
	// Head is where the transcript stood before this run added anything.
	Head int64 `json:"head"`
	// Unread is the inbox's newest unread letter, or 0.
	Unread int64 `json:"unread"`
	// Unfinished means that the model has something to answer.
	Unfinished bool `json:"unfinished,omitempty"`
	// Sleep is set if the session was left asleep.
	Sleep *Sleep `json:"sleep,omitempty"`

	Agent    string   `json:"agent,omitempty"`
	Defaults Defaults `json:"defaults,omitzero"`
	Nudge    Nudge    `json:"nudge,omitempty"`
	// Typed means that the turn is to end with an output.
	Typed bool `json:"typed,omitempty"`
	// Children means that some have yet to end.
	Children bool `json:"children,omitempty"`
	// Indexed means that the namespace has dormouse's search attributes. The caller sets it.
	Indexed bool `json:"indexed,omitempty"`
}

// Open makes run the session's owner, and closes whatever an earlier run left open.
func (a *Agent) Open(ctx context.Context, run Run, in OpenInput) (OpenResult, error) {
	a.saves.await(ctx, run.Session) // The claim would fence it off.
	before, err := a.Store.Session(ctx, run.Session)
	if errors.Is(err, store.ErrNotFound) {
		in.Parent, err = a.Errands.Parent(ctx, run.Session)
	}
	if err != nil {
		return OpenResult{}, err
	}
	if err := a.admit(&in, before); err != nil {
		return OpenResult{}, cmp.Or(a.tellOfRefusal(ctx, run, in, before, err), err)
	}
	if err := a.checkNotLate(ctx, run, in.Step, before); err != nil {
		return OpenResult{}, err
	}
	if _, err := a.Store.Claim(ctx, run.Session, run.ID, in.Profile); err != nil {
		return OpenResult{}, err
	}
	crashpoint.Pass(crashpoint.Claimed, run.Session)
	s, err := a.loadTidy(ctx, run, in.Step)
	if err != nil {
		return OpenResult{}, err
	}
	if err := s.setTerms(ctx, in, before); err != nil {
		return OpenResult{}, err
	}
	children, unread, err := s.pending(ctx)
	if err != nil {
		return OpenResult{}, err
	}
	state := api.State{Status: api.StatusRunning, Step: in.Step}
	if s.sleep != nil && unread == 0 {
		state = asleep(in.Step, s.sleep.Wait)
		if _, err := s.save(ctx, true); err != nil {
			return OpenResult{}, err
		}
	}
	err = s.setState(ctx, state)
	return OpenResult{
		Head: before.Head, Unread: unread, Unfinished: s.owesResponse(), Sleep: s.sleep,
		Agent: s.row.Agent, Defaults: s.profile.Defaults, Nudge: s.nudge(),
		Typed: s.row.Terms.ResultSchema != "", Children: len(children) > 0,
	}, err
}

// admit settles on the session's profile and model, and refuses what this worker cannot serve.
func (a *Agent) admit(in *OpenInput, before store.Session) error {
	if before.HalfForked() {
		return &job.InputError{Key: "session", Problem: "this fork is not whole: wait for `dormouse fork`, or run it again"}
	}
	switched := in.Agent != "" && in.Agent != before.Agent
	in.Agent = a.Profiles.name(cmp.Or(in.Agent, before.Agent))
	profile, err := a.Profiles.find(in.Agent)
	if err != nil {
		return err
	}
	if switched {
		in.Model = cmp.Or(in.Model, profile.Model)
	}
	in.Model = cmp.Or(in.Model, before.Model, profile.Model, a.Model)
	budget := profile.Budget
	if before.Terms.Given && (before.Terms.Turn == in.Turn || in.SameBudget || before.Terms.Budget.Per > 0) {
		budget = before.Terms.Budget
	}
	if err := a.check(in.Model, cmp.Or(in.Budget, budget), in.ResultSchema); err != nil {
		return err
	}
	if in.Sandboxed = a.Workbench.Confined(); before.Sandboxed && !in.Sandboxed {
		return &job.InputError{Key: "session", Problem: errNeedsSandbox.Error()}
	}
	return nil
}

// check refuses settings that no turn could run with.
func (a *Agent) check(model string, budget api.Budget, result api.Schema) error {
	if _, _, err := job.Resolve(a.Providers, model); err != nil {
		return err
	}
	if result != "" {
		if err := schema.Validate([]byte(result)); err != nil {
			return &job.InputError{Key: "result_schema", Problem: err.Error()}
		}
	}
	return a.Errands.Meter.CheckPrice(budget, model)
}

// tellOfRefusal speaks for a turn that fails before it can settle. A schedule may have started it, with
// nobody watching.
func (a *Agent) tellOfRefusal(ctx context.Context, run Run, in OpenInput, before store.Session, refusal error) error {
	if before.ID != "" && before.Owner == run.ID {
		return nil // It has opened before, and so will settle.
	}
	before.Name, before.Parent = run.Session, cmp.Or(before.Parent, in.Parent)
	if before.ID == "" && before.Parent == "" {
		return nil
	}
	return a.tellOfEnd(ctx, before, in.Turn, api.TurnResult{Status: api.StatusFailed}, refusal.Error())
}

// pending returns the session's open children, and its newest unread letter. A child that has just
// ended counts as one or the other.
func (s *session) pending(ctx context.Context) (children []store.Errand, unread int64, err error) {
	if children, err = s.Errands.Children(ctx, s.run.Session); err != nil {
		return nil, 0, err
	}
	unread, err = s.Store.Deliver(ctx, s.run.Session, nil)
	return children, unread, err
}
