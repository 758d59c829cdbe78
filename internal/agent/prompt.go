package agent

import (
	"cmp"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

//go:embed system.md
var instructions string

// pythonTool is the model's only tool. A small model heeds its wording more than the system prompt. Told here to
// reason before it calls, it solves more word problems, but multiplies by hand and writes its code into its prose.
// Measure a change with bench/answers.
var pythonTool = llm.Tool{
	Name:        "python",
	Description: "Run Python code. Variables persist between calls. Returns what the code printed and its last value.",
	Parameters: json.RawMessage(`{"type":"object","properties":{"code":{"type":"string",` +
		`"description":"A complete Python program, with a named variable for each quantity and one line for each step."}},"required":["code"]}`),
}

// parseCall returns the code in a call of [pythonTool], or tells the model what is wrong with the call.
func parseCall(c store.ToolCall) (string, error) {
	const form = `write them as {"code": "…"}`
	if c.Name != pythonTool.Name {
		return "", fmt.Errorf("unknown tool %.60q: the only tool is python", c.Name)
	}
	var arguments any
	if err := json.Unmarshal([]byte(c.Arguments), &arguments); err != nil {
		return "", fmt.Errorf("the arguments are not valid JSON (%w): %s", err, form)
	}
	object, ok := arguments.(map[string]any)
	if !ok {
		return "", errors.New("the arguments are not a JSON object: " + form)
	}
	code, ok := object["code"].(string)
	if !ok {
		return "", errors.New("the arguments lack a string `code`: " + form)
	}
	return code, nil
}

// Code returns the cell that a call asks for, if it is a valid call.
func Code(call llm.ToolCall) (code string, valid bool) {
	code, err := parseCall(store.ToolCall(call))
	return code, err == nil
}

// Request returns what a session sends its model: the system message, these messages, and the tool.
// The briefing is the text of the latest [store.Briefing].
func Request(briefing string, profile store.Profile, messages []llm.Message) llm.Request {
	system := llm.Message{Role: llm.RoleSystem, Content: paragraphs(instructions, cmp.Or(briefing, usualBriefing), profile.System)}
	return llm.Request{Messages: slices.Concat([]llm.Message{system}, messages), Tools: []llm.Tool{pythonTool}}
}

// Message returns an event as the model reads it. Shown is false for an event that the model never sees.
func Message(event store.Event) (_ llm.Message, shown bool) {
	switch body := event.Body.(type) {
	case store.UserMessage:
		return llm.Message{Role: llm.RoleUser, Content: userContent(event.At, body), Attachments: body.Attachments}, true
	case store.ModelResponse:
		return assistantMessage(body), true
	case store.ToolResult:
		return llm.Message{Role: llm.RoleTool, ToolCallID: body.CallID, Content: body.Content, Attachments: body.Attachments}, true
	}
	return llm.Message{}, false
}

func assistantMessage(response store.ModelResponse) llm.Message {
	message := llm.Message{
		Role:      llm.RoleAssistant,
		Content:   job.Clip(response.Content, MaxMessageBytes),
		Reasoning: job.Clip(response.Reasoning, MaxMessageBytes),
		Extra:     response.Extra,
	}
	for _, toolCall := range response.ToolCalls {
		if len(toolCall.Arguments) > MaxMessageBytes {
			// Cut inside the string, so that the arguments stay JSON.
			code, _ := parseCall(toolCall)
			toolCall.Arguments = string(encode(map[string]string{"code": job.Clip(code, MaxMessageBytes)}))
		}
		message.ToolCalls = append(message.ToolCalls, llm.ToolCall(toolCall))
	}
	return message
}

// userContent is what the model reads of a prompt or a wake.
func userContent(at time.Time, message store.UserMessage) string {
	text := job.Clip(message.Text, MaxMessageBytes) + describeFiles(message.Files)
	text = strings.Join(append([]string{text}, message.Unshown...), "\nNote: ")
	switch message.Source {
	case store.SourceTimer:
		return fmt.Sprintf("[%s]\nWoken by the timer: %s", instant(at), text)
	case store.SourceSignal, store.SourceSchedule:
		if text == "" {
			return fmt.Sprintf("[%s]\nWoken by a %s, with no message.", instant(at), message.Source)
		}
		return fmt.Sprintf("[%s]\nWoken by a %s: %s", instant(at), message.Source, text)
	case store.SourceCondition:
		return fmt.Sprintf("[%s]\nWoken by the wait's condition, which %s", instant(at), text)
	case store.SourceFollowUp, store.SourceJob:
		return fmt.Sprintf("[%s]\n%s", instant(at), text)
	}
	return text
}

func describeFiles(files []store.File) string {
	var names []string
	for _, file := range files {
		if file.Mode.IsRegular() {
			names = append(names, fmt.Sprintf("%q (%d bytes)", file.Path, file.Size))
		}
	}
	if len(names) == 0 {
		return ""
	}
	return "\n\nThese files are now in your workspace, where cells start: " + list(names)
}

// FinishReminder is for a model that would end its turn without the output that it was asked for.
const FinishReminder = "You have not given your result. Call the python tool with await runtime.finish(value) now."

// SpeakReminder is for a model that would end its turn with nothing said. It spells out a call that sends
// the end of the model's prose, since a small model copies any example, even a placeholder.
func SpeakReminder(prose string) string {
	const lead = "You have said nothing to the user: they cannot read your prose. "
	if prose == "" {
		return lead + "Call the python tool now, and pass your answer to await local.send."
	}
	code := "await local.send(" + pythonString(conclusion(prose)) + ")"
	return fmt.Sprintf(lead+"Write no more prose. Reply with only a tool call, to python, with the arguments {\"code\": %s}\n"+
		"Add to its text if your answer needs more.", encode(code))
}

// pythonString writes a text as a Python literal. It avoids escaped quotes where it can, because a small model loses
// those as it copies.
func pythonString(text string) string {
	quoted := strconv.Quote(text) // Each of Go's escapes means the same in Python.
	if strings.Contains(text, "'") {
		return quoted
	}
	return "'" + strings.ReplaceAll(quoted[1:len(quoted)-1], `\"`, `"`) + "'"
}

// conclusion returns a short text whole, and of a longer one the last lines, sentences or words.
func conclusion(text string) string {
	const limit = 300
	if len(text) <= limit {
		return text
	}
	end := text[len(text)-limit:]
	for _, boundary := range []string{"\n", ". ", "。", " "} {
		if _, whole, ok := strings.Cut(end, boundary); ok && whole != "" {
			return strings.TrimSpace(whole)
		}
	}
	return strings.ToValidUTF8(end, "")
}
