package workflows_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	. "github.com/dormouse/dormouse/internal/testkit/modeltest" //nolint:revive // Scripts read as a conversation.
)

// readsItsFile finishes with the length of the one file that matches, and with what is in its middle.
func readsItsFile(pattern string) Reply {
	return Code(`import glob
[name] = glob.glob("` + pattern + `")
text = open(name).read()
await runtime.finish([len(text), text[len(text) // 2]])`)
}

func TestTheWholeOfALongMessageIsInTheWorkspaceAndBothAreTold(t *testing.T) {
	long := strings.Repeat("é", 100_000) + "!" + strings.Repeat("é", 100_000)
	for name, send := range map[string]func(*rig) api.TurnResult{
		"a prompt": func(r *rig) api.TurnResult { return r.completes(r.start(api.TurnInput{Prompt: long})) },
		"a wake":   func(r *rig) api.TurnResult { return r.completes(r.wake(api.Wake{Text: long})) },
		"straight to Temporal": func(r *rig) (result api.TurnResult) {
			require.NoError(r, r.launch(api.WorkflowAgentTurn, api.TurnInput{Prompt: long}).Get(r.ctx, &result))
			return result
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := scripted(t, readsItsFile("message-*.txt"))

			result := send(r)

			assert.JSONEq(t, `[200001, "!"]`, string(result.Output))
			require.Len(t, result.Warnings, 1)
			assert.Regexp(t, `400001 bytes.*message-\w+\.txt`, result.Warnings[0])
			assert.True(t, strings.HasSuffix(r.model.Await(t, 1).Last().Content, result.Warnings[0]))
			assert.Empty(t, result.Files, "no cell wrote it")
		})
	}
}

func TestAParentGetsTheWholeOfWhatItsChildSaid(t *testing.T) {
	r := newRig(t, byPrompt(map[string][]Reply{
		"go":   {Code(`await runtime.spawn("talk"); await runtime.wait()`), readsItsFile("child-said-*.txt")},
		"talk": {Code(`for text in "a" * 200_000, "!", "b" * 200_000: await local.send(text)`)},
	}))

	assert.JSONEq(t, `[400005, "!"]`, string(r.completes(r.prompt()).Output))
}
