package llm_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"image"
	"image/png"
	"net/http"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/seeded"
	"github.com/dormouse/dormouse/llm"
)

// These tests hold for the provider of each hosted API.

var (
	hi     = llm.Message{Role: llm.RoleUser, Content: "hi"}
	python = []llm.Tool{{Name: "python"}}
)

func standIn(t *testing.T, respond func(modeltest.Request) modeltest.Reply) (*modeltest.Server, llm.Provider) {
	t.Helper()
	server := modeltest.New(t, respond)
	return server, server.Provider(t, modeltest.APIOf(t))
}

func last(server *modeltest.Server) modeltest.Request {
	requests := server.Requests()
	return requests[len(requests)-1]
}

func result(id string, attachments ...llm.Attachment) llm.Message {
	return llm.Message{Role: llm.RoleTool, ToolCallID: id, Content: "ran", Attachments: attachments}
}

func picture(t *testing.T, width int) llm.Attachment {
	t.Helper()
	var data bytes.Buffer
	require.NoError(t, png.Encode(&data, image.NewGray(image.Rect(0, 0, width, 1))))
	return llm.Attachment{Name: fmt.Sprint(width, ".png"), MediaType: "image/png", SHA256: fmt.Sprint(width), Data: data.Bytes()}
}

func pdf(name, data string) llm.Attachment {
	return llm.Attachment{Name: name, MediaType: llm.PDF, SHA256: name, Data: []byte(data)}
}

func shown(req modeltest.Request) (labels []string) {
	for _, attachment := range req.Attachments() {
		labels = append(labels, attachment.Name)
	}
	return labels
}

func TestReplyIsStreamedCountedAndGivenBack(t *testing.T) {
	modeltest.EachAPI(t, func(t *testing.T) {
		reply := modeltest.Code("1", "2")
		reply.Reasoning, reply.Content = "hm", "ok"
		reply.Usage = &llm.Usage{InputTokens: 90, OutputTokens: 7, CachedTokens: 30, CacheWriteTokens: 40, ReasoningTokens: 2}
		server, p := standIn(t, modeltest.Script(reply))
		req := llm.Request{Model: "m", Messages: []llm.Message{hi}, Tools: python}

		streamed := map[llm.Delta]string{}
		response, err := p.Generate(t.Context(), req, func(d llm.Delta) { streamed[llm.Delta{Kind: d.Kind, Call: d.Call}] += d.Text })
		require.NoError(t, err)
		assert.Equal(t, map[llm.Delta]string{
			{Kind: llm.DeltaReasoning}: "hm", {Kind: llm.DeltaContent}: "ok",
			{Kind: llm.DeltaArguments}: `{"code":"1"}`, {Kind: llm.DeltaArguments, Call: 1}: `{"code":"2"}`,
		}, streamed)
		assert.Equal(t, reply.Usage, response.Usage)
		assert.Equal(t, llm.Complete, response.Ending())

		req.Messages = append(req.Messages, response.Message, result("call_1"), result("call_2"))
		_, err = p.Generate(t.Context(), req, nil)
		require.NoError(t, err)
		assert.Equal(t, llm.Message{Role: llm.RoleAssistant, Reasoning: "hm", Content: "ok", ToolCalls: []llm.ToolCall{
			{ID: "call_1", Name: "python", Arguments: `{"code":"1"}`}, {ID: "call_2", Name: "python", Arguments: `{"code":"2"}`},
		}}, last(server).Messages[1])
	})
}

func TestReplyThatIsCutOrRefusedSaysSo(t *testing.T) {
	modeltest.EachAPI(t, func(t *testing.T) {
		for reason, want := range map[string]llm.Ending{"length": llm.Cut, "content_filter": llm.Refused} {
			_, p := standIn(t, modeltest.Script(modeltest.Reply{FinishReason: reason}))
			response, err := p.Generate(t.Context(), llm.Request{Model: "m", Messages: []llm.Message{hi}}, nil)
			require.NoError(t, err)
			assert.Equal(t, want, response.Ending())
			assert.Equal(t, want, llm.EndingOf(response.FinishReason), "the stored word must tell the same")
		}
	})
}

