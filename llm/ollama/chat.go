package ollama

import (
	"bytes"
	"cmp"
	"encoding/json"

	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/llm/internal/draft"
	"github.com/dormouse/dormouse/llm/internal/exchange"
	"github.com/dormouse/dormouse/llm/internal/portable"
)

type request struct {
	Model    string          `json:"model"`
	Messages []message       `json:"messages"`
	Tools    []tool          `json:"tools,omitempty"`
	Options  options         `json:"options"`
	Think    any             `json:"think,omitempty"`
	Format   json.RawMessage `json:"format,omitempty"`
	// Both default to true, and must be sent as false. Truncate drops old messages
	// from a long prompt, and Shift drops old tokens during a long reply.
	Truncate bool `json:"truncate"`
	Shift    bool `json:"shift"`
}

type options struct {
	Temperature *float64 `json:"temperature,omitempty"`
	TopP        *float64 `json:"top_p,omitempty"`
	NumPredict  int      `json:"num_predict,omitempty"`
	NumCtx      int      `json:"num_ctx,omitempty"`
	Stop        []string `json:"stop,omitempty"`

	Seed             *int     `json:"seed,omitempty"`
	FrequencyPenalty *float64 `json:"frequency_penalty,omitempty"`
	PresencePenalty  *float64 `json:"presence_penalty,omitempty"`
	TopK             int      `json:"top_k,omitempty"`
	TypicalP         *float64 `json:"typical_p,omitempty"`
	RepeatPenalty    *float64 `json:"repeat_penalty,omitempty"`
	NumThread        int      `json:"num_thread,omitempty"`
}

type message struct {
	Role       llm.Role   `json:"role"`
	Content    string     `json:"content"`
	Images     [][]byte   `json:"images,omitempty"`
	Thinking   string     `json:"thinking,omitempty"`
	ToolCalls  []toolCall `json:"tool_calls,omitempty"`
	ToolName   string     `json:"tool_name,omitempty"`
	ToolCallID string     `json:"tool_call_id,omitempty"`
}

type toolCall struct {
	ID       string   `json:"id,omitempty"`
	Function function `json:"function"`
}

type function struct {
	Index     int             `json:"index"`
	Name      string          `json:"name"`
	Arguments json.RawMessage `json:"arguments"`
}

type tool struct {
	Type     string   `json:"type"`
	Function llm.Tool `json:"function"`
}

func newRequest(req llm.Request, contextLength int) request {
	body := request{
		Model:    req.Model,
		Messages: messages(req.Messages),
		Think:    think(req.Options.ReasoningEffort),
		Options: options{
			Temperature: req.Options.Temperature,
			TopP:        req.Options.TopP,
			NumPredict:  req.Options.MaxTokens,
			NumCtx:      contextLength,
			Stop:        req.Options.Stop,

			Seed:             req.Options.Seed,
			FrequencyPenalty: req.Options.FrequencyPenalty,
			PresencePenalty:  req.Options.PresencePenalty,
			TopK:             req.Options.TopK,
			TypicalP:         req.Options.TypicalP,
			RepeatPenalty:    req.Options.RepeatPenalty,
			NumThread:        req.Options.NumThread,
		},
	}
	// Ollama has no tool choice, but offering no tools comes to the same as "none".
	if req.Options.ToolChoice != "none" {
		for _, t := range req.Tools {
			body.Tools = append(body.Tools, tool{Type: "function", Function: t})
		}
	}
	// A format becomes a grammar, which would leave the model no way to call a tool.
	if len(body.Tools) == 0 && bytes.HasPrefix(bytes.TrimSpace(req.Schema), []byte("{")) {
		body.Format = req.Schema
	}
	return body
}

func messages(conversation []llm.Message) []message {
	conversation = portable.AttachToUser(conversation) // Few templates show a tool's pictures.
	out := make([]message, len(conversation))
	names := map[string]string{} // Many chat templates know a result by its tool's name alone.
	for i, m := range conversation {
		out[i] = message{Role: m.Role, Content: m.Content, Thinking: m.Reasoning, ToolCallID: m.ToolCallID}
		if m.Role == llm.RoleTool {
			out[i].ToolName = names[m.ToolCallID]
		}
		for _, picture := range m.Attachments {
			out[i].Content += "\n" + picture.Label()
			out[i].Images = append(out[i].Images, picture.Data)
		}
		for j, call := range m.ToolCalls {
			names[call.ID] = call.Name
			out[i].ToolCalls = append(out[i].ToolCalls, toolCall{
				ID:       call.ID,
				Function: function{Index: j, Name: call.Name, Arguments: json.RawMessage(draft.Replay(call.Arguments))},
			})
		}
	}
	return out
}

func think(effort string) any {
	switch effort {
	case "":
		return nil
	case "none":
		return false
	default:
		return effort
	}
}

// A chunk is one line of a stream.
type chunk struct {
	Message      message `json:"message"`
	Done         bool    `json:"done"`
	DoneReason   string  `json:"done_reason"`
	InputTokens  int64   `json:"prompt_eval_count"`
	OutputTokens int64   `json:"eval_count"`
	Error        any     `json:"error"`
}

// A reply is what the chunks so far add up to.
type reply struct {
	draft *draft.Draft
	last  chunk
}

// add takes one line, and says how far the reply has come.
func (r *reply) add(line []byte) (exchange.Stage, error) {
	if len(line) == 0 {
		return exchange.Writing, nil
	}
	var c chunk
	if err := exchange.Decode(line, &c); err != nil {
		return exchange.Ended, err
	}
	if c.Error != nil {
		return exchange.Ended, exchange.Reported(line)
	}
	r.draft.AddReasoning(c.Message.Thinking)
	r.draft.AddContent(c.Message.Content)
	for _, whole := range c.Message.ToolCalls {
		call := r.draft.AddCall()
		call.ID, call.Name = whole.ID, whole.Function.Name
		r.draft.Charge(len(call.ID) + len(call.Name))
		r.draft.AddArguments(call, string(whole.Function.Arguments))
	}
	if !c.Done {
		return exchange.Writing, nil
	}
	r.last = c
	return exchange.Ended, nil
}

func (r *reply) response() llm.Response {
	response := llm.Response{Message: r.draft.Message(), FinishReason: cmp.Or(r.last.DoneReason, "stop")}
	if r.last.InputTokens+r.last.OutputTokens != 0 {
		response.Usage = &llm.Usage{InputTokens: r.last.InputTokens, OutputTokens: r.last.OutputTokens}
	}
	return response
}
