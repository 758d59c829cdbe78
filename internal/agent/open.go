package agent

import (
	"cmp"
	"context"
	"errors"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent/inbox"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/job/crashpoint"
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
	// Unaccepted is the prompt of a turn that has yet to open. If the turn is refused, an anonymous one is withdrawn.
	Unaccepted []inbox.Message `json:"unaccepted,omitempty"`
}

// NewOpenInput returns the part of a turn's input that the session keeps.
func NewOpenInput(in api.TurnInput) OpenInput {
	_, prompted := inbox.Origin("").Prompt(in)
	return OpenInput{
		Profile: store.Profile{Model: in.Model, System: in.System, Agent: in.Agent, Context: SettingContext(in)}, DefaultModel: in.DefaultModel,
		Budget: in.Budget, SameBudget: in.SameBudget, ResultSchema: in.ResultSchema, Prompted: prompted,
	}
}

// SettingContext returns the context of an input that has no prompt, which the session takes when it is opened. A
// prompt's goes with the prompt instead.
func SettingContext(in api.TurnInput) api.Context {
	if _, prompted := inbox.Origin("").Prompt(in); prompted {
		return ""
	}
	return in.Context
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
	// Used is the session's usage as of Head.
	Used *api.Usage `json:"used,omitempty"`
	// Typed means that the turn is to end with an output.
	Typed bool `json:"typed,omitempty"`
	// Children means that some have yet to end.
	Children bool `json:"children,omitempty"`
	// AwaitsHolds means that the turn is not over while a hold of its own is open.
	AwaitsHolds bool `json:"awaits_holds,omitempty"`
	// Packages means that the session or its profile has some.
	Packages bool `json:"packages,omitempty"`
	// Indexed means that the namespace has dormouse's search attributes. The caller sets it.
	Indexed bool `json:"indexed,omitempty"`
}

// Open makes run the session's owner, and closes whatever an earlier run left open.
func (a *Agent) Open(ctx context.Context, run Run, in OpenInput) (OpenResult, error) {
	a.saves.await(ctx, run.Session) // After the claim, the fence would refuse that snapshot.
	before, err := a.Store.Session(ctx, run.Session)
	if errors.Is(err, store.ErrNotFound) {
		in.Parent, err = a.FollowUps.Parent(ctx, run.Session)
	}
	if err != nil {
		return OpenResult{}, err
	}
	settings, err := a.admit(ctx, &in, before)
	if err != nil {
		return OpenResult{}, cmp.Or(a.withdraw(ctx, run, in.Unaccepted), a.reportRefusal(ctx, run, in, before, err), err)
	}
	if err := a.checkNotLate(ctx, run, in.Step, before); err != nil {
		return OpenResult{}, err
	}
	if a.Recover != nil && before.Owner != run.ID { // After the claim, the session no longer names its last run.
		a.Recover(ctx, run.Session, before.Owner)
	}
	claimed, err := a.Store.Claim(ctx, run.Session, run.ID, in.Profile)
	if err != nil {
		return OpenResult{}, err
	}
	crashpoint.Pass(crashpoint.Claimed, run.Session)

	s, err := a.loadStopped(ctx, run, in.Step)
	if err != nil {
		return OpenResult{}, err
	}
	s.claimed = claimed.State
	if err := s.storeSettings(ctx, in, settings); err != nil {
		return OpenResult{}, err
	}
	children, unread, err := s.pending(ctx)
	if err != nil {
		return OpenResult{}, err
	}
	if s.sleep != nil && unread == 0 {
		err = s.yield(ctx, in.Step, s.sleep.Wait)
	} else {
		err = s.setState(ctx, api.State{Status: api.StatusRunning, Step: in.Step})
	}
	return OpenResult{
		Head: before.Head, Used: &before.Usage, Unread: unread, Unfinished: s.owesResponse(), Sleep: s.sleep,
		Agent: s.row.Agent, Defaults: s.profile.Defaults, Nudge: s.nudge(),
		Typed: s.row.Settings.ResultSchema != "", Children: len(children) > 0, AwaitsHolds: s.awaitsHolds(),
		Packages: s.wantsPackages(),
	}, err
}

// admit completes in.Profile, and returns the turn's settings. It refuses a turn that this worker cannot run.
func (a *Agent) admit(ctx context.Context, in *OpenInput, before store.Session) (Settings, error) {
	if before.HalfForked() {
		return Settings{}, &job.InputError{Key: "session", Problem: "this fork is not whole: wait for `dormouse fork`, or run it again"}
	}
	name := a.Profiles.name(cmp.Or(in.Agent, before.Agent))
	profile, err := a.findProfile(ctx, name)
	if err != nil {
		return Settings{}, err
	}
	settings := in.settings(before, profile, a.Model)
	in.Agent = name
	in.Model, in.ModelSource = settings.Model, settings.ModelSource
	in.Sandboxed = a.Workbench.Confined()
	if before.Sandboxed && !in.Sandboxed {
		return Settings{}, &job.InputError{Key: "session", Problem: errNeedsSandbox.Error()}
	}
	return settings, a.checkSettings(settings, in.Prompted && in.ResultSchema != "")
}

// withdraw takes back the prompt of a turn that is refused, which its sender will correct and send again.
func (a *Agent) withdraw(ctx context.Context, run Run, messages []inbox.Message) error {
	for _, message := range messages {
		if !message.Anonymous() {
			continue
		}
		if err := a.inbox(run).Withdraw(ctx, message); err != nil {
			return err
		}
	}
	return nil
}

// reportRefusal does for a refused turn what Settle does for any other. A turn with no prompt also leaves the
// session failed, because a schedule may have started it with nobody watching.
func (a *Agent) reportRefusal(ctx context.Context, run Run, in OpenInput, row store.Session, refusal error) (err error) {
	if row.ID != "" && row.Owner == run.ID {
		return nil // The run has opened the session before, so Settle will report its end.
	}
	row.Name = run.Session
	row.Parent = cmp.Or(row.Parent, in.Parent)
	if !in.Prompted && !row.HalfForked() {
		row, err = a.markFailed(ctx, run, row, refusal)
		if err != nil {
			return err
		}
	}
	if row.ID == "" && row.Parent == "" {
		return nil
	}
	return a.reportEnd(ctx, row, in.Turn, api.TurnResult{Status: api.StatusFailed}, refusal.Error())
}

// markFailed records a refusal as the session's state, and leaves the session with the owner that it
// has. It creates a session only if a wake waits for it.
func (a *Agent) markFailed(ctx context.Context, run Run, row store.Session, refusal error) (store.Session, error) {
	if row.ID == "" {
		unread, err := a.inbox(run).Newest(ctx)
		if err != nil || unread == 0 {
			return row, err
		}
		row, err = a.Store.Claim(ctx, run.Session, run.ID, store.Profile{Parent: row.Parent})
		if err != nil {
			return row, err
		}
	}
	// The next wake will resume the failed turn, so the session must have the schema which that turn would have had.
	if kept := SettingsFor(api.TurnInput{}, row, Profile{}, "").ResultSchema; kept != row.Settings.ResultSchema {
		_, err := a.Store.UpdateSettings(ctx, run.Session, func(settings *store.Settings) error {
			settings.ResultSchema = kept
			return nil
		})
		if err != nil {
			return row, err
		}
	}
	state := api.State{Status: api.StatusFailed, Reason: job.Clip(refusal.Error(), job.SmallPreviewBytes)}
	_, err := a.Store.Append(ctx, store.Commit{Fence: store.Fence{Session: run.Session, Run: row.Owner, Head: row.Head}, State: &state})
	return row, fenced(err)
}
