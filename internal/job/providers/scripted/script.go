package scripted

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dormouse/dormouse/internal/text/plainjson"
	"github.com/dormouse/dormouse/internal/text/textfile"
	"github.com/dormouse/dormouse/internal/text/yamltext"
	"github.com/dormouse/dormouse/llm"
)

const maxFileSize = 8 << 20

// load reads a script afresh, so that an edit shows at the next step.
func load(path string) (script, error) {
	if !slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path))) {
		return script{}, errors.New("it is not YAML or JSON; name a file that ends in .yaml, .yml or .json")
	}
	// Look before opening, which would block on a pipe.
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return script{}, errors.New("the worker has no such file; give its absolute path")
	case err != nil:
		return script{}, err
	case !info.Mode().IsRegular():
		return script{}, errors.New("it is not a regular file")
	}

	data, err := textfile.Read(path, maxFileSize)
	if err != nil {
		return script{}, err
	}
	document, err := yamltext.Parse(path, data, layout)
	if err != nil {
		return script{}, fmt.Errorf(`%w; code can go in a block after "code: |"`, err)
	}
	return parse(document)
}

// layout keeps the types of a tool's arguments. All else in a script is text.
func layout(path []string) yamltext.Place {
	if len(path) > 0 && strings.EqualFold(path[len(path)-1], "arguments") {
		return yamltext.Data
	}
	return yamltext.Text
}

type script struct {
	pace    time.Duration
	replies []reply
}

type reply struct {
	llm.Message
	when string // A prompt must contain this text. If it is empty, any prompt will do.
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
		s.pace, err = parsePace(top["pace"])
		if err != nil {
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
	texts := []struct {
		key  string
		into *string
	}{{"when", &reply.when}, {"reasoning", &reply.Reasoning}, {"content", &reply.Content}}
	for _, field := range texts {
		*field.into, err = text(field.key, values[field.key])
		if err != nil {
			return reply, err
		}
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
	advice := `use "` + strings.Join(known, `", "`) + `"`
	entries, ok := value.(map[string]any)
	if !ok {
		return nil, errors.New("it has no keys; " + advice)
	}
	values := map[string]any{}
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		name := strings.ToLower(key)
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("unknown key %.20q; %s", key, advice)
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
