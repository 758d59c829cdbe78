package react

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/job/defaults"
	"github.com/dormouse/dormouse/internal/react/syntax"
	"github.com/dormouse/dormouse/internal/toolbox"
	"github.com/dormouse/dormouse/tools"
	"github.com/dormouse/dormouse/tools/knowledge"
)

type order struct {
	Item  string `json:"item"`
	Count int    `json:"count,omitempty"`
}

func TestEveryCallGivesAnObservation(t *testing.T) {
	box := NewToolbox(knowledge.New(t.TempDir()), defaults.KB, tools.Func("order", "", func(_ context.Context, in order) (order, error) {
		switch in.Item {
		case "panic":
			panic("boom")
		case "error":
			return in, errors.New("sold out")
		}
		return in, nil
	}))
	for action, want := range map[string]string{
		`calculator("70 * 7.5")`:            "525",
		`calculator(2+3) * 4 = 19`:          "20",
		`calculator(2+3)*-abs(4)`:           "-20",
		`retrieve_from_kb("gout", 999)`:     "[Retrieved] No",
		`Calculator(5)`:                     "5",
		`calculator({"expression": "1+1"})`: "2",
		`calculator("1/0")`:                 "Error executing calculator: division by zero",
		`calculator("9**9**9")`:             "Error executing calculator: ",
		`calculator()`:                      "Error executing calculator: expression is missing",
		`calculator(1, 2)`:                  "Error executing calculator: 2 arguments are too many for calculator(expression)",
		`search("x")`:                       "Error: Unknown tool 'search'. Available tools: calculator, retrieve_from_kb, order",
		`retrieve_from_kb("what's \"gout\" (acute) - AND why?")`: "[Retrieved] No relevant documents found.",
		`retrieve_from_kb("gout", top_k=0)`:                      "Error executing retrieve_from_kb: the arguments do not fit",
		`order("<nut>", "2")`:                                    `{"item":"<nut>","count":2}`,
		`order(7, count=2.0)`:                                    `{"item":"7","count":2}`,
		`order(item="nut", count=None)`:                          `{"item":"nut"}`,
		`order("nut", 2.5)`:                                      "Error executing order: the arguments do not fit order(item, count=None)",
		`order("nut", colour="red")`:                             "Error executing order: the arguments do not fit",
		`order("nut", item="seed")`:                              "Error executing order: item is given twice",
		`order("error")`:                                         "Error executing order: sold out",
		`order("panic")`:                                         "Execution outcome UNKNOWN: it panicked: boom",
	} {
		call, ok := syntax.ParseAction("Action: " + action)
		require.True(t, ok, action)
		observation := box.Run(t.Context(), call)
		assert.True(t, strings.HasPrefix(observation, want), "%s gave %s", action, observation)
		assert.Equal(t, strings.HasPrefix(want, "E"), Failed(observation), action)
	}
}

// People train adapters on the default prompt, so it cannot change without harm to them.
func TestDefaultPromptIsTheOneThatTheExampleTrainsOn(t *testing.T) {
	trained, err := os.ReadFile("../../examples/lora/system.txt")
	require.NoError(t, err)
	assert.Equal(t, strings.TrimSpace(string(trained)), NewToolbox(nil, "").systemPrompt())
}

func TestGroupedToolGetsAFlatNameAndOneThatNeedsApprovalIsLeftOut(t *testing.T) {
	named := func(name string) tools.Tool {
		return tools.Func(name, "", func(context.Context, struct{}) (string, error) { return name, nil })
	}
	refund := named("refund")
	refund.Approval = true
	all, err := toolbox.New(toolbox.Config{
		Funcs: []tools.Tool{named("crm.lookup"), named("crm.find"), named("crm.erase"), named("crm_find"), refund}, Approval: []string{"crm/erase"},
	})
	require.NoError(t, err)
	box := NewToolbox(nil, "", all.Funcs()...)

	assert.True(t, strings.HasSuffix(box.systemPrompt(), "\ncrm_lookup()\ncrm_find_()\ncrm_find()"), box.systemPrompt())
	for name, want := range map[string]string{"crm_lookup": "crm.lookup", "crm_find": "crm_find", "crm_find_": "crm.find"} {
		call, _ := syntax.ParseAction("Action: " + name + "()")
		assert.Equal(t, want, box.Run(t.Context(), call))
	}
	assert.Contains(t, box.Run(t.Context(), syntax.Call{Name: "refund"}), unknownTool)
}
