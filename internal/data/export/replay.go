package export

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/dormouse/dormouse/internal/agent"
	"github.com/dormouse/dormouse/internal/react/syntax"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

// trajectory is one question, and the way to its answer.
type trajectory struct {
	ID string `json:"id"`
	// ToolType is the first tool that was called.
	ToolType      string  `json:"tool_type"`
	SystemPrompt  string  `json:"system_prompt"`
	Conversations []entry `json:"conversations"`
}

type entry struct {
	From  string `json:"from"`
	Value string `json:"value"`
}

const (
	fromHuman     = "human"
	fromAssistant = "assistant"
	fromTool      = "tool"

	noTool      = "unknown"
	answerLabel = "Final Answer: "
)

func (t *trajectory) add(from, value string) {
	t.Conversations = append(t.Conversations, entry{from, value})
}

func (e Exporter) replayRun(run store.Trajectory) trajectory {
	t := trajectory{ID: run.ID, ToolType: noTool, SystemPrompt: run.Input.SystemPrompt}
	if len(run.Result.Steps) > 0 {
		t.ToolType = run.Result.Steps[0].ToolName
	}
	t.add(fromHuman, run.Input.Query)
	for _, message := range conversation(run)[2:] { // Those two are the system prompt and the query.
		if message.Role == llm.RoleAssistant {
			t.add(fromAssistant, e.thinking(message.Reasoning)+message.Content)
		} else {
			t.add(fromTool, message.Content)
		}
	}
	return t
}

// thinking is what stands before a reply, for its reasoning.
func (e Exporter) thinking(reasoning string) string {
	if !e.Reasoning || reasoning == "" {
		return ""
	}
	return "<think>\n" + strings.TrimSpace(strings.ReplaceAll(reasoning, "</think>", "")) + "\n</think>\n"
}

// replaySession gives a record for each exchange, since a trajectory has one query and one answer.
func (e Exporter) replaySession(row store.Session, events []store.Event) (o outcome) {
	system := agent.Request(briefing(events), row.Profile, nil).Messages[0].Content
	for i, exchange := range exchanges(events) {
		t := trajectory{ID: row.Name, ToolType: noTool, SystemPrompt: system}
		if i > 0 {
			t.ID = fmt.Sprintf("%s#%d", row.Name, i+1)
		}
		if answered := e.addExchange(&t, exchange); answered || e.Incomplete {
			o.records = append(o.records, t)
		} else {
			o.leftOut = append(o.leftOut, Incomplete)
		}
	}
	return o
}

// exchanges cuts a transcript before each new question: a prompt, or a wake that came after the model
// had ended its turn. Each part has a response.
func exchanges(events []store.Event) (all [][]store.Event) {
	start, replied, ended := 0, false, false
	for i, event := range events {
		switch body := event.Body.(type) {
		case store.ModelResponse:
			replied = true
			ended = len(body.ToolCalls) == 0
		case store.UserMessage:
			if replied && (body.Source == store.SourcePrompt || ended && body.Source != store.SourceReminder) {
				all = append(all, events[start:i])
				start = i
				replied = false
			}
		}
	}
	if replied {
		all = append(all, events[start:])
	}
	return all
}

// addExchange adds an exchange as a ReAct trace: each cell is an action, and all that was said is the answer.
func (e Exporter) addExchange(t *trajectory, exchange []store.Event) (answered bool) {
	var (
		// reply has lost its prose and reasoning once an entry has taken them.
		reply llm.Message
		said  []string
	)
	for _, event := range exchange {
		message, _ := agent.Message(event)
		switch body := event.Body.(type) {
		case store.UserMessage:
			if len(t.Conversations) == 1 { // All that came before the first action is the query.
				t.Conversations[0].Value += "\n\n" + message.Content
			} else {
				t.add(fromHuman, message.Content)
			}
		case store.ModelResponse:
			reply = message
		case store.Speech:
			if body.Status == store.SpeechConfirmed {
				said = append(said, body.Text)
			}
		case store.ToolResult:
			if action, isCell := actionFor(reply, body.CallID); isCell {
				t.ToolType = "python"
				t.add(fromAssistant, e.withThought(reply, action))
				t.add(fromTool, message.Content)
				reply.Content, reply.Reasoning = "", ""
			}
		}
	}
	answer := strings.TrimSpace(strings.Join(said, "\n\n"))
	if answer == "" {
		return false
	}
	if syntax.Parse(answerLabel+answer).Answer != answer { // A line of it reads as a step of the loop.
		answer = oneLine(answer)
	}
	t.add(fromAssistant, e.withThought(reply, answerLabel+answer))
	return true
}

func oneLine(text string) string { return strings.Join(strings.Fields(text), " ") }

// actionFor writes a call's cell on one line. Each of Go's escapes means the same in Python.
func actionFor(reply llm.Message, callID string) (action string, isCell bool) {
	for _, call := range reply.ToolCalls {
		if call.ID == callID {
			code, valid := agent.Code(call)
			return "Action: python(" + strconv.Quote(code) + ")", valid
		}
	}
	return "", false
}

// withThought puts a reply's prose before an action or an answer, as its thought. Prose that would be read as
// a marker is left out.
func (e Exporter) withThought(reply llm.Message, step string) string {
	thought := oneLine("Thought: " + reply.Content)
	if alone, together := syntax.Parse(step), syntax.Parse(thought+"\n"+step); together.Line != alone.Line || together.Answer != alone.Answer {
		thought = "Thought:"
	}
	return e.thinking(reply.Reasoning) + thought + "\n" + step
}
