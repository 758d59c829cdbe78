package react

import (
	"context"
	"errors"
	"strings"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/react/syntax"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

// StepInput is what [Loop.Think] and [Loop.Act] take.
type StepInput struct {
	Hold Hold `json:"hold"`
	Step int  `json:"step"`
	// Action is a preview of the line that Act runs.
	Action string `json:"action,omitempty"`
}

// Thought is what [Loop.Think] returns. Its texts are previews.
type Thought struct {
	Generation string `json:"generation"`
	// Action is empty if the loop is over.
	Action string `json:"action,omitempty"`
}

// Think asks the model for a step's generation, unless the step has one.
func (l *Loop) Think(ctx context.Context, in StepInput) (Thought, error) {
	t, err := l.load(ctx, in.Hold)
	if err == nil && t.Generations < in.Step {
		t, err = l.ask(ctx, in, t)
	}
	if err != nil {
		return Thought{}, err
	}
	thought := Thought{Generation: job.Clip(t.Result.LastGeneration, job.PreviewBytes)}
	if len(t.Result.Steps) >= in.Step {
		thought.Action = job.Clip(t.Result.Steps[in.Step-1].ActionLine, job.SmallPreviewBytes)
	}
	return thought, nil
}

// ask makes one request, and records what came of it and what it cost.
func (l *Loop) ask(ctx context.Context, in StepInput, t store.Trajectory) (store.Trajectory, error) {
	provider, model, err := job.Resolve(l.Providers, t.Input.Model)
	if err != nil {
		return t, err
	}
	// There is no stop sequence, since a server would obey it inside <think> too.
	request := llm.Request{Model: model, Messages: Conversation(t), Options: llm.Options{Temperature: new(0.0), MaxTokens: t.Input.MaxNewTokens}}
	response, failure := generate(ctx, provider, request, isLocal(t.Input.Model))
	var refusal *job.ModelError
	if failure != nil {
		refusal = job.NewModelError(failure, in.Step == 1)
	}
	t, err = l.record(ctx, in.Hold, func(t *store.Trajectory) {
		t.Usage.Add((*api.Tokens)(response.Usage))
		switch {
		case failure == nil && t.Generations < in.Step:
			take(t, response.Message)
		case failure != nil && ctx.Err() == nil:
			refusal.Count = job.CountFailure(&t.Failures, string(refusal.Cause.Kind))
		}
	})
	if err != nil || failure == nil {
		return t, err
	}
	return t, refusal
}

func isLocal(model string) bool { return strings.HasPrefix(model, "local/") }

var errSettled = errors.New("the generation has its action")

// generate can stop a model that has written its action and goes on to make up the rest. That is
// worth it for a local one alone: each token takes long, and no bill has to be known.
func generate(ctx context.Context, provider llm.Provider, request llm.Request, stopEarly bool) (llm.Response, error) {
	if !stopEarly {
		return job.Generate(ctx, provider, request, nil)
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var sofar llm.Message
	response, err := job.Generate(ctx, provider, request, func(delta llm.Delta) {
		switch {
		case ctx.Err() != nil:
		case delta.Kind == llm.DeltaReasoning:
			sofar.Reasoning += delta.Text
		case delta.Kind == llm.DeltaContent:
			if sofar.Content += delta.Text; syntax.Settled(sofar.Content) {
				stop(errSettled)
			}
		}
	})
	if errors.Is(context.Cause(ctx), errSettled) {
		response.Message, err = sofar, nil
	}
	return response, err
}

// take adds a generation to a run: as its next step, or as its end.
func take(t *store.Trajectory, message llm.Message) {
	generation := strings.TrimSpace(message.Content)
	if message.Reasoning != "" { // The provider has parted the two.
		generation = strings.TrimSpace("<think>" + message.Reasoning + "</think>\n" + generation)
	}
	t.Generations++
	t.Result.LastGeneration, t.Failures = generation, nil

	turn := syntax.Parse(message.Content)
	call, parsed := syntax.ParseAction(turn.Line)
	switch {
	case turn.Answer != "":
		t.Result.Completed, t.Result.FinalAnswer = true, turn.Answer
	case turn.Line == "":
		t.Result.Error = noAction
	case !parsed:
		t.Result.Error = badAction
	default:
		t.Calling, t.Result.Steps = true, append(t.Result.Steps, api.ReActStep{
			Step: t.Generations, Generation: generation, ActionPrefix: turn.Prefix, ActionLine: turn.Line, ToolName: call.Name, ToolArgs: call.Args,
		})
	}
}

// Conversation returns what the model is sent after the run's steps so far.
func Conversation(t store.Trajectory) []llm.Message {
	// A hosted model refuses a tool's message that answers no call of its own kind.
	observer := llm.RoleUser
	if isLocal(t.Input.Model) {
		observer = llm.RoleTool
	}
	messages := []llm.Message{{Role: llm.RoleSystem, Content: t.Input.SystemPrompt}, {Role: llm.RoleUser, Content: t.Input.Query}}
	for _, step := range t.Result.Steps {
		messages = append(messages, llm.Message{Role: llm.RoleAssistant, Content: step.ActionPrefix}, llm.Message{Role: observer, Content: step.Observation})
	}
	return messages
}
