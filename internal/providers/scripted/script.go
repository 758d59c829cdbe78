package scripted

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dormouse/dormouse/internal/text/plainjson"
	"github.com/dormouse/dormouse/llm"
)

type script struct {
	pace    time.Duration
	replies []reply
}

type reply struct {
	llm.Message
	when string // text that a prompt must hold, or "" for any
}

// parse checks a decoded file. A script's path comes from workflow input and its
// errors go to history, so they quote nothing from the file but a key's name.
func parse(document any) (script, error) {
	var s script
	replies := document
	if _, isMap := document.(map[string]any); isMap {
		top, err := fields(document, "pace", "replies")
		if err != nil {
			return s, err
		}
		if s.pace, err = parsePace(top["pace"]); err != nil {
			return s, err
		}
		replies = top["replies"]
	}

	list, ok := replies.([]any)
	if !ok {
		return s, errors.New(`it holds no replies; write a list of them, each with "reasoning", "content" or "code"`)
	}
	for i, entry := range list {
		reply, err := parseReply(entry, i+1)
		if err != nil {
			return s, fmt.Errorf("reply %d: %w", i+1, err)
		}
		s.replies = append(s.replies, reply)
	}
	return s, nil
}

func parsePace(value any) (time.Duration, error) {
	if value == nil {
		return 0, nil
	}
	written := fmt.Sprint(value)
	if _, err := strconv.ParseFloat(written, 64); err == nil {
		written += "s"
	}
	pace, err := time.ParseDuration(written)
	if err != nil || pace < 0 {
		return 0, errors.New(`"pace" is not a duration; write it like 15ms`)
	}
	return pace, nil
}

func parseReply(entry any, n int) (reply, error) {
	reply := reply{Message: llm.Message{Role: llm.RoleAssistant}}
	values, err := fields(entry, "reasoning", "content", "code", "when", "tool", "arguments")
	if err != nil {
		return reply, err
	}
	if reply.when, err = text("when", values["when"]); err != nil {
		return reply, err
	}
	if reply.Reasoning, err = text("reasoning", values["reasoning"]); err != nil {
		return reply, err
	}
	if reply.Content, err = text("content", values["content"]); err != nil {
		return reply, err
	}

	cells, isList := values["code"].([]any)
	if !isList && values["code"] != nil {
		cells = []any{values["code"]}
	}
	for i, cell := range cells {
		code, err := text("code", cell)
		if err != nil {
			return reply, err
		}
		reply.ToolCalls = append(reply.ToolCalls,
			llm.ToolCall{ID: fmt.Sprintf("call_%d_%d", n, i+1), Name: "python", Arguments: encode(map[string]any{"code": code})})
	}
	if values["tool"] != nil || values["arguments"] != nil {
		call, err := parseCall(values["tool"], values["arguments"])
		if err != nil {
			return reply, err
		}
		call.ID = fmt.Sprintf("call_%d_%d", n, len(cells)+1)
		reply.ToolCalls = append(reply.ToolCalls, call)
	}
	return reply, nil
}

func parseCall(tool, arguments any) (llm.ToolCall, error) {
	name, _ := tool.(string)
	if name == "" {
		return llm.ToolCall{}, errors.New(`"tool" names no tool; write it like tool: search`)
	}
	if arguments == nil {
		arguments = map[string]any{}
	}
	object, ok := arguments.(map[string]any)
	call := llm.ToolCall{Name: name, Arguments: encode(object)}
	if !ok || call.Arguments == "" {
		return llm.ToolCall{}, errors.New(`"arguments" is not a JSON object; write it like {query: dormice}`)
	}
	return call, nil
}

// fields returns a map's values under its keys in lower case, all of them known.
func fields(value any, known ...string) (map[string]any, error) {
	mend := `use "` + strings.Join(known, `", "`) + `"`
	entries, ok := value.(map[string]any)
	if !ok {
		return nil, errors.New("it has no keys; " + mend)
	}
	values := map[string]any{}
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		name := strings.ToLower(key)
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("unknown key %.20q; %s", key, mend)
		}
		if _, twice := values[name]; twice {
			return nil, fmt.Errorf("%q is given twice; remove one", name)
		}
		values[name] = entries[key]
	}
	return values, nil
}

func text(key string, value any) (string, error) {
	text, ok := value.(string)
	if !ok && value != nil {
		return "", fmt.Errorf("%q is not text; put it in quotes", key)
	}
	return text, nil
}

// encode writes a call's arguments as a model would, with < and & left as they are. It returns ""
// for what JSON cannot hold.
func encode(arguments map[string]any) string {
	data, _ := plainjson.Marshal(arguments)
	return string(data)
}
