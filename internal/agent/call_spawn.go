package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent/followup"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/schema"
	"github.com/dormouse/dormouse/store"
)

// The limits on children, for a profile that sets none.
const (
	defaultMaxChildren = 10
	defaultMaxDepth    = 3
)

const (
	// purposeChild labels the usage of a spawned agent.
	purposeChild = "child"
	// maxChildBytes is the most that a child may be given, as it goes through Temporal's history.
	maxChildBytes = 256 << 10
)

type spawnArgs struct {
	Prompt       string     `json:"prompt"`
	Agent        string     `json:"agent"`
	System       string     `json:"system"`
	Model        string     `json:"model"`
	MaxSteps     int        `json:"max_steps"`
	Budget       api.Budget `json:"budget"`
	ResultSchema api.Schema `json:"result_schema"`
	ResultClass  string     `json:"result_class"`
	// SchemaOfClass means that Pydantic wrote the schema, with whatever keys the class adds.
	SchemaOfClass bool `json:"schema_of_class"`
}

// spawn answers runtime.spawn. The child agent starts once the cell's result is committed.
func (h *callHandler) spawn(ctx context.Context, request kernel.Call, args spawnArgs) (json.RawMessage, error) {
	in := api.TurnInput{
		Prompt: args.Prompt, Agent: cmp.Or(args.Agent, h.row.Agent), System: args.System, Model: args.Model,
		MaxSteps: args.MaxSteps, Budget: args.Budget, ResultSchema: args.ResultSchema, Purpose: purposeChild,
	}
	if args.SchemaOfClass {
		in.ResultSchema = api.Schema(schema.MarkExtensions([]byte(in.ResultSchema)))
	}
	lineage, err := h.admitChild(ctx, request)
	if err != nil {
		return nil, err
	}
	if args.ResultClass != "" && in.Agent != h.row.Agent { // The parent's code would run with another profile's rights.
		return nil, refusef("runtime.spawn: a class's validators cannot run in an agent of another profile: " +
			"pass its model_json_schema(), and validate the output yourself")
	}
	if err := h.completeChild(ctx, &in, lineage); err != nil {
		return nil, refusef("runtime.spawn: %v", err)
	}
	// The id is the child's session name, and like any other has at most 200 bytes.
	parent := strings.ToValidUTF8(h.run.Session[:min(len(h.run.Session), 180)], "")
	suffix := strings.TrimPrefix(job.DerivedID("", h.running.ID, request.Seq), "_")[:12]
	child := h.FollowUps.New(store.FollowUpAgent, parent+"."+suffix, h.run.Session, h.running.ID)
	shown := encode(in) // The cell can read its calls' arguments back, so these lack the context.
	in.Context = h.actsFor()
	child.Turn = &in
	child.ResultClass = args.ResultClass
	return h.recordFollowUp(ctx, request, child, request.Method, shown)
}

// completeChild gives a child's input what it inherits from its parent. It refuses an input that the child's turn
// would refuse, while the cell can still correct it.
func (h *callHandler) completeChild(ctx context.Context, in *api.TurnInput, lineage []store.Session) error {
	sameProfile := in.Agent == h.row.Agent
	switch {
	case strings.TrimSpace(in.Prompt) == "":
		return errors.New("prompt is empty: say what the child is to do")
	case !sameProfile && !slices.Contains(h.profile.Spawn, in.Agent):
		return fmt.Errorf("agent: %.80q is not one that you may spawn (those are: %s): leave it out for one like yourself",
			in.Agent, cmp.Or(strings.Join(h.profile.Spawn, ", "), "none"))
	}
	profile, err := h.findProfile(ctx, in.Agent)
	if err != nil {
		return err
	}
	switch {
	case in.Model != "" && profile.Model != "" && in.Model != profile.Model:
		return fmt.Errorf("model: the profile of agent %q sets its own: leave it out", in.Agent)
	case sameProfile:
		in.CellBudget = h.timeLimit
		in.Packages = api.Packages(strings.Join(h.packagesSoFar().Versions, "\n"))
		if namedItsModel(h.row, cmp.Or(profile.Model, h.Model)) {
			in.Model = cmp.Or(in.Model, h.row.Model)
		}
	case in.Budget != api.Budget{} && profile.Budget != api.Budget{}:
		return fmt.Errorf("budget: the profile of agent %q sets its own: leave it out", in.Agent)
	}
	in.DefaultModel = h.row.Model
	settings := SettingsFor(*in, store.Session{}, profile, h.Model)
	// The child validates its input as Temporal encodes it, in which form a schema can be longer.
	sent, err := json.Marshal(in)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(sent, new(api.TurnInput)); err != nil {
		return err
	}
	for _, ancestor := range lineage {
		if err := h.Meter.CheckPrice(ancestor.Settings.Budget, settings.Model); err != nil {
			return err
		}
	}
	return h.checkSettings(settings, true)
}

type chainArgs struct {
	Name string   `json:"name"`
	Vars api.Vars `json:"vars"`
}

// startChain answers runtime.chain. The run of the stored chain starts once the cell's result is committed.
func (h *callHandler) startChain(ctx context.Context, request kernel.Call, args chainArgs) (json.RawMessage, error) {
	if _, err := h.admitChild(ctx, request); err != nil {
		return nil, err
	}
	_, err := h.Chain(ctx, args.Name)
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case errors.Is(err, store.ErrNotFound):
		return nil, refusef("runtime.chain: there is no chain %.80q: `dormouse chain add` stores one", args.Name)
	case err != nil:
		return nil, refusef("runtime.chain: %.500v", err)
	}
	child := h.FollowUps.New(store.FollowUpChain, job.DerivedID(followup.ChainPrefix, h.running.ID, request.Seq), h.run.Session, h.running.ID)
	child.Chain = &api.ChainInput{Name: args.Name, Vars: args.Vars}
	if err := child.Chain.Validate(); err != nil {
		return nil, refusef("runtime.chain: %v", err)
	}
	shown := encode(child.Chain) // As in spawn, these lack the context.
	child.Chain.Context = h.actsFor()
	return h.recordFollowUp(ctx, request, child, request.Method, shown)
}

// admitChild refuses a child that is too large, too deep or one too many. It returns the parent's lineage.
func (h *callHandler) admitChild(ctx context.Context, request kernel.Call) ([]store.Session, error) {
	if len(request.Args) > maxChildBytes {
		return nil, refusef("%s: the arguments are %d bytes, and the limit is %d: give the child less", request.Method, len(request.Args), maxChildBytes)
	}
	lineage, err := h.Meter.Lineage(ctx, h.row)
	if err != nil {
		return nil, err
	}
	for above, ancestor := range lineage { // Each ancestor's limit holds for all below it.
		profile, err := h.findProfile(ctx, ancestor.Agent)
		if err != nil && !noProfile(err) {
			return nil, err
		}
		if limit := cmp.Or(profile.MaxDepth, defaultMaxDepth); above >= limit {
			return nil, refusef("%s: children may be %d deep (max_depth), and you are the last: do the work yourself", request.Method, limit)
		}
	}
	children, err := h.FollowUps.Children(ctx, h.run.Session)
	if err != nil {
		return nil, err
	}
	open := len(children)
	for _, call := range h.running.Calls {
		if call.Method == kernel.MethodSpawn || call.Method == kernel.MethodChain {
			open++
		}
	}
	if limit := cmp.Or(h.profile.MaxChildren, defaultMaxChildren); open >= limit {
		return nil, refusef("%s: %d children are open, which is the limit (max_children): wait for one to end", request.Method, limit)
	}
	return lineage, nil
}
