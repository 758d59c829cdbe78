package agent_test

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/agent"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/store"
)

func TestCallInTheReminderSendsTheEndOfTheProse(t *testing.T) {
	const list = "The totals:\n- \"North\" 120 €\n- South's \\ 90\n\nLet me know if you need more."
	long := strings.Repeat("word ", 100)
	for name, test := range map[string]struct{ prose, said string }{
		"short":     {list, list},
		"quotes":    {`It is "C:\"\`, `It is "C:\"\`},
		"lines":     {long + "\n" + list, list},
		"sentences": {long + "so. It is 42. That is all.", "It is 42. That is all."},
		"no spaces": {strings.Repeat("答", 200) + "4", strings.Repeat("答", 99) + "4"},
	} {
		t.Run(name, func(t *testing.T) {
			arguments := regexp.MustCompile(`\{.*\}`).FindString(agent.SpeakReminder(test.prose))
			require.True(t, json.Valid([]byte(arguments)), arguments)
			r := newRig(t, modeltest.Reply{Calls: []modeltest.Call{{ID: "a", Name: "python", Arguments: arguments}}})

			r.step()

			speech := bodies[store.Speech](r)
			require.Len(t, speech, 1)
			assert.Equal(t, test.said, speech[0].Text)
		})
	}
}
