package agent

import (
	"cmp"
	"context"
	"errors"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent/inbox"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/job/crashpoint"
	"github.com/dormouse/dormouse/internal/schema"
	"github.com/dormouse/dormouse/store"
)

// OpenInput is what [Agent.Open] takes.
type OpenInput struct {
	store.Profile
	DefaultModel string `json:"default_model,omitempty"`
	// Turn is the same for all of one turn's runs.
	Turn string `json:"turn,omitempty"`
	// Step is how many steps the turn has taken so far.
	Step         int        `json:"step"`
	Budget       api.Budget `json:"budget,omitzero"`
	SameBudget   bool       `json:"same_budget,omitempty"`
	ResultSchema api.Schema `json:"result_schema,omitempty"`
	// Prompted means that the turn comes with a prompt of its own.
	Prompted bool `json:"prompted,omitempty"`
	// Unaccepted is the prompt of a turn that has yet to open. If the turn is refused, one with no id goes with it.
	Unaccepted []inbox.Message `json:"unaccepted,omitempty"`
}

// NewOpenInput takes from a turn's input what the session is to be told of.
func NewOpenInput(in api.TurnInput) OpenInput {
	_, prompted := inbox.Origin("").Prompt(in)
	return OpenInput{
		Profile: store.Profile{Model: in.Model, System: in.System, Agent: in.Agent}, DefaultModel: in.DefaultModel,
		Budget: in.Budget, SameBudget: in.SameBudget, ResultSchema: in.ResultSchema, Prompted: prompted,
	}
}

// OpenResult is what [Agent.Open] returns.
type OpenResult struct {
	// Head is where the transcript stood before this run added anything.
	Head int64 `json:"head"`
	// Unread is the inbox's newest unread message, or 0.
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
	// AwaitsHolds means that the turn is not over while a hold of its own is open.
	AwaitsHolds bool `json:"awaits_holds,omitempty"`
	// Indexed means that the namespace has dormouse's search attributes. The caller sets it.
	Indexed bool `json:"indexed,omitempty"`
}

// Open makes run the session's owner, and closes whatever an earlier run left open.
func (a *Agent) Open(ctx context.Context, run Run, in OpenInput) (OpenResult, error) {
	a.saves.await(ctx, run.Session) // The claim would fence it off.
	before, err := a.Store.Session(ctx, run.Session)
	if errors.Is(err, store.ErrNotFound) {
		in.Parent, err = a.FollowUps.Parent(ctx, run.Session)
	}
	if err != nil {
		return OpenResult{}, err
	}
	settings, err := a.admit(&in, before)
	if err != nil {
		return OpenResult{}, cmp.Or(a.withdraw(ctx, run, in.Unaccepted), a.tellOfRefusal(ctx, run, in, before, err), err)
	}
	if err := a.checkNotLate(ctx, run, in.Step, before); err != nil {
		return OpenResult{}, err
	}
	a.recoverWakes(ctx, run, before)
	if _, err := a.Store.Claim(ctx, run.Session, run.ID, in.Profile); err != nil {
		return OpenResult{}, err
	}
	crashpoint.Pass(crashpoint.Claimed, run.Session)
	s, err := a.loadTidy(ctx, run, in.Step)
	if err != nil {
		return OpenResult{}, err
	}
	if err := s.setSettings(ctx, in, settings); err != nil {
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
		Typed: s.row.Settings.ResultSchema != "", Children: len(children) > 0, AwaitsHolds: s.awaitsHolds(),
	}, err
}

// admit settles on the session's profile and the turn's settings, and refuses what this worker cannot serve.
func (a *Agent) admit(in *OpenInput, before store.Session) (Settings, error) {
	if before.HalfForked() {
		return Settings{}, &job.InputError{Key: "session", Problem: "this fork is not whole: wait for `dormouse fork`, or run it again"}
	}
	name := a.Profiles.name(cmp.Or(in.Agent, before.Agent))
	profile, err := a.Profiles.find(name)
	if err != nil {
		return Settings{}, err
	}
	settings := in.settings(before, profile, a.Model)
	in.Agent, in.Model, in.ModelSource, in.Sandboxed = name, settings.Model, settings.ModelSource, a.Workbench.Confined()
	if before.Sandboxed && !in.Sandboxed {
		return Settings{}, &job.InputError{Key: "session", Problem: errNeedsSandbox.Error()}
	}
	return settings, a.check(settings, in.Prompted && in.ResultSchema != "")
}

// check refuses settings that no turn could run with. Only a new schema must spell its keywords right, so
// that an open turn or a stored schedule goes on.
func (a *Agent) check(settings Settings, schemaIsNew bool) error {
	if _, _, err := job.Resolve(a.Providers, settings.Model); err != nil {
		return err
	}
	if settings.ResultSchema != "" {
		_, err := schema.Compile([]byte(settings.ResultSchema))
		if schemaIsNew {
			err = schema.Validate([]byte(settings.ResultSchema))
		}
		if err != nil {
			return &job.InputError{Key: "result_schema", Problem: err.Error()}
		}
	}
	return a.Meter.CheckPrice(settings.Budget, settings.Model)
}

// tellOfRefusal speaks for a turn that fails before it can settle. A schedule may have started it, with
// nobody watching, so one with no prompt also leaves the session failed.
func (a *Agent) tellOfRefusal(ctx context.Context, run Run, in OpenInput, row store.Session, refusal error) (err error) {
	if row.ID != "" && row.Owner == run.ID {
		return nil // It has opened before, and so will settle.
	}
	row.Name, row.Parent = run.Session, cmp.Or(row.Parent, in.Parent)
	if !in.Prompted && !row.HalfForked() {
		if row, err = a.markFailed(ctx, run, row, refusal); err != nil {
			return err
		}
	}
	if row.ID == "" && row.Parent == "" {
		return nil
	}
	return a.tellOfEnd(ctx, row, in.Turn, api.TurnResult{Status: api.StatusFailed}, refusal.Error())
}

// markFailed records a refusal as the session's state, and leaves the session with the owner that it
// has. It creates a session only if a wake waits for it.
func (a *Agent) markFailed(ctx context.Context, run Run, row store.Session, refusal error) (_ store.Session, err error) {
	switch {
	case row.ID == "":
		unread, err := a.Store.Inbox(ctx, run.Session)
		if err != nil || len(unread) == 0 {
			return row, err
		}
		if row, err = a.Store.Claim(ctx, run.Session, run.ID, store.Profile{Parent: row.Parent}); err != nil {
			return row, err
		}
	case row.Status == api.StatusCompleted && row.Settings.ResultSchema != "":
		// The next wake would go on with a failed turn's schema, but this one is a completed turn's.
		row.Settings, err = a.Store.UpdateSettings(ctx, run.Session, func(settings *store.Settings) error {
			settings.ResultSchema = ""
			return nil
		})
		if err != nil {
			return row, err
		}
	}
	state := api.State{Status: api.StatusFailed, Reason: job.Clip(refusal.Error(), job.SmallPreviewBytes)}
	_, err = a.Store.Append(ctx, store.Commit{Fence: store.Fence{Session: run.Session, Run: row.Owner, Head: row.Head}, State: &state})
	return row, fenced(err)
}

// pending returns the session's open children, and its newest unread message. A child that has just
// ended counts as one or the other.
func (s *session) pending(ctx context.Context) (children []store.FollowUp, unread int64, err error) {
	if children, err = s.FollowUps.Children(ctx, s.run.Session); err != nil {
		return nil, 0, err
	}
	unread, err = s.Store.Deliver(ctx, s.run.Session, nil)
	return children, unread, err
}