// The stand-in fails the test for a request that its API would refuse.
func TestConversationStaysValidWhateverHappensToIt(t *testing.T) {
	replies := []modeltest.Reply{
		{}, modeltest.Text(" \n"), modeltest.Text("prose"), modeltest.Code("1"), modeltest.Code("1", "2"),
		{Reasoning: "only", FinishReason: "length"},
		{Reasoning: "hm", Content: "a", Calls: []modeltest.Call{{Name: "no such.tool", Arguments: `{"cut`}}},
	}
	server := modeltest.New(t, func(req modeltest.Request) modeltest.Reply {
		return replies[len(req.Body)%len(replies)]
	})
	var providers []llm.Provider
	for _, api := range []modeltest.API{modeltest.Chat, modeltest.Responses, modeltest.Messages} {
		providers = append(providers, server.Provider(t, api))
	}

	seeded.Check(t, func(t *rapid.T) {
		server.Forget()
		req := llm.Request{Model: "m", Messages: []llm.Message{{Role: llm.RoleSystem, Content: "s"}, hi}, Tools: python}
		for step := range rapid.IntRange(1, 8).Draw(t, "steps") {
			switch rapid.IntRange(0, 6).Draw(t, "change") {
			case 0:
				req.Messages[0].Content += "!"
			case 1:
				req.Messages[1].Content += " in short"
			case 2:
				req.Tools = python[:1-len(req.Tools)]
			case 3:
				req.Messages = append(req.Messages, hi)
			}
			response, err := rapid.SampledFrom(providers).Draw(t, "provider").Generate(t.Context(), req, nil)
			require.NoError(t, err)
			require.Len(t, server.Requests(), step+1)

			req.Messages = append(req.Messages, response.Message)
			for i := range response.Message.ToolCalls {
				id := fmt.Sprintf("functions.python:%d-%d", step, i)
				response.Message.ToolCalls[i].ID = id
				req.Messages = append(req.Messages, result(id))
			}
		}
	})
}

func TestThinkingGoesBackOnlyAfterTheConversationThatItFollowed(t *testing.T) {
	server := modeltest.New(t, modeltest.Script())
	p := server.Provider(t, modeltest.Messages)
	req := llm.Request{Model: "m", Messages: []llm.Message{hi}}
	var signed []int
	for step := range 5 {
		if step == 3 {
			req.Messages[0].Content = "a summary"
		}
		response, err := p.Generate(t.Context(), req, nil)
		require.NoError(t, err)
		req.Messages, signed = append(req.Messages, response.Message, hi), append(signed, last(server).Signed)
	}
	assert.Equal(t, []int{0, 1, 2, 0, 1}, signed)
}

func TestReasoningThatTheServerNoLongerVerifiesIsLeftOut(t *testing.T) {
	for api, words := range map[modeltest.API]string{
		modeltest.Messages:  "messages.1.content.0: Invalid `signature` in `thinking` block",
		modeltest.Responses: "The encrypted content for item rs_1 could not be verified.",
	} {
		server := modeltest.New(t, modeltest.Sequence(modeltest.Text("a"), modeltest.Refusal(http.StatusBadRequest, words)))
		p := server.Provider(t, api)
		req := llm.Request{Model: "m", Messages: []llm.Message{hi}}
		for range 3 {
			response, err := p.Generate(t.Context(), req, nil)
			require.NoError(t, err)
			req.Messages = append(req.Messages, response.Message, hi)
		}
		assert.Len(t, server.Requests(), 4, api)
		assert.Equal(t, 1, last(server).Signed, "%s: the reasoning since then goes back", api)
	}
}

