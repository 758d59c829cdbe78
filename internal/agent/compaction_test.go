package agent_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/agent"
	"github.com/dormouse/dormouse/internal/agent/inbox"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

// serve replaces the rig's model. The stand-in fails the test for a call that is parted from its result.
func (r *rig) serve(respond func(modeltest.Request) modeltest.Reply) {
	r.model = modeltest.New(r.T, respond)
	r.Providers["p"] = r.model.Provider(r.T, modeltest.APIOf(r.T))
}

func isSummary(request modeltest.Request) bool { return len(request.Tools) == 0 }

// talker writes one to three cells a step, which print up to size bytes each.
func talker(seed uint64, size int) func(modeltest.Request) modeltest.Reply {
	random, step := rand.New(rand.NewPCG(seed, 0)), 0
	return func(request modeltest.Request) modeltest.Reply {
		if isSummary(request) {
			return modeltest.Text("So far so good.")
		}
		step++
		var code []string
		for range 1 + random.IntN(3) {
			code = append(code, fmt.Sprintf("print('mark%d', 'word ' * %d)", step, random.IntN(size/5)))
		}
		return modeltest.Code(code...)
	}
}

func (r *rig) purposes() (purposes []string) {
	for _, usage := range bodies[store.RequestUsage](r) {
		purposes = append(purposes, usage.Purpose)
	}
	return purposes
}

func TestCompactionKeepsTheTaskTheCallsAndAStablePrefix(t *testing.T) {
	for seed, api := range []modeltest.API{modeltest.Chat, modeltest.Responses, modeltest.Messages} {
		t.Run(string(api), func(t *testing.T) {
			const window = 4000
			r := newRig(t)
			r.serve(talker(uint64(seed), 1500))
			r.Meter.Models = map[string]llm.Facts{"p/m": {ContextWindow: window}}
			for step := range 30 {
				if step%7 == 6 { // A new worker starts from the last compaction, and must send the same bytes.
					r.Agent = agent.New(r.Config)
				}
				r.step()
			}

			last := []llm.Message{}
			for _, request := range r.model.Requests() {
				assert.Less(t, len(request.Body), 4*window)
				if isSummary(request) {
					last = last[:0]
					continue
				}
				assert.Equal(t, llm.RoleSystem, request.Messages[0].Role)
				assert.Equal(t, "go", request.Messages[1].Content)
				require.Greater(t, len(request.Messages), len(last))
				assert.Equal(t, last, request.Messages[:len(last)], "only a compaction changes the prefix")
				last = request.Messages
			}
			summaries := len(slices.DeleteFunc(r.purposes(), func(p string) bool { return p != "compaction" }))
			assert.Len(t, r.model.Requests(), 30+summaries)
			assert.InDelta(t, 8, summaries, 6)

			r.Meter.Models = nil
			r.serve(modeltest.Sequence(modeltest.Code(`(await runtime.search("MARK1' word"))[0]["seq"]`)))
			assert.Equal(t, "2", r.step(), "a cell finds the first step, which the model no longer sees")
		})
	}
}

func TestOverflowIsAnsweredWithACompactionAndRemembered(t *testing.T) {
	modeltest.EachAPI(t, func(t *testing.T) {
		const limit = 14_000 // bytes
		r := newRig(t)
		talk, overflows := talker(1, 1500), 0
		r.serve(func(request modeltest.Request) modeltest.Reply {
			if len(request.Body) > limit {
				overflows++
				return modeltest.Refusal(http.StatusBadRequest, "This model's maximum context length is 3500 tokens")
			}
			return talk(request)
		})
		for range 30 {
			r.step()
		}
		assert.Contains(t, r.purposes(), "compaction")
		assert.InDelta(t, 2, overflows, 1, "the window is learnt")
	})
}

func TestPromptThatOverflowsAloneFailsOnlyItsOwnTurnAndAWakeNone(t *testing.T) {
	modeltest.EachAPI(t, func(t *testing.T) {
		r := newRig(t)
		r.serve(func(request modeltest.Request) modeltest.Reply {
			if len(request.Body) > 20_000 {
				return modeltest.Refusal(http.StatusBadRequest, "This model's maximum context length is 5000 tokens")
			}
			return modeltest.Text("fine")
		})
		say := func(source store.Source, text string) error {
			delivered, err := r.Deliver(r.ctx, r.run, agent.DeliverInput{Messages: []inbox.Message{{Key: text[:2], Source: source, Text: text}}})
			require.NoError(t, err)
			r.steps++
			_, err = r.Generate(r.ctx, r.run, agent.GenerateInput{Step: r.steps, Inbox: delivered.Unread})
			return err
		}
		assert.ErrorContains(t, say(store.SourcePrompt, strings.Repeat("word ", 30_000)), "maximum context length")
		assert.NoError(t, say(store.SourcePrompt, "never mind"))
		assert.NoError(t, say(store.SourceSignal, strings.Repeat("alert ", 30_000)))
	})
}

func TestOverflowInUnknownWordsIsAnsweredWithACompaction(t *testing.T) {
	modeltest.EachAPI(t, func(t *testing.T) {
		r := newRig(t)
		talk, refusals := talker(1, 1500), 0
		r.serve(func(request modeltest.Request) modeltest.Reply {
			if len(request.Body) > 14_000 {
				refusals++
				return modeltest.Refusal(http.StatusBadRequest, "Die Eingabe muss im Bereich [1, 3000] liegen")
			}
			return talk(request)
		})
		for range 20 {
			r.step()
		}
		assert.NotEmpty(t, bodies[store.Compaction](r))
		assert.Less(t, refusals, 6, "the window is learnt")
	})
}

func TestRefusalThatIsNoOverflowCostsTheSessionNothing(t *testing.T) {
	r := newRig(t)
	r.serve(talker(1, 1500))
	for range 5 {
		r.step()
	}
	r.serve(func(request modeltest.Request) modeltest.Reply {
		if isSummary(request) {
			return modeltest.Text("So far so good.")
		}
		return modeltest.Refusal(http.StatusBadRequest, "This deployment is paused")
	})

	_, err := r.Generate(r.ctx, r.run, agent.GenerateInput{Step: 6})

	require.ErrorContains(t, err, "This deployment is paused")
	assert.Empty(t, bodies[store.Compaction](r))
}
