package openai_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/llm/openai"
)

func TestRealLlamaCpp(t *testing.T) {
	p := provider(t, openai.Config{BaseURL: modeltest.Llama(t)})

	t.Run("calls a tool and answers from its result", func(t *testing.T) {
		req := llm.Request{
			Model:    "any",
			Messages: []llm.Message{{Role: llm.RoleUser, Content: "What is 1234 * 5678?"}},
			Tools: []llm.Tool{{
				Name:        "python",
				Description: "Run Python code and return its output.",
				Parameters:  json.RawMessage(`{"type":"object","properties":{"code":{"type":"string"}},"required":["code"]}`),
			}},
		}
		var streamed strings.Builder
		response, err := p.Generate(t.Context(), req, func(d llm.Delta) { streamed.WriteString(d.Text) })
		require.NoError(t, err)
		require.Len(t, response.Message.ToolCalls, 1, response.Message.Content)
		call := response.Message.ToolCalls[0]
		assert.Equal(t, "python", call.Name)
		assert.Regexp(t, `^\{"code": ?".*1234 ?\* ?5678.*"\}$`, call.Arguments)
		assert.Contains(t, streamed.String(), call.Arguments)

		req.Messages = append(req.Messages, response.Message, llm.Message{Role: llm.RoleTool, ToolCallID: call.ID, Content: "7006652"})
		response, err = p.Generate(t.Context(), req, nil)
		require.NoError(t, err)
		assert.Regexp(t, `7,?006,?652`, response.Message.Content)
		require.NotNil(t, response.Usage)
		assert.Positive(t, response.Usage.CachedTokens)
	})

	t.Run("obeys a schema that the prompt does not mention, in its order", func(t *testing.T) {
		response, err := p.Generate(t.Context(), llm.Request{
			Model:    "any",
			Messages: []llm.Message{{Role: llm.RoleUser, Content: "Hello"}},
			Schema: json.RawMessage(`{"type":"object","properties":{"z":{"enum":["x","y"]},"a":{"type":"boolean"}},
				"required":["z","a"],"additionalProperties":false}`),
		}, nil)
		require.NoError(t, err)
		assert.Regexp(t, `^\{"z":"[xy]","a":(true|false)\}$`, strings.Join(strings.Fields(response.Message.Content), ""))
	})

	t.Run("reports an overflow", func(t *testing.T) {
		long := llm.Message{Role: llm.RoleUser, Content: strings.Repeat("word ", 5000)}
		_, err := p.Generate(t.Context(), llm.Request{Model: "any", Messages: []llm.Message{long}}, nil)
		_ = failure(t, err, llm.Overflow)
	})
}