func TestOurDefaultIsLeftOutAndTheUsersOwnIsNamed(t *testing.T) {
	modeltest.EachAPI(t, func(t *testing.T) {
		for _, model := range []string{modeltest.Current, modeltest.Strict} {
			server, p := standIn(t, modeltest.Script())
			req := llm.Request{
				Model: model, Messages: []llm.Message{hi},
				Options: llm.Options{Temperature: new(0.0), MaxTokens: 256}, Defaults: llm.Defaults{Temperature: true, MaxTokens: true},
			}
			_, err := p.Generate(t.Context(), req, nil)
			require.NoError(t, err)
			asked := len(server.Requests())
			_, err = p.Generate(t.Context(), req, nil)
			require.NoError(t, err)
			assert.Len(t, server.Requests(), asked+1, "the refusal is remembered")

			for name, options := range map[string]llm.Options{
				"temperature": {Temperature: new(0.0)}, "top_p": {TopP: new(0.5)}, "reasoning_effort": {ReasoningEffort: "minimal"},
			} {
				_, err := p.Generate(t.Context(), llm.Request{Model: model, Messages: req.Messages, Options: options}, nil)
				var failure *llm.Error
				require.ErrorAs(t, err, &failure)
				assert.Contains(t, failure.Message, "the option "+name)
				assert.Equal(t, llm.FaultOption, failure.Fault)
			}
		}
	})
}

func TestOptionThatAnAPILacksIsNamedAndNotDropped(t *testing.T) {
	server := modeltest.New(t, modeltest.Script())
	for _, api := range []modeltest.API{modeltest.Responses, modeltest.Messages} {
		_, err := server.Provider(t, api).Generate(t.Context(), llm.Request{Model: "m", Messages: []llm.Message{hi}, Options: llm.Options{Seed: new(1)}}, nil)
		assert.ErrorContains(t, err, "has no option seed")
	}
	assert.Empty(t, server.Requests())
}

func TestAttachmentsReachTheModelFromUsersAndTools(t *testing.T) {
	modeltest.EachAPI(t, func(t *testing.T) {
		server, p := standIn(t, modeltest.Script())
		report := pdf("report.pdf", "%PDF-1.4 %%EOF")
		response, err := p.Generate(t.Context(), llm.Request{Model: "m", Tools: python, Messages: []llm.Message{
			{Role: llm.RoleUser, Content: "look", Attachments: []llm.Attachment{picture(t, 1), report}},
			{Role: llm.RoleAssistant, ToolCalls: []llm.ToolCall{{ID: "a", Name: "python"}, {ID: "b", Name: "python"}}},
			result("a", picture(t, 2)), result("b", picture(t, 3)),
		}}, nil)
		require.NoError(t, err)
		assert.Empty(t, response.Unseen)
		assert.Equal(t, []string{"[picture: 1.png]", "[PDF: report.pdf]", "[picture: 2.png]", "[picture: 3.png]"}, shown(last(server)))
		assert.Equal(t, report.Data, last(server).Attachments()[1].Data)
	})
}

func TestModelThatTakesNoPicturesGetsALine(t *testing.T) {
	modeltest.EachAPI(t, func(t *testing.T) {
		server, p := standIn(t, modeltest.Script())
		req := llm.Request{Model: modeltest.Blind, CacheKey: "session", Messages: []llm.Message{{Role: llm.RoleUser, Attachments: []llm.Attachment{picture(t, 1)}}}}
		for _, requests := range []int{2, 3} {
			response, err := p.Generate(t.Context(), req, nil)
			require.NoError(t, err)
			assert.Equal(t, []string{"1.png"}, response.Unseen)
			assert.Contains(t, last(server).Last().Content, "[picture: 1.png] You cannot see this file")
			assert.Len(t, server.Requests(), requests)
		}
	})
}

func TestOneRefusedAttachmentHidesNoOther(t *testing.T) {
	modeltest.EachAPI(t, func(t *testing.T) {
		server, p := standIn(t, modeltest.Script())
		req := llm.Request{Model: "m", CacheKey: "session"}
		for _, attachment := range []llm.Attachment{pdf("a.pdf", "%%EOF"), pdf("broken.pdf", "%PDF"), pdf("b.pdf", "%%EOF"), picture(t, 1)} {
			req.Messages = append(req.Messages, llm.Message{Role: llm.RoleUser, Content: "look", Attachments: []llm.Attachment{attachment}})
			response, err := p.Generate(t.Context(), req, nil)
			require.NoError(t, err)
			req.Messages = append(req.Messages, response.Message)
		}
		assert.Equal(t, []string{"[PDF: a.pdf]", "[PDF: b.pdf]", "[picture: 1.png]"}, shown(last(server)))
	})
}

