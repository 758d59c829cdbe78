package dataset

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"

	"github.com/dormouse/dormouse/internal/react/syntax"
)

const shape = `{"id": "…", "conversations": [{"from": "human", "value": "…"}, {"from": "assistant", "value": "…"}]}`

// row is a record as it is written, with ShareGPT's keys or with OpenAI's.
type row struct {
	ID            json.RawMessage
	ToolType      string `json:"tool_type"`
	SystemPrompt  string `json:"system_prompt"`
	System        string
	Conversations []entry
	Messages      []entry
}

type entry struct {
	From, Role     string
	Value, Content json.RawMessage
	ToolCalls      []json.RawMessage `json:"tool_calls"`
}

func decode(data []byte) (Record, error) {
	var r row
	if err := json.Unmarshal(data, &r); err != nil {
		if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
			err = fmt.Errorf("%s has a JSON %s in the wrong place", strings.ToLower(wrong.Field), wrong.Value)
		}
		return Record{}, fmt.Errorf("%w: write each record as %s", err, shape)
	}
	record := Record{ToolType: strings.TrimSpace(r.ToolType), SystemPrompt: cmp.Or(r.SystemPrompt, r.System)}
	if record.ToolType == unknownTool {
		record.ToolType = ""
	}
	if id := string(r.ID); id != "null" && id != `""` {
		record.ID = r.ID
	}
	if len(r.Conversations) == 0 {
		r.Conversations = r.Messages
	}
	for i, e := range r.Conversations {
		if err := record.take(e); err != nil {
			return Record{}, fmt.Errorf("entry %d: %w", i+1, err)
		}
	}
	if record.Query == "" {
		return Record{}, fmt.Errorf("it has no query: write each record as %s", shape)
	}
	return record, nil
}

// take adds the next entry of the conversation.
func (r *Record) take(e entry) error {
	text, err := e.text()
	switch role := cmp.Or(e.From, e.Role); plainWord(role) {
	case "tool", "observation", "function":
		return nil // A replay makes its own observations.
	case "system":
		r.SystemPrompt = cmp.Or(r.SystemPrompt, text)
	case "human", "user":
		return cmp.Or(err, r.ask(text))
	case "gpt", "assistant", "model":
		if len(e.ToolCalls) > 0 {
			return errors.New("it has tool_calls, and a trajectory is text: write each call as an Action line, as `dormouse export --format replay` does")
		}
		if e.Value == nil && e.Content == nil {
			return errors.New(`it has no text: give it as "value" or "content"`)
		}
		actions, answer := syntax.Trace(text)
		r.Actions = append(r.Actions, actions...)
		r.Answer = cmp.Or(answer, r.Answer)
	default:
		return fmt.Errorf(`its role is %.40q: want "from" or "role" to be system, human, user, assistant, gpt, tool or observation`, role)
	}
	return err
}

// plainWord reads a role as it may have been typed, such as "Human:" or in full-width letters.
func plainWord(role string) string {
	return strings.ToLower(strings.TrimFunc(norm.NFKC.String(role), func(r rune) bool { return !unicode.IsLetter(r) }))
}

// ask takes an entry of the user's. After an action it is an observation, as chat APIs are sent one.
func (r *Record) ask(text string) error {
	switch {
	case r.Answer != "":
		return errors.New("it asks again after the final answer: give each question a record of its own")
	case len(r.Actions) > 0:
	case r.Query != "":
		r.Query += "\n\n" + text
	case strings.TrimSpace(text) == "":
		return errors.New(`the query is empty: give it as "value" or "content"`)
	default:
		r.Query = text
	}
	return nil
}

// text reads a string, or a list of parts as OpenAI has them.
func (e entry) text() (string, error) {
	raw := e.Value
	if raw == nil {
		raw = e.Content
	}
	var text string
	if raw == nil || json.Unmarshal(raw, &text) == nil {
		return text, nil
	}
	var parts []struct{ Text string }
	if json.Unmarshal(raw, &parts) != nil {
		return "", fmt.Errorf("it holds %.40s: want a string", raw)
	}
	var joined strings.Builder
	for _, part := range parts {
		joined.WriteString(part.Text)
	}
	return joined.String(), nil
}
