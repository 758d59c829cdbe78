package agent

import (
	_ "embed"
	"encoding/json"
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

// A small model heeds this more than the system prompt. Told here to reason before it calls, it solves more word
// problems, but multiplies by hand and writes its code into its prose. Measure a change with bench/answers.
var pythonTool = llm.Tool{
	Name:        "python",
	Description: "Run Python code. Variables persist between calls. Returns what the code printed and its last value.",
	Parameters: json.RawMessage(`{"type":"object","properties":{"code":{"type":"string",` +
		`"description":"A complete Python program, with a named variable for each quantity and one line for each step."}},"required":["code"]}`),
}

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

// pythonString avoids escaped quotes where it can, which a small model loses as it copies.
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

// FinishReminder is for a model that would end its turn without the output that it was asked for.
const FinishReminder = "You have not given your result. Call the python tool with await runtime.finish(value) now."

// Request returns what a session sends its model: the system message, these messages, and the tool.
// The briefing is the text of the latest [store.Briefing].
func Request(briefing string, profile store.Profile, messages []llm.Message) llm.Request {
	system := llm.Message{Role: llm.RoleSystem, Content: paragraphs(instructions, briefing, profile.System)}
	return llm.Request{Messages: slices.Concat([]llm.Message{system}, messages), Tools: []llm.Tool{pythonTool}}
}

func paragraphs(texts ...string) string {
	for i := range texts {
		texts[i] = strings.TrimSpace(texts[i])
	}
	return strings.Join(slices.DeleteFunc(texts, func(text string) bool { return text == "" }), "\n\n")
}

// Code returns the cell that a call asks for, if it is a valid call.
func Code(call llm.ToolCall) (code string, valid bool) {
	code, err := parseCall(store.ToolCall(call))
	return code, err == nil
}

// userContent is what the model reads of a prompt or a wake.
func userContent(at time.Time, message store.UserMessage) string {
	text := job.Clip(message.Text, MaxMessageBytes) + describeFiles(message.Files)
	text = strings.Join(append([]string{text}, message.Unshown...), "\nNote: ")
	switch {
	case message.Source == store.SourceTimer:
		return fmt.Sprintf("[%s]\nWoken by the timer: %s", instant(at), text)
	case message.Source == store.SourceSignal && text == "":
		return fmt.Sprintf("[%s]\nWoken by a signal, with no message.", instant(at))
	case message.Source == store.SourceSignal:
		return fmt.Sprintf("[%s]\nWoken by a signal: %s", instant(at), text)
	case message.Source == store.SourceSchedule && text == "":
		return fmt.Sprintf("[%s]\nWoken by a schedule, with no message.", instant(at))
	case message.Source == store.SourceSchedule:
		return fmt.Sprintf("[%s]\nWoken by a schedule: %s", instant(at), text)
	case message.Source == store.SourceCondition:
		return fmt.Sprintf("[%s]\nWoken by the wait's condition, which %s", instant(at), text)
	case message.Source == store.SourceFollowUp:
		return fmt.Sprintf("[%s]\n%s", instant(at), text)
	default:
		return text
	}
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
