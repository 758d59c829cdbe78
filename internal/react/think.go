package react

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/job/attachment"
	"github.com/dormouse/dormouse/internal/react/syntax"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

// StepInput is what [Loop.Think] and [Loop.Act] take.
type StepInput struct {
	Ownership Ownership `json:"hold"`
	Step      int       `json:"step"`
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
	t, err := l.load(ctx, in.Ownership)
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

// A generation that was cut at a limit which the user did not set is asked for again, with one of these limits.
// Reasoning counts against the limit, and takes far more than an answer.
const (
	roomToAnswer = 1024
	roomToReason = 16384
)

// ask gets a step's generation, and records what came of it and what it cost.
func (l *Loop) ask(ctx context.Context, in StepInput, t store.Trajectory) (store.Trajectory, error) {
	provider, model, err := job.Resolve(l.Providers, t.Input.Model)
	if err != nil {
		return t, err
	}
	// There is no stop sequence, since a server would obey it inside <think> too.
	request, _, err := attachment.Load(ctx, l.Store, store.RunBlobs(picturesOf(t.ID)), llm.Request{
		Model: model, Messages: attachment.Recent(withCarried(t)), CacheKey: t.Owner,
		Options:  llm.Options{Temperature: new(0.0), MaxTokens: t.Input.MaxNewTokens},
		Defaults: llm.Defaults{Temperature: true, MaxTokens: t.DefaultLimit},
	})
	if err != nil {
		return t, err
	}
	response, failure := generate(ctx, provider, request, isLocal(t.Input.Model))
	if room := moreRoom(response); failure == nil && t.DefaultLimit && room > 0 {
		t, err = l.record(ctx, in.Ownership, func(t *store.Trajectory) { t.Usage.Add((*api.Tokens)(response.Usage)) })
		if err != nil {
			return t, err
		}
		request.Options.MaxTokens = room
		response, failure = generate(ctx, provider, request, isLocal(t.Input.Model))
	}

	var refusal *job.ModelError
	if failure != nil {
		refusal = job.NewModelError(failure, in.Step == 1)
	}
	t, err = l.record(ctx, in.Ownership, func(t *store.Trajectory) {
		t.Usage.Add((*api.Tokens)(response.Usage))
		switch {
		case failure == nil && t.Generations < in.Step:
			take(t, response)
		case failure != nil && ctx.Err() == nil:
			refusal.Count = job.CountFailure(&t.Failures, string(refusal.Cause.Kind))
		}
	})
	if err != nil || failure == nil {
		return t, err
	}
	return t, refusal
}

// moreRoom returns the limit with which to ask again for a generation that was cut, or 0 if that cannot help.
func moreRoom(response llm.Response) int {
	usage := cmp.Or(response.Usage, new(llm.Usage))
	room := roomToAnswer
	if response.Message.Reasoning != "" || usage.ReasoningTokens > 0 || response.Message.Content == "" {
		room = roomToReason
	}
	if !lostToCut(response) || usage.OutputTokens >= int64(room) { // Its provider had left the limit out.
		return 0
	}
	return room
}

// lostToCut reports whether a generation was cut before it had anything to go on with. An answer never counts,
// as it has no end of its own. An action does if the model had left it behind, as small ones do to make up the rest.
func lostToCut(response llm.Response) bool {
	if response.Ending() != llm.Cut {
		return false
	}
	content := response.Message.Content
	line := syntax.Parse(content).Line
	_, after, _ := strings.Cut(content, line)
	return line == "" || !syntax.CanStop(content) && !syntax.CanStop(line+after)
}

func isLocal(model string) bool { return strings.HasPrefix(model, "local/") }

var errHasAction = errors.New("the generation has its action")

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
			sofar.Content += delta.Text
			if syntax.CanStop(sofar.Content) {
				stop(errHasAction)
			}
		}
	})
	if errors.Is(context.Cause(ctx), errHasAction) {
		response.Message = sofar
		return response, nil
	}
	return response, err
}

// take adds a generation to a run: as its next step, or as its end.
func take(t *store.Trajectory, response llm.Response) {
	message := response.Message
	generation := strings.TrimSpace(message.Content)
	if message.Reasoning != "" { // The provider has parted the two.
		generation = strings.TrimSpace("<think>" + message.Reasoning + "</think>\n" + generation)
	}
	t.Generations++
	t.Result.LastGeneration = generation
	t.Failures = nil

	turn := syntax.Parse(message.Content)
	call, parsed := syntax.ParseAction(turn.Line)
	switch {
	case response.Ending() == llm.Refused:
		t.Result.Error = fmt.Sprintf(wasRefused, job.Clip(response.FinishReason, 100))
	case lostToCut(response):
		t.Result.Error = fmt.Sprintf(wasCut, job.Clip(response.FinishReason, 100))
	case turn.Answer != "":
		t.Result.Completed, t.Result.FinalAnswer = true, turn.Answer
	case turn.Line == "":
		t.Result.Error = noAction
	case !parsed:
		t.Result.Error = badAction
	default:
		t.Calling = true
		t.Result.Steps = append(t.Result.Steps, api.ReActStep{
			Step: t.Generations, Generation: generation, ActionPrefix: turn.Prefix, ActionLine: turn.Line, ToolName: call.Name, ToolArgs: call.Args,
		})
		if message.Extra != nil && strings.TrimSpace(message.Content) == turn.Prefix {
			carry(t, func(c *store.Carried) { c.Reply, c.Extra = message.Content, message.Extra })
		}
	}
}

// withCarried is the [Conversation] with the model's signed reasoning and the tools' pictures.
func withCarried(t store.Trajectory) []llm.Message {
	messages := Conversation(t)
	for step, carried := range t.Carried {
		reply, observation := &messages[2*step], &messages[2*step+1]
		reply.Content, reply.Extra = cmp.Or(carried.Reply, reply.Content), carried.Extra
		observation.Attachments = carried.Attachments
	}
	return messages
}

// Conversation returns the texts that the model is sent after the run's steps so far.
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
