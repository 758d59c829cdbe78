package local

import (
	"crypto/rand"
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/llm"
)

const openCall, closeCall = "<tool_call>", "</tool_call>"

// callMarks are how the families of models begin a call: Hermes and Qwen, Mistral, Llama, Phi and Granite.
var callMarks = []string{openCall, "[TOOL_CALLS]", "<|python_tag|>", "<|tool_call|>"}

// A callFilter passes a reply on as it comes, but keeps its content back from where calls may begin.
type callFilter struct {
	tools   []llm.Tool
	onDelta func(llm.Delta)
	content strings.Builder
	sent    int
}

func newCallFilter(tools []llm.Tool, onDelta func(llm.Delta)) *callFilter {
	if onDelta == nil {
		onDelta = func(llm.Delta) {}
	}
	return &callFilter{tools: tools, onDelta: onDelta}
}

func (f *callFilter) write(delta llm.Delta) {
	if len(f.tools) == 0 || delta.Kind != llm.DeltaContent {
		f.onDelta(delta)
		return
	}
	f.content.WriteString(delta.Text)
	content := f.content.String()
	if f.sent == 0 && looksLikeJSON(content) {
		return
	}
	end := f.sent
	for end < len(content) && !slices.ContainsFunc(callMarks, func(mark string) bool {
		return strings.HasPrefix(content[end:], mark) || strings.HasPrefix(mark, content[end:])
	}) {
		end++
	}
	f.send(strings.TrimRight(content[:end], " \n"))
}

// send passes on what is new of the content.
func (f *callFilter) send(content string) {
	if len(content) > f.sent {
		f.onDelta(llm.Delta{Kind: llm.DeltaContent, Text: content[f.sent:]})
		f.sent = len(content)
	}
}

// finish moves the calls out of the reply's content.
func (f *callFilter) finish(response *llm.Response) {
	if len(f.tools) == 0 {
		return
	}
	m := &response.Message
	var calls []llm.ToolCall
	m.Content, calls = parseCalls(m.Content, f.tools)
	f.send(m.Content)
	for _, call := range calls {
		call.ID = rand.Text()[:9] // Mistral's template takes no other length.
		f.onDelta(llm.Delta{Kind: llm.DeltaArguments, Call: len(m.ToolCalls), Text: call.Arguments})
		m.ToolCalls = append(m.ToolCalls, call)
	}
}

func looksLikeJSON(text string) bool {
	text = strings.TrimSpace(text)
	return text == "" || text[0] == '{' || text[0] == '['
}

// parseCalls splits content into prose and the calls that follow it. Whatever a model writes after
// its calls is a result that it made up, and is dropped.
func parseCalls(content string, tools []llm.Tool) (prose string, calls []llm.ToolCall) {
	if looksLikeJSON(content) { // Llama marks no call. It may as well be an answer in JSON.
		calls, rest := decodeCalls(content)
		unknown := func(call llm.ToolCall) bool { return findTool(tools, call.Name) == nil }
		if len(calls) > 0 && strings.TrimSpace(rest) == "" && !slices.ContainsFunc(calls, unknown) {
			return "", calls
		}
	}
	prose, rest, found := cutMark(content)
	for found {
		var more []llm.ToolCall
		more, rest = parseCall(strings.TrimSpace(rest), tools)
		calls = append(calls, more...)
		_, rest, found = cutMark(rest)
	}
	if len(calls) == 0 {
		return content, nil
	}
	return strings.TrimRight(prose, " \n"), calls
}

func cutMark(text string) (before, after string, found bool) {
	before = text
	for _, mark := range callMarks {
		if at := strings.Index(before, mark); at >= 0 {
			before, after, found = text[:at], text[at+len(mark):], true
		}
	}
	return before, after, found
}

var (
	mistralCall  = regexp.MustCompile(`^([\w.-]+)\[ARGS\]`)
	xmlCall      = regexp.MustCompile(`^<function=([^>\s]+)>`)
	xmlParameter = regexp.MustCompile(`(?s)<parameter=([^>\s]+)>\n?(.*?)\n?</parameter>`)
	brokenCall   = regexp.MustCompile(`"name"\s*:\s*"([^"]+)"`)
)

// parseCall reads what follows a mark.
func parseCall(text string, tools []llm.Tool) (_ []llm.ToolCall, rest string) {
	if calls, rest := decodeCalls(text); len(calls) > 0 {
		return calls, rest
	}
	if match := mistralCall.FindStringSubmatch(text); match != nil {
		arguments, _, _ := cutMark(text[len(match[0]):])
		return []llm.ToolCall{{Name: match[1], Arguments: strings.TrimSpace(arguments)}}, text[len(match[0])+len(arguments):]
	}
	body, rest, _ := strings.Cut(text, closeCall)
	if match := xmlCall.FindStringSubmatch(body); match != nil && strings.Contains(body, "</function>") {
		return []llm.ToolCall{{Name: match[1], Arguments: xmlArguments(body, findTool(tools, match[1]))}}, rest
	}
	// A call that is not JSON is still a call: the model learns what is wrong from its result.
	if match := brokenCall.FindStringSubmatch(body); match != nil {
		return []llm.ToolCall{{Name: match[1], Arguments: strings.TrimSpace(body)}}, rest
	}
	return nil, rest
}

// decodeCalls reads a call in JSON, or a list of them, from the start of text.
func decodeCalls(text string) (calls []llm.ToolCall, rest string) {
	decoder := json.NewDecoder(strings.NewReader(text))
	var value json.RawMessage
	if decoder.Decode(&value) != nil {
		return nil, text
	}
	if value[0] != '[' {
		value = slices.Concat([]byte("["), value, []byte("]"))
	}
	var list []struct {
		Name                  string
		Arguments, Parameters json.RawMessage
	}
	if json.Unmarshal(value, &list) != nil {
		return nil, text
	}
	for _, item := range list {
		if item.Name == "" {
			return nil, text
		}
		arguments := "{}"
		for _, given := range []json.RawMessage{item.Parameters, item.Arguments} {
			if given != nil && json.Unmarshal(given, &arguments) != nil { // Some put the JSON in a string.
				arguments = string(given)
			}
		}
		calls = append(calls, llm.ToolCall{Name: item.Name, Arguments: arguments})
	}
	return calls, text[decoder.InputOffset():]
}

// xmlArguments reads values that have no quotes, so only the tool's schema tells 1 from "1".
func xmlArguments(body string, tool *llm.Tool) string {
	var schema struct{ Properties map[string]struct{ Type any } }
	if tool != nil {
		_ = json.Unmarshal(tool.Parameters, &schema) // With no types, what reads as JSON is JSON.
	}
	arguments := map[string]any{}
	for _, match := range xmlParameter.FindAllStringSubmatch(body, -1) {
		name, value := match[1], match[2]
		arguments[name] = value
		if schema.Properties[name].Type != "string" && json.Valid([]byte(value)) {
			arguments[name] = json.RawMessage(value)
		}
	}
	data, _ := json.Marshal(arguments) // Strings and valid JSON cannot fail.
	return string(data)
}

func findTool(tools []llm.Tool, name string) *llm.Tool {
	if i := slices.IndexFunc(tools, func(tool llm.Tool) bool { return tool.Name == name }); i >= 0 {
		return &tools[i]
	}
	return nil
}
