package workflows_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/converter"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/delivery"
	. "github.com/dormouse/dormouse/internal/testkit/modeltest" //nolint:revive // Scripts read as a conversation.
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/worker"
)

func TestTurnComputesSpeaksAndCompletes(t *testing.T) {
	r := scripted(t, Code("x = 6 * 7"), Code(`await local.send(f"it is {x}")`), Text("All done."))

	assert.Equal(t, api.TurnResult{
		Session: r.name, Status: api.StatusCompleted, Steps: 3, Said: []string{"it is 42"}, Notes: "All done.", Files: []string{},
		Usage: api.Usage{Requests: 3, Tokens: api.Tokens{InputTokens: 3 * InputTokens, OutputTokens: 3 * OutputTokens}},
	}, r.completes(r.startRaw("a bare string")))
	assert.Equal(t, []string{"a bare string"}, r.heard())

	tools := r.model.Requests()[0].Tools
	require.Len(t, tools, 1)
	assert.Equal(t, "python", tools[0].Name)
	for i, usage := range bodies[store.RequestUsage](r) {
		assert.Equal(t, i+1, usage.Step)
		assert.Equal(t, 2+2*i, usage.MessageCount)
		assert.Equal(t, "interactive", usage.Purpose)
		assert.Equal(t, store.Route{URL: r.model.URL, Model: "stand-in"}, usage.Route)
		assert.Len(t, usage.RequestSHA256, 64)
		assert.NotEmpty(t, usage.ResponseEventID)
	}
}

func TestHistoryShowsEachStepAndNoKey(t *testing.T) {
	r := scripted(t, Code("print(6 * 7)\nawait runtime.wait(0.05, 'build to finish')"))
	turn := r.prompt()
	r.completes(turn)

	var summaries []string
	for _, event := range r.history("") {
		if payload := event.GetUserMetadata().GetSummary(); payload != nil {
			var summary string
			require.NoError(t, converter.GetDefaultDataConverter().FromPayload(payload, &summary))
			summaries = append(summaries, summary)
		}
	}
	assert.Contains(t, summaries, "step 1: ask the model")
	assert.Contains(t, summaries, "step 1: print(6 * 7) await runtime.wait(0.05, 'build to finish')")
	assert.Contains(t, fmt.Sprint(r.history("")), `42\\nYielded: build to finish`)
	assert.NotContains(t, fmt.Sprint(r.history(""), bodies[store.RequestUsage](r)), "sk-never-stored")
}

func TestNextTurnKeepsConversationVariablesAndProfile(t *testing.T) {
	r := scripted(t, Code("x = 41; await local.send('one')"), Text("first"), Code("await local.send(str(x + 1))"))
	r.completes(r.start(api.TurnInput{Prompt: "first", System: "Be brief.", Model: "openai/org/other"}))

	result := r.completes(r.start(api.TurnInput{Prompt: "second"}))

	assert.Equal(t, []string{"42"}, result.Said)
	assert.Equal(t, 2, result.Steps)
	assert.Equal(t, 2, result.Usage.Requests)
	assert.Equal(t, []string{"first", "second"}, r.heard())
	assert.Equal(t, "org/other", r.model.Await(t, 4).Model)
	assert.Contains(t, r.model.Await(t, 4).Messages[0].Content, "Be brief.")
}

func TestExhaustedTurnGoesOnWithNoPrompt(t *testing.T) {
	r := scripted(t, Code("1"), Code("2"), Code("3"))

	assert.Equal(t, 2, r.ends(r.start(api.TurnInput{Prompt: "go", MaxSteps: 2}), api.StatusExhausted).Steps)
	assert.Len(t, r.statuses(), 2, "the last step's cell still ran")
	assert.Equal(t, 2, r.completes(r.startRaw()).Steps)
	assert.Zero(t, r.completes(r.startRaw()).Steps, "a finished turn has nothing to go on with")
	assert.Len(t, r.model.Requests(), 4)
}

func TestStepTimeoutStopsTheRequestAndIsResumable(t *testing.T) {
	r := newRig(t, Sequence(Reply{Content: "half", Hang: true}, Text("whole")))

	r.ends(r.start(api.TurnInput{Prompt: "go", StepTimeout: api.Duration(6 * time.Second)}), api.StatusTimeout)
	<-r.model.Await(t, 1).Gone

	assert.Equal(t, "whole", r.completes(r.startRaw()).Notes)
	assert.Len(t, bodies[store.ModelResponse](r), 1)
	assert.Len(t, bodies[store.RequestUsage](r), 2)
}

func TestBadInputFailsAtOnceAndNamesTheKey(t *testing.T) {
	for input, want := range map[string]string{
		`{"promt": "hi"}`:                       `unknown key "promt"`,
		`{"prompt": "hi", "max_steps": "many"}`: "max_steps",
		`{"prompt": "hi", "cell_budget": -1}`:   "cell_budget",
		`{"prompt": "hi", "model": "nobody/x"}`: "model: ",
		`[1]`:                                   "want one JSON object",
	} {
		t.Run(input, func(t *testing.T) {
			r := scripted(t)

			_, err := r.startRaw(json.RawMessage(input)).Result(r.ctx)

			failure, ok := errors.AsType[*starter.TurnError](err)
			require.True(t, ok, "error: %v", err)
			assert.Equal(t, api.ErrorInvalidInput, failure.Type)
			assert.Contains(t, failure.Message, want)
			r.completes(r.prompt())
			assert.Equal(t, []string{"go"}, r.heard(), "a refused prompt does not come back")
		})
	}
}

