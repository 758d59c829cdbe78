package workflows_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/chain/staging"
	"github.com/dormouse/dormouse/internal/testkit/mcptest"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/store"
)

// replyLimit returns a request's limit on its reply, whichever name its API has for that.
func replyLimit(request modeltest.Request) string {
	return request.Field("max_tokens") + request.Field("max_completion_tokens") + request.Field("max_output_tokens")
}

func TestReActTakesNothingFromAGenerationThatWasCutOrRefused(t *testing.T) {
	const cut, refused = "was cut off before its end", "refused to reply"
	modeltest.EachAPI(t, func(t *testing.T) {
		cases := map[string]struct {
			reply    modeltest.Reply
			limit    int
			want     string
			requests int
		}{
			"an answer":              {modeltest.Reply{Content: "Final Answer: The dose is 52", FinishReason: "length"}, 0, cut, 2},
			"at the user's limit":    {modeltest.Reply{Content: "Final Answer: The dose is 52", FinishReason: "length"}, 9, cut, 1},
			"an action":              {modeltest.Reply{Content: "Action: calculator(52", FinishReason: "length"}, 9, cut, 1},
			"an action, maybe whole": {modeltest.Reply{Content: "Action: calculator(52)", FinishReason: "length"}, 9, cut, 1},
			"nothing":                {modeltest.Reply{FinishReason: "length"}, 9, cut, 1},
			"a filtered answer":      {modeltest.Reply{Content: "Final Answer: The dose is", FinishReason: "content_filter"}, 0, refused, 1},
			"a filtered action":      {modeltest.Reply{Content: "Action: calculator(52)\nObservation:", FinishReason: "content_filter"}, 0, refused, 1},
			"a refusal":              {modeltest.Reply{FinishReason: "content_filter"}, 0, refused, 1},
		}
		r := newRig(t, func(request modeltest.Request) modeltest.Reply { return cases[request.Messages[0].Content].reply })
		for name, c := range cases {
			r.model.Forget()
			result := r.react(api.ReActInput{SystemPrompt: name, MaxNewTokens: c.limit})
			assert.Contains(t, result.Error, c.want, name)
			assert.Equal(t, api.ReActResult{Error: result.Error, LastGeneration: c.reply.Content, Steps: []api.ReActStep{}}, result, name)
			assert.Len(t, r.prompts(), c.requests, name)
		}
	})
}

func TestReActGivesACutGenerationMoreRoomAndCountsBoth(t *testing.T) {
	r := newRig(t, modeltest.Sequence(
		modeltest.Reply{Content: "Action: calculator(70*7.5)\nObservation: 5\nThought: so", FinishReason: "length"},
		modeltest.Reply{Reasoning: "hm", FinishReason: "length"}, modeltest.Text("Action: calculator(1)"),
		modeltest.Reply{Content: "Final Answer: The dose is 52", FinishReason: "length"}, modeltest.Text("Final Answer: The dose is 525"),
	))

	result := r.react(api.ReActInput{})

	assert.Equal(t, "525", result.Steps[0].Observation, "the action was whole before the cut")
	assert.Equal(t, "The dose is 525", result.FinalAnswer)
	var limits []string
	for _, request := range r.model.Requests() {
		limits = append(limits, replyLimit(request))
	}
	assert.Equal(t, []string{"256", "256", "16384", "256", "1024"}, limits)
	stored, err := r.store.Trajectory(r.ctx, r.name)
	require.NoError(t, err)
	assert.EqualValues(t, 5*modeltest.OutputTokens, stored.Usage.OutputTokens)
}

func TestReActLeavesOutOnlyItsOwnDefaultsForAModelThatRefusesThem(t *testing.T) {
	modeltest.EachAPI(t, func(t *testing.T) {
		r := newRig(t, writes("Final Answer: 4"))
		for _, model := range []string{modeltest.Current, modeltest.Strict} {
			assert.Equal(t, "4", r.react(api.ReActInput{Model: "openai/" + model}).FinalAnswer)

			r.model.Forget()
			assert.Equal(t, "4", r.react(api.ReActInput{Model: "openai/" + model, MaxNewTokens: 99}).FinalAnswer)
			requests := r.model.Requests()
			last := requests[len(requests)-1]
			assert.Empty(t, last.Field("temperature"), model)
			assert.Equal(t, "99", replyLimit(last), model)
		}
	})
}

func TestReActCarriesReasoningAndSeesAToolsPicture(t *testing.T) {
	modeltest.EachAPI(t, func(t *testing.T) {
		r := newRig(t, modeltest.Script(
			thinking("first", modeltest.Text("Thought: Look.\nAction: snap()\n")), thinking("second", modeltest.Text("Action: add(1, 2)")),
			modeltest.Text("Final Answer: black"),
		), withTools(t))
		in := api.ReActInput{MCPTools: []string{"kit"}}

		result := r.react(in)

		assert.Regexp(t, `^snapped\n\[picture: \S+\.png\]$`, result.Steps[0].Observation)
		last := r.model.Requests()[2]
		require.Len(t, last.Messages[3].Attachments, 1)
		assert.Equal(t, mcptest.Picture(), last.Messages[3].Attachments[0].Data)
		if last.API != modeltest.Chat {
			assert.Equal(t, 2, last.Signed)
		}
		r.assertNoPNGInHistory()
		_, err := r.store.Blob(r.ctx, store.RunBlobs(staging.UploadID(r.name)), store.BlobHash(mcptest.Picture()))
		assert.ErrorIs(t, err, store.ErrNotFound, "the picture goes when the run ends")

		in.Model = "openai/" + modeltest.Blind
		assert.Equal(t, "black", r.react(in).FinalAnswer)
		requests := r.model.Requests()
		assert.Contains(t, requests[len(requests)-1].Messages[3].Content, "You cannot see this file")
	})
}

func TestReActIsToldTheParametersOfAToolThatTakesOneOfSeveral(t *testing.T) {
	r := newRig(t, writes("Action: either(7)", "Final Answer: 7"), withAwkwardTools(t))

	result := r.react(api.ReActInput{MCPTools: []string{"kit"}})

	assert.Contains(t, r.model.Requests()[0].Messages[0].Content, "\neither(id=None, url=None)")
	assert.JSONEq(t, `{"id": 7}`, result.Steps[0].Observation)
}
