package workflows_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/dormouse/dormouse/api"
	. "github.com/dormouse/dormouse/internal/testkit/modeltest" //nolint:revive // Scripts read as a conversation.
	"github.com/dormouse/dormouse/llm/openai"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/worker"
)

func (r *rig) largestEvent(turn *starter.Turn) (size int) {
	for _, event := range slices.Concat(r.runs(turn)...) {
		size = max(size, proto.Size(event))
	}
	return size
}

func TestHistoryGrowsInAStraightLine(t *testing.T) {
	const steps = 300
	model := Instant(func(int) Reply { return Code("print('x' * 10_000)") })
	t.Cleanup(model.Close)
	provider, err := openai.New(openai.Config{BaseURL: model.URL})
	require.NoError(t, err)
	r := newRig(t, Script(), worker.WithProvider("openai", provider))
	turn := r.start(api.TurnInput{Prompt: "go", MaxSteps: steps})

	result := r.ends(turn, api.StatusExhausted)

	assert.Equal(t, steps, result.Steps, "max_steps holds across runs")
	assert.Equal(t, steps, result.Usage.Requests)
	assert.Less(t, r.largestEvent(turn), 5<<10)
	var sizes []int
	for _, run := range r.runs(turn) {
		sizes = append(sizes, 0)
		for _, event := range run {
			sizes[len(sizes)-1] += proto.Size(event)
		}
	}
	require.Greater(t, len(sizes), 10)
	assert.InEpsilon(t, sizes[1], sizes[len(sizes)-2], 0.1, "a late run is as large as an early one")
}

func TestThreeMegabytesAreCutOrStored(t *testing.T) {
	huge := strings.Repeat("é", 3<<19)
	many := Code(slices.Repeat([]string{"'" + strings.Repeat("x", 30_000) + "'"}, 100)...)
	for name, test := range map[string]struct {
		prompt, wake string
		reply        Reply
	}{
		"a prompt":     {prompt: huge, reply: Code("1")},
		"a wake":       {wake: huge, reply: Code("1")},
		"a value":      {prompt: "go", reply: Code("'é' * 3_000_000")},
		"an exception": {prompt: "go", reply: Code("raise ValueError('é' * 3_000_000)")},
		"prose":        {prompt: "go", reply: Reply{Content: huge, Reasoning: huge, Calls: Code("1").Calls}},
		"code":         {prompt: "go", reply: Code(fmt.Sprintf("len('%s')", huge))},
		"many calls":   {prompt: "go", reply: many},
	} {
		t.Run(name, func(t *testing.T) {
			r := scripted(t, test.reply)
			var turn *starter.Turn
			if test.wake != "" {
				turn = r.wake(api.Wake{Text: test.wake})
			} else {
				turn = r.start(api.TurnInput{Prompt: test.prompt})
			}

			r.completes(turn)

			assert.Less(t, r.largestEvent(turn), 8<<10)
			assert.Regexp(t, `\[truncated \d+ bytes\]`, string(r.model.Await(t, 2).Body))
			assert.True(t, test.prompt+test.wake == bodies[store.UserMessage](r)[0].Text, "the store has the whole message") //nolint:testifylint // Equal would print megabytes.
			assert.Len(t, bodies[store.ModelResponse](r)[0].Content, len(test.reply.Content))
		})
	}
}

func TestResultOfMuchSpeechFitsInAPayload(t *testing.T) {
	r := scripted(t, Code("for i in range(30): await local.send(f'{i} ' + '<' * 100_000)"))

	said := r.completes(r.prompt()).Said

	require.Len(t, said, 3)
	assert.Contains(t, said[0], "28 earlier messages")
	assert.True(t, strings.HasPrefix(said[2], "29 "))
	assert.Len(t, bodies[store.Speech](r), 30)
}
