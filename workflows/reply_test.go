package workflows_test

import (
	"net/http"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	. "github.com/dormouse/dormouse/internal/testkit/modeltest" //nolint:revive // Scripts read as a conversation.
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/worker"
)

func endedBy(reason string, reply Reply) Reply {
	reply.FinishReason = reason
	return reply
}

func TestNoPartOfACutReplyRunsAndTheModelIsAskedAgain(t *testing.T) {
	EachAPI(t, func(t *testing.T) {
		cut := endedBy("length", Code("open('whole', 'w')"))
		cut.Calls = append(cut.Calls, Call{ID: "call_2", Name: "python", Arguments: `{"code": "open('half', 'w')`})
		prose := endedBy("length", Text("The dose is 52"))
		r := scripted(t, cut, prose, Code("pass"), prose, prose, Code("await local.send('520 mg')"))

		assert.Equal(t, []string{"520 mg"}, r.completes(r.prompt()).Said, "only cuts in a row are counted")

		assert.NoFileExists(t, r.file("whole"))
		assert.NoFileExists(t, r.file("half"))
		assert.Contains(t, r.model.Requests()[1].Last().Content, "cut off")
		assert.Contains(t, r.model.Requests()[2].Last().Content, "cut off")
	})
}

func TestIncompleteReplyEndsTheTurnWithItsStatusAndTheSessionGoesOn(t *testing.T) {
	tests := map[string]struct {
		reply    Reply
		status   api.Status
		requests int
	}{
		"empty and cut":    {Reply{FinishReason: "length"}, api.StatusCut, 3},
		"cut in thought":   {Reply{Reasoning: "Let me see", FinishReason: "length"}, api.StatusCut, 3},
		"empty and barred": {Reply{FinishReason: "content_filter"}, api.StatusRefused, 1},
		"barred in a call": {endedBy("content_filter", Code("open('ran', 'w')")), api.StatusRefused, 1},
	}
	EachAPI(t, func(t *testing.T) {
		t.Parallel()
		for name, test := range tests {
			t.Run(name, func(t *testing.T) {
				receiver, webhook := newReceiver(t, 0)
				r := newRig(t, Script(slices.Repeat([]Reply{test.reply}, test.requests)...), webhook)

				result := r.ends(r.prompt(), test.status)

				assert.NotEmpty(t, result.Reason)
				assert.Equal(t, test.requests, result.Usage.Requests)
				assert.Equal(t, []string{"failed: "}, r.posted(receiver, 1))
				assert.NoFileExists(t, r.file("ran"))
				r.completes(r.start(api.TurnInput{Prompt: "put another way"}))
			})
		}
	})
}

func TestSessionGoesOnAfterAnEmptyReply(t *testing.T) {
	EachAPI(t, func(t *testing.T) {
		r := newRig(t, Sequence(Reply{}, Text(" \n"), Code("await local.send('here')")))
		r.completes(r.prompt())
		r.completes(r.prompt())
		assert.Equal(t, []string{"here"}, r.completes(r.prompt()).Said)
	})
}

func TestModelIsAskedAgainWhenTheServerCannotReadItsCall(t *testing.T) {
	unreadable := Reply{Status: http.StatusBadRequest, Body: `{"error": {"message": "Failed to call a function.", "code": "tool_use_failed"}}`}
	r := newRig(t, Sequence(unreadable, Code("await local.send('hello')")))
	assert.Equal(t, []string{"hello"}, r.completes(r.prompt()).Said)
}

func TestSpendLimitFailsTheTurnAtOnce(t *testing.T) {
	const why = "You have reached your monthly spend limit"
	EachAPI(t, func(t *testing.T) {
		r := scripted(t, Refusal(http.StatusTooManyRequests, why))
		_, err := r.prompt().Result(r.ctx)
		assert.ErrorContains(t, err, why)
		assert.Len(t, r.model.Requests(), 1)
	})
}

func TestPromptThatIsAnsweredInProseGetsOneReminder(t *testing.T) {
	prose, speech := Text("It is 42."), Code("await local.send('42')")
	prompt := api.TurnInput{Prompt: "go"}
	for name, test := range map[string]struct {
		input     any
		wake      bool
		profile   worker.Agent
		script    []Reply
		reminders int
	}{
		"by default":             {input: prompt, script: []Reply{prose, speech}, reminders: 1},
		"and only one":           {input: prompt, script: []Reply{prose, prose}, reminders: 1},
		"not after speech":       {input: prompt, script: []Reply{speech, prose}},
		"not with no prose":      {input: prompt, script: []Reply{Code("pass"), {}}},
		"not for a wake":         {wake: true, script: []Reply{prose}},
		"not if the input says":  {input: map[string]any{"prompt": "go", "nudge": false}, script: []Reply{prose}},
		"not if a profile says":  {input: prompt, profile: worker.Agent{NoNudge: true}, script: []Reply{prose}},
		"for a wake, if it says": {wake: true, profile: worker.Agent{Nudge: true}, script: []Reply{prose}, reminders: 1},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, Script(test.script...), worker.WithAgent("default", test.profile))
			if test.wake {
				r.completes(r.wake(api.Wake{Text: "tick"}))
			} else {
				r.completes(r.startRaw(test.input))
			}

			messages := bodies[store.UserMessage](r)
			require.Len(t, messages, 1+test.reminders)
			for _, reminder := range messages[1:] {
				assert.Equal(t, store.SourceReminder, reminder.Source)
				assert.Contains(t, reminder.Text, "It is 42.")
			}
		})
	}
}
