package workflows_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	mcpsdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/history/v1"
	"google.golang.org/protobuf/proto"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job/attachment"
	"github.com/dormouse/dormouse/internal/job/defaults"
	"github.com/dormouse/dormouse/internal/testkit/mcptest"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/tools/mcp"
	"github.com/dormouse/dormouse/worker"
)

// The stand-in fails a test for any request that its API would refuse, so these need not look for that.

// thinking returns a reply with reasoning before it.
func thinking(reasoning string, reply modeltest.Reply) modeltest.Reply {
	reply.Reasoning = reasoning
	return reply
}

// asksForSchema reports whether a request has the field for structured output of any API.
func asksForSchema(request modeltest.Request) bool {
	return request.Field("response_format")+request.Field("text")+request.Field("output_config") != ""
}

func TestTaskCarriesItsReasoningThroughToolsToATypedResult(t *testing.T) {
	modeltest.EachAPI(t, func(t *testing.T) {
		wrong := modeltest.Text(`{"n": "three"}`)
		wrong.Usage = &llm.Usage{InputTokens: 100, OutputTokens: 50, CachedTokens: 30, CacheWriteTokens: 60, ReasoningTokens: 40}
		r := newRig(t, modeltest.Script(
			thinking("first", calls("add", `{"a": 1, "b": 1}`)), thinking("second", calls("add", `{"a": 2, "b": 1}`)), wrong, modeltest.Text(`{"n": 3}`),
		), withTools(t))

		result := r.runChain(usingTools(typed(task("a"))))

		assert.JSONEq(t, `{"n": 3}`, string(result.Output))
		assert.Equal(t, api.Tokens{InputTokens: 130, OutputTokens: 65, CachedTokens: 30, CacheWriteTokens: 60, ReasoningTokens: 40}, result.Usage.Tokens)
		requests := r.model.Requests()
		require.Len(t, requests, 4)
		third := requests[2]
		assert.Equal(t, []string{"first", "2", "second", "3"},
			[]string{third.Messages[2].Reasoning, third.Messages[3].Content, third.Messages[4].Reasoning, third.Messages[5].Content})
		if third.API != modeltest.Chat {
			assert.Equal(t, 2, third.Signed)
		}
		assert.True(t, asksForSchema(requests[3]), "the corrected reply is held to the schema")
	})
}

func TestTaskGoesOnWithAnotherModelAndItsRules(t *testing.T) {
	modeltest.EachAPI(t, func(t *testing.T) {
		r := newRig(t, modeltest.Sequence(
			thinking("my own", calls("snap", "{}")), modeltest.Refusal(http.StatusBadRequest, "gone"), modeltest.Refusal(http.StatusBadRequest, "gone"),
			calls("snap", "{}"),
		), withTools(t))
		r.options = append(r.options, worker.WithProvider("other", r.model.Provider(t, modeltest.Chat)))
		r.restartWorker()
		r.fails(r.launch(api.WorkflowChain, usingTools(task("a"))), api.ErrorModel)

		result := r.runChain(api.ChainInput{Resume: true, Model: "other/" + modeltest.Mistral})

		assert.Equal(t, "done", result.Tasks[0].Result)
		requests := r.model.Requests()
		last := requests[len(requests)-1]
		assert.Len(t, last.Attachments(), 2)
		assert.NotContains(t, string(last.Body), "my own")
	})
}

func TestCutCallOfATaskNeverRunsAndTheModelKeepsItsTools(t *testing.T) {
	modeltest.EachAPI(t, func(t *testing.T) {
		file := filepath.Join(t.TempDir(), "effects")
		appends := func(line string) modeltest.Reply {
			return calls("append", fmt.Sprintf(`{"path": %q, "line": %q}`, file, line))
		}
		cut := thinking("at length", appends("cut"))
		cut.FinishReason = "length"
		r := newRig(t, modeltest.Script(cut, appends("whole"), modeltest.Text(`{"n": 1}`)), withTools(t))

		r.runChain(usingTools(typed(task("a"))))

		effects, err := os.ReadFile(file)
		require.NoError(t, err)
		assert.Equal(t, "whole\n", string(effects))
		requests := r.model.Requests()
		assert.Contains(t, requests[1].Last().Content, "cut off")
		assert.Equal(t, requests[0].Tools, requests[1].Tools)
	})
}

