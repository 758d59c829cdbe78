package storetest

import (
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

// oddJSON changes if it is sorted, escaped for HTML, or taken through floats or a database's own types.
const oddJSON = `{"z":{"$ref":"#/$defs/a.b"},"a":[9007199254740993,1.0,1e400],"<&>":"\u0000","":{"$date":1}}`

const oddText = "a\x00b <&> \r\n\u2028 眠り鼠 🐭 "

var fullUsage = api.Usage{
	Tokens:   api.Tokens{InputTokens: 1 << 40, OutputTokens: 2, CachedTokens: 3, CacheWriteTokens: 7, ReasoningTokens: 4},
	Requests: 5, Unreported: 6, EstimatedTokens: 7, USD: 0.125,
}

func fullTemplate() api.Template {
	options := api.ModelOptions{
		Temperature: new(0.0), TopP: new(0.1), TopK: 2, TypicalP: new(0.3), FrequencyPenalty: new(-0.4), PresencePenalty: new(1.0),
		RepeatPenalty: new(1.1), Seed: new(0), MaxTokens: 7, Stop: []string{"\n", " "}, ReasoningEffort: "low", NumThread: 8,
	}
	return api.Template{
		Name: "summary", Description: oddText, Priority: -1, Strategy: "openai", Model: "org/gpt",
		SystemPromptDefault: "Be brief.", UserPromptDefault: "{text}" + oddText, SystemPromptID: "s@prod", UserPromptID: "u/1",
		SystemPromptSnapshot: &api.Prompt{Version: "3", Text: oddText, ResultSchema: []byte(oddJSON), Options: options},
		UserPromptSnapshot:   &api.Prompt{Syntax: api.SyntaxMLflow, Messages: []api.PromptMessage{{Role: "user", Content: "{{text}}"}}},
		MCPTools:             []string{"files", "web/get"}, Options: options,
	}
}

func fullChain() api.Chain {
	return api.Chain{
		ID: "earlier", Name: "digest", Description: oddText, Priority: 3, Status: api.StatusFailed, Error: oddText,
		Output: []byte(oddJSON), Usage: fullUsage, LatencyMS: 1.5, Truncated: true,
		Tasks: []api.Task{
			{
				ID: "first", TemplateName: "summary", Priority: new(0), Needs: []string{}, ResultSchema: []byte(oddJSON),
				ResultModuleName: "models", ResultClassName: "Summary", MaxAttempts: 2, Template: new(fullTemplate()),
				Status: api.StatusCompleted, Context: map[string]string{}, Result: oddJSON, Usage: fullUsage, LatencyMS: 0.25,
			},
			{
				TemplateName: "title", Needs: []string{"first"}, Status: api.StatusFailed, Error: oddText,
				Context: map[string]string{"PreviousTask": "", "$a.b\x00": oddText},
			},
			{TemplateName: "neither needs nor context"},
		},
	}
}

func fullRun(key store.RunKey) store.Run {
	return store.Run{
		RunKey: key, Chain: fullChain(), Vars: api.Vars{"text": oddText, "$a.b\x00": "null", "": ""},
		Model: "ollama/qwen", Concurrency: 4, Kept: 3, Columns: []string{oddText}, Unreadable: oddText, Owner: "owner", Claim: "claim",
		Ledger: []store.TaskLedger{{}, {
			Settings: "settings", Stale: true,
			Digest: "digest", Granted: 1, Failures: map[string]int{"a.b": 2},
			Replies: []store.Reply{{Content: oddText, Rejected: "cut"}, {
				Reasoning: "hm", Extra: []byte(oddJSON),
				Calls: []store.ToolUse{{
					ToolCall:  store.ToolCall{ID: "call", Name: "get", Arguments: "{not JSON", Extra: []byte(oddJSON)},
					StartedBy: "attempt", Status: store.ResultCompleted, Result: oddText,
				}},
			}},
		}, {}},
	}
}

// overSixteenMB is more than one document of MongoDB holds.
var overSixteenMB = sync.OnceValue(func() string { return strings.Repeat("0123456789abcdé\n", 1_000_000) })

// assertWhole does not print the text if it fails.
func assertWhole(t *testing.T, got string) {
	t.Helper()
	whole := got == overSixteenMB()
	assert.True(t, whole, "got %d bytes that differ from the %d that were put", len(got), len(overSixteenMB()))
}