func TestTransientFailuresAreRetriedAndEachIsRecorded(t *testing.T) {
	limited := Refusal(http.StatusTooManyRequests, "slow down")
	limited.Header = http.Header{"Retry-After-Ms": {"10"}}
	cut := Code("open('ran', 'w')")
	cut.Cut = true
	r := newRig(t, Sequence(limited, Refusal(http.StatusBadGateway, "oops"), cut, Reply{Content: "fine", NoUsage: true}))

	result := r.completes(r.prompt())

	assert.Equal(t, 1, result.Steps)
	assert.Equal(t, api.Usage{Requests: 4, Unreported: 4}, result.Usage)
	assert.Empty(t, r.statuses(), "nothing of a cut stream runs")
	usages := bodies[store.RequestUsage](r)
	require.Len(t, usages, 4)
	for i, usage := range usages {
		assert.Equal(t, usages[0].RequestSHA256, usage.RequestSHA256)
		assert.Equal(t, i == 3, usage.ResponseEventID != "")
		assert.Nil(t, usage.Usage)
	}
}

func TestRefusalFailsAtOnceWithTheProvidersWords(t *testing.T) {
	for words, refusal := range map[string]Reply{
		"Incorrect API key": Refusal(http.StatusUnauthorized, "Incorrect API key"),
		"No such model":     Refusal(http.StatusNotFound, "No such model"),
		"Out of credit":     {Status: http.StatusTooManyRequests, Body: `{"error": {"message": "Out of credit", "type": "insufficient_quota"}}`},
	} {
		t.Run(words, func(t *testing.T) {
			r := newRig(t, Sequence(refusal))

			result, err := r.prompt().Result(r.ctx)

			assert.ErrorContains(t, err, words)
			assert.Equal(t, api.StatusFailed, result.Status)
			assert.Equal(t, 1, result.Usage.Requests)
			row, err := r.client.Session(r.ctx, r.name)
			require.NoError(t, err)
			assert.Equal(t, api.StatusFailed, row.Status)
			r.completes(r.startRaw())
			assert.Equal(t, []string{"go"}, r.heard())
		})
	}
}

func TestServerThatKeepsFailingIsGivenUp(t *testing.T) {
	broken := Refusal(http.StatusServiceUnavailable, "broken")
	broken.Header = http.Header{"Retry-After-Ms": {"1"}}
	r := newRig(t, func(Request) Reply { return broken })

	_, err := r.prompt().Result(r.ctx)

	assert.ErrorContains(t, err, "gave up after 12 attempts")
	assert.Len(t, bodies[store.RequestUsage](r), 12)
}

func TestOnlyConfirmedSpeechIsSaid(t *testing.T) {
	reviewer := delivery.ReviewerFunc(func(_ context.Context, m delivery.Message) (delivery.Verdict, error) {
		switch m.Text {
		case "rude":
			return delivery.Verdict{Status: store.SpeechRejected, Reason: "be kind"}, nil
		case "odd":
			return delivery.Verdict{}, errors.New("out of order")
		}
		return delivery.Verdict{Status: store.SpeechConfirmed}, nil
	})
	code := "for text in ['kind', 'rude', 'odd']:\n  r = await local.send(text)\n  print(r['status'], r['reason'])\n1 / 0"
	r := newRig(t, Script(Code(code)), worker.WithReviewer(reviewer))

	assert.Equal(t, []string{"kind"}, r.completes(r.prompt()).Said, "speech leaves although the cell raised")
	assert.Contains(t, bodies[store.ToolResult](r)[0].Content, "confirmed \nrejected be kind\nheld the reviewer failed: out of order\nError: ")
	assert.Len(t, bodies[store.Speech](r), 3)
}

func TestNudgeRemindsOnce(t *testing.T) {
	for name, test := range map[string]struct {
		script   []Reply
		requests int
	}{
		"a model that stays silent": {[]Reply{Text("42"), Text("42")}, 2},
		"a model that then speaks":  {[]Reply{Text("42"), Code("await local.send('42')")}, 3},
		"a model that has spoken":   {[]Reply{Code("await local.send('42')")}, 2},
	} {
		t.Run(name, func(t *testing.T) {
			r := scripted(t, test.script...)
			r.completes(r.start(api.TurnInput{Prompt: "go", Nudge: true}))
			assert.Len(t, r.model.Requests(), test.requests)
		})
	}
}

func TestFollowerDiscardsAHalfStreamedAttempt(t *testing.T) {
	release := make(chan struct{})
	r := newRig(t, Sequence(Reply{Content: "wrong", Hang: true, Release: release, Cut: true}, Text("right")))

	var seen []string
	_, err := r.prompt().Follow(r.ctx, func(update starter.Update) {
		switch {
		case update.Chunk != nil && len(seen) == 1:
			seen = append(seen, "chunk")
			close(release)
		case update.Discard:
			seen = append(seen, "discard")
		case update.Event != nil:
			seen = append(seen, update.Event.Body.Type())
		}
	})

	require.NoError(t, err)
	assert.Equal(t, []string{"user_message", "chunk", "discard", "request_usage", "model_response", "request_usage"}, seen)
}

func TestEachKindOfFailureHasItsOwnLimit(t *testing.T) {
	limited, broken := Refusal(http.StatusTooManyRequests, "slow down"), Refusal(http.StatusBadGateway, "oops")
	limited.Header = http.Header{"Retry-After-Ms": {"1"}}
	broken.Header = limited.Header
	r := newRig(t, Sequence(append(slices.Repeat([]Reply{limited}, 13), broken)...))

	assert.Equal(t, 15, r.completes(r.prompt()).Usage.Requests)
}

type panicky struct{ llm.Provider }

func (panicky) URL() string { return "" }

func TestProviderThatPanicsFailsTheTurn(t *testing.T) {
	r := newRig(t, Script(), worker.WithProvider("openai", panicky{}))

	_, err := r.prompt().Result(r.ctx)

	assert.ErrorContains(t, err, "the provider panicked")
}