func TestTaskAsksAgainOnlyWhereThatCanHelp(t *testing.T) {
	const refusal = "the model or its provider's content filter refused to reply"
	spent := modeltest.Reply{Status: http.StatusTooManyRequests, Body: `{"error":{"message":"No.","details":{"error_code":"enforced_spend_limit_reached"}}}`}
	modeltest.EachAPI(t, func(t *testing.T) {
		replies := map[string]modeltest.Reply{
			"cut":                 {Content: "The dose is 52", FinishReason: "length"},
			"cut while it thinks": {Reasoning: "hm", FinishReason: "length"},
			"empty":               {},
			"filtered":            {FinishReason: "content_filter"},
			"refused":             {Content: "I cannot help", FinishReason: "content_filter"},
			"spent":               spent,
		}
		r := newRig(t, func(request modeltest.Request) modeltest.Reply { return replies[asked(request)] })
		for _, c := range []struct {
			prompt, errorType, want string
			requests                int
		}{
			{"cut", api.ErrorResult, "raise max_tokens", defaults.MaxAttempts},
			{"cut while it thinks", api.ErrorResult, "raise max_tokens", defaults.MaxAttempts},
			{"empty", api.ErrorResult, "it is empty", defaults.MaxAttempts},
			{"filtered", api.ErrorResult, refusal + ": change the prompt", 1},
			{"refused", api.ErrorResult, refusal + ": I cannot help: change the prompt", 1},
			{"spent", api.ErrorModel, "raise the spending limit", 1},
		} {
			r.model.Forget()
			assert.Contains(t, r.fails(r.launch(api.WorkflowChain, chainOf(task("a", c.prompt))), c.errorType), c.want)
			assert.Len(t, r.prompts(), c.requests, c.prompt)
			assert.Empty(t, r.storedChain().Tasks[0].Result, c.prompt)
		}
	})
}

func TestChainAndReActAskAgainForACallThatTheServerCouldNotParse(t *testing.T) {
	malformed := modeltest.Reply{Status: http.StatusBadRequest, Body: `{"error":{"message":"It does not fit the schema","code":"tool_use_failed"}}`}
	r := newRig(t, modeltest.Sequence(malformed, modeltest.Text(`{"n": 1}`), malformed, modeltest.Text("Final Answer: 2")))

	assert.JSONEq(t, `{"n": 1}`, string(r.runChain(chainOf(typed(task("a")))).Output))
	assert.True(t, asksForSchema(r.model.Requests()[1]), "the schema was not at fault")
	assert.Equal(t, "2", r.react(api.ReActInput{}).FinalAnswer)
}

func TestSpentQuotaStopsABatchEarly(t *testing.T) {
	const quota = `{"error":{"message":"Pay.","code":"insufficient_quota"}}`
	for name, reply := range map[string]modeltest.Reply{
		"as a rate limit":  {Status: http.StatusTooManyRequests, Body: quota},
		"as a bad request": modeltest.Refusal(http.StatusBadRequest, "Your credit balance is too low."),
		"within a stream":  {Status: http.StatusOK, Body: "data: " + quota + "\n\n"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, func(modeltest.Request) modeltest.Reply { return reply })
			assert.Contains(t, r.fails(r.launch(api.WorkflowBatch, batchOf(20, 1, task("a", "{row_number}"))), api.ErrorModel), "raise the spending limit")
			assert.Len(t, r.prompts(), 3)
		})
	}
}

func TestTemplatesOptionThatTheModelRefusesIsNamed(t *testing.T) {
	modeltest.EachAPI(t, func(t *testing.T) {
		r := newRig(t, echo)
		in := chainOf(task("a"))
		in.Model, in.Chain.Tasks[0].Template.Options.Temperature = "openai/"+modeltest.Strict, new(0.0)
		assert.Contains(t, r.fails(r.launch(api.WorkflowChain, in), api.ErrorModel), "the model refuses the option temperature")
		assert.Len(t, r.prompts(), 1)
	})
}

