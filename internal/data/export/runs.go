package export

import (
	"context"
	"iter"
	"strings"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job/defaults"
	"github.com/dormouse/dormouse/internal/react"
	"github.com/dormouse/dormouse/internal/react/syntax"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

// Runs yields every ReAct run, in order of id. An error is the last thing that it yields.
func Runs(ctx context.Context, from store.Trajectories) iter.Seq2[store.Trajectory, error] {
	return func(yield func(store.Trajectory, error) bool) {
		for after := ""; ; {
			page, err := from.Trajectories(ctx, after, pageSize)
			if err != nil {
				yield(store.Trajectory{}, err)
			}
			if err != nil || len(page) == 0 {
				return
			}
			for _, run := range page {
				after = run.ID
				if !yield(run, nil) {
					return
				}
			}
		}
	}
}

func (e Exporter) run(run store.Trajectory) outcome {
	switch {
	case run.Status.Open():
		return leftOut(Open)
	case run.Input.Purpose == defaults.EvalPurpose && !e.Evals:
		return leftOut(Evaluation)
	case !run.Result.Completed && !e.Incomplete:
		return leftOut(Incomplete)
	case run.Generations == 0:
		return leftOut(Empty)
	}
	o := outcome{isRun: true}
	for _, carried := range run.Carried {
		o.pictures += len(carried.Attachments)
	}
	if e.Format == Replay {
		o.records = []any{e.replayRun(run)}
	} else {
		o.records = []any{e.chat(conversation(run), nil)}
	}
	return o
}

// conversation is what the model was sent, with its reasoning, and then its last reply.
func conversation(run store.Trajectory) []llm.Message {
	messages := react.Conversation(run)
	steps := run.Result.Steps
	for i := range messages {
		if messages[i].Role == llm.RoleAssistant {
			messages[i].Reasoning, _ = splitReasoning(steps[0].Generation)
			steps = steps[1:]
		}
	}
	if run.Generations > len(run.Result.Steps) {
		messages = append(messages, lastReply(run.Result))
	}
	return messages
}

func lastReply(result api.ReActResult) llm.Message {
	reasoning, content := splitReasoning(result.LastGeneration)
	if result.Completed {
		content = throughAnswer(content, result.FinalAnswer)
	}
	return llm.Message{Role: llm.RoleAssistant, Content: content, Reasoning: reasoning}
}

// throughAnswer drops what a model made up after its answer. The parser is the judge of where that is.
func throughAnswer(content, answer string) string {
	const fence = "```"
	for end := 0; end < len(content); end++ {
		found := strings.Index(content[end:], answer)
		if found < 0 {
			break
		}
		end += found
		rest := strings.TrimLeft(content[end+len(answer):], "*_") // The marks that close Markdown emphasis stay.
		cut := strings.TrimSuffix(content, rest)
		if strings.Count(cut, fence)%2 == 1 {
			cut += "\n" + fence
		}
		if syntax.Parse(cut).Answer == answer {
			return cut
		}
	}
	return "Final Answer: " + answer // The parser has tidied the answer, so the content does not have it word for word.
}

// splitReasoning parts a generation from the <think> block that it starts with. The block may lack
// its end, or its start, which some chat templates write for the model.
func splitReasoning(generation string) (reasoning, content string) {
	rest, opened := strings.CutPrefix(generation, "<think>")
	reasoning, content, closed := strings.Cut(rest, "</think>")
	if !opened && (!closed || syntax.Parse(content) != syntax.Parse(generation)) {
		return "", generation
	}
	return strings.TrimSpace(reasoning), strings.TrimSpace(content)
}