func TestServerThatTakesFewPicturesGetsTheNewest(t *testing.T) {
	modeltest.EachAPI(t, func(t *testing.T) {
		for _, refusal := range []modeltest.Reply{
			modeltest.Refusal(http.StatusBadRequest, "At most 2 image(s) may be provided in one request."),
			{Status: http.StatusRequestEntityTooLarge, Body: "<h1>413</h1>"},
		} {
			server, p := standIn(t, func(r modeltest.Request) modeltest.Reply {
				if len(r.Attachments()) > 2 {
					return refusal
				}
				return modeltest.Text("I see.")
			})
			look := func(req *llm.Request, pictures ...llm.Attachment) []string {
				req.Messages = append(req.Messages, llm.Message{Role: llm.RoleUser, Content: "look", Attachments: pictures})
				response, err := p.Generate(t.Context(), *req, nil)
				require.NoError(t, err)
				req.Messages = append(req.Messages, response.Message)
				return shown(last(server))
			}

			session := &llm.Request{Model: "m", CacheKey: "one"}
			assert.Equal(t, []string{"[picture: 3.png]", "[picture: 4.png]"}, look(session, picture(t, 1), picture(t, 2), picture(t, 3), picture(t, 4)))
			assert.Equal(t, []string{"[picture: 1.png]"}, look(session, picture(t, 1)), "one that was left out can be shown again")
			assert.Equal(t, []string{"[picture: 1.png]"}, look(&llm.Request{Model: "m", CacheKey: "another"}, picture(t, 1)))
		}
	})
}

func TestSpentQuotaFailsAtOnceAndSaysWhy(t *testing.T) {
	refusals := []modeltest.Reply{
		{Status: 429, Body: `{"error":{"type":"rate_limit_error","message":"Cap.","details":{"error_code":"enforced_spend_limit_reached"}}}`},
		modeltest.Refusal(429, "You have exceeded your monthly spending limit."),
		modeltest.Refusal(429, "Your project has reached its spend cap."),
		modeltest.Refusal(400, "You have reached your specified API usage limits."),
		modeltest.Refusal(400, "Your credit balance is too low."),
		{Status: 402, Body: `{"error":{"type":"billing_error","message":"Pay."}}`},
	}
	slowDown := modeltest.Refusal(429, "Slow down, or raise your monthly spend limit for a higher tier.")
	slowDown.Header = http.Header{"Retry-After": {"5"}}
	modeltest.EachAPI(t, func(t *testing.T) {
		_, p := standIn(t, modeltest.Sequence(append(slices.Clone(refusals), slowDown)...))
		var failure *llm.Error
		for range refusals {
			_, err := p.Generate(t.Context(), llm.Request{Model: "m", Messages: []llm.Message{hi}}, nil)
			require.ErrorAs(t, err, &failure)
			assert.False(t, failure.Retryable() || failure.Unexplained(), failure)
			assert.Contains(t, failure.Message, "raise the spending limit")
		}
		_, err := p.Generate(t.Context(), llm.Request{Model: "m", Messages: []llm.Message{hi}}, nil)
		require.ErrorAs(t, err, &failure)
		assert.Equal(t, llm.RateLimited, failure.Kind)
	})
}

func TestSchemaIsAskedFor(t *testing.T) {
	const properties = `"properties":{"z":{"type":"string"},"a":{"type":"string"}}`
	modeltest.EachAPI(t, func(t *testing.T) {
		server, p := standIn(t, modeltest.Script())
		_, err := p.Generate(t.Context(), llm.Request{Model: "m", Messages: []llm.Message{hi}, Schema: json.RawMessage(`{"type":"object",` + properties + `}`)}, nil)
		require.NoError(t, err)
		assert.Contains(t, string(last(server).Body), properties)
	})
}

func TestCacheReadsAndWritesArePricedApart(t *testing.T) {
	usage := llm.Usage{InputTokens: 7e6, CachedTokens: 2e6, CacheWriteTokens: 4e6, OutputTokens: 1e6}
	assert.InDelta(t, 2+2*2+4*2.5+10, llm.Price{Input: 2, Output: 10}.Of(usage), 1e-9)
	assert.InDelta(t, 2+2*0.1+4*4+10, llm.Price{Input: 2, Output: 10, CachedInput: new(0.1), CacheWrite: new(4.0)}.Of(usage), 1e-9)
}