// withAwkwardTools serves tools whose schemas hosted APIs refuse. Each answers with its arguments.
func withAwkwardTools(t *testing.T) worker.Option {
	t.Helper()
	server := mcpsdk.NewServer(&mcpsdk.Implementation{Name: "awkward", Version: "1"}, nil)
	for name, keywords := range map[string]string{
		"list":   `"properties": {"of": {"type": "array"}}`,
		"pair":   `"properties": {"at": {"type": "array", "items": [{"type": "number"}, {"type": "number"}]}}`,
		"either": `"anyOf": [{"properties": {"id": {"type": "integer"}}, "required": ["id"]}, {"properties": {"url": {}}, "required": ["url"]}]`,
	} {
		tool := &mcpsdk.Tool{Name: name, InputSchema: json.RawMessage(`{"type": "object", ` + keywords + `}`)}
		server.AddTool(tool, func(_ context.Context, call *mcpsdk.CallToolRequest) (*mcpsdk.CallToolResult, error) {
			return &mcpsdk.CallToolResult{Content: []mcpsdk.Content{&mcpsdk.TextContent{Text: string(call.Params.Arguments)}}}, nil
		})
	}
	web := httptest.NewServer(mcpsdk.NewStreamableHTTPHandler(func(*http.Request) *mcpsdk.Server { return server }, nil))
	t.Cleanup(func() {
		web.CloseClientConnections()
		web.Close()
	})
	return worker.WithMCPServer("kit", mcp.Server{URL: web.URL})
}

func TestTaskCanUseAToolWhoseSchemaTheAPIRefuses(t *testing.T) {
	uses := []modeltest.Call{
		{ID: "a", Name: "list", Arguments: `{"of": [1, "x"]}`}, {ID: "b", Name: "pair", Arguments: `{"at": [1, 2]}`}, {ID: "c", Name: "either", Arguments: `{"id": 7}`},
	}
	modeltest.EachAPI(t, func(t *testing.T) {
		r := newRig(t, modeltest.Script(modeltest.Reply{Calls: uses}), withAwkwardTools(t))

		r.runChain(usingTools(task("a")))

		told := r.model.Requests()[1]
		assert.Contains(t, told.Field("tools"), "Give at least: id; or url.")
		for i, use := range uses {
			assert.JSONEq(t, use.Arguments, told.Messages[2+i].Content)
		}
	})
}

// assertNoPNGInHistory looks for the mark that every PNG starts with, as it is and in base64.
func (r *rig) assertNoPNGInHistory() {
	r.Helper()
	data, err := proto.Marshal(&history.History{Events: r.history("")})
	require.NoError(r, err)
	assert.NotContains(r, string(data), "\x89PNG")
	assert.NotContains(r, string(data), "iVBORw0KGg")
}

func TestFileVariableComesOnceWithAUsersMessageWhereverItIsPlaced(t *testing.T) {
	modeltest.EachAPI(t, func(t *testing.T) {
		r := newRig(t, echo)
		picture, err := attachment.Prepare("a.png", mcptest.Picture())
		require.NoError(t, err)
		_, err = attachment.Put(r.ctx, r.store, store.RunBlobs(r.name), picture)
		require.NoError(t, err)
		in := chainOf(task("twice", "{x} and {x}"), task("system", "look"), task("unused"))
		in.Chain.Tasks[1].Template.SystemPromptDefault = "Judge {x}."
		in.Vars = api.Vars{"x": attachment.Variable(picture)}

		r.runChain(in)

		var shown []int
		for _, request := range r.model.Requests() {
			shown = append(shown, len(request.Last().Attachments))
		}
		assert.Equal(t, []int{1, 1, 0}, shown)
		r.assertNoPNGInHistory()

		require.NoError(t, r.store.DeleteRun(r.ctx, r.name))
		lost := r.runChain(in).Tasks[0]
		assert.Equal(t, []string{"a.png"}, lost.Unseen, "the store no longer has it")
		assert.Contains(t, lost.Result, "You cannot see this file")
	})
}

func TestTaskSeesAToolsPictureOrIsToldThatItCannot(t *testing.T) {
	modeltest.EachAPI(t, func(t *testing.T) {
		r := newRig(t, modeltest.Script(calls("snap", "{}")), withTools(t), worker.WithModel("openai/plain", llm.Facts{TextOnly: true}))
		in := usingTools(task("a"))

		assert.Empty(t, r.runChain(in).Tasks[0].Unseen)
		shown := r.model.Requests()[1].Attachments()
		require.Len(t, shown, 1)
		assert.Equal(t, mcptest.Picture(), shown[0].Data)
		r.assertNoPNGInHistory()

		for model, asks := range map[string]int{modeltest.Blind: 3, "plain": 2} {
			r.model.Forget()
			in.Model, in.Fresh = "openai/"+model, true
			unseen := r.runChain(in).Tasks[0].Unseen
			require.Len(t, unseen, 1, model)
			requests := r.model.Requests()
			require.Len(t, requests, asks, model)
			assert.Contains(t, requests[asks-1].Last().Content, "[picture: "+unseen[0]+"] You cannot see this file")
		}
	})
}
