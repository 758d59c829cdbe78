package agent_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent"
	"github.com/dormouse/dormouse/internal/job/defaults"
	"github.com/dormouse/dormouse/store"
)

func TestWhichModelATurnGets(t *testing.T) {
	named := store.Profile{Agent: "a", Model: "m/last", ModelSource: store.ModelNamed}
	followed := store.Profile{Agent: "a", Model: "m/last", ModelSource: store.ModelDefault}
	for name, test := range map[string]struct {
		in            api.TurnInput
		before        store.Profile
		profile, want string
		source        store.ModelSource
	}{
		"the input's":                        {api.TurnInput{Model: "m/input"}, named, "m/profile", "m/input", store.ModelNamed},
		"one that was named":                 {api.TurnInput{Agent: "a"}, named, "m/profile", "m/last", store.ModelNamed},
		"another profile's":                  {api.TurnInput{Agent: "b"}, named, "m/profile", "m/profile", store.ModelDefault},
		"its own, if that has none":          {api.TurnInput{Agent: "b"}, named, "", "m/last", store.ModelNamed},
		"the profile's new one":              {api.TurnInput{}, followed, "m/profile", "m/profile", store.ModelDefault},
		"its last, over a default":           {api.TurnInput{DefaultModel: "m/default"}, followed, "", "m/last", store.ModelDefault},
		"the profile's, over a default":      {api.TurnInput{DefaultModel: "m/default"}, store.Profile{}, "m/profile", "m/profile", store.ModelDefault},
		"a default":                          {api.TurnInput{DefaultModel: "m/default"}, store.Profile{}, "", "m/default", store.ModelDefault},
		"the worker's":                       {api.TurnInput{}, store.Profile{}, "", "m/worker", store.ModelDefault},
		"of no source, and the profile's":    {api.TurnInput{}, store.Profile{Model: "m/profile"}, "m/profile", "m/profile", store.ModelDefault},
		"of no source, and not the profiles": {api.TurnInput{}, store.Profile{Model: "m/last"}, "m/profile", "m/last", store.ModelNamed},
	} {
		got := agent.SettingsFor(test.in, store.Session{Profile: test.before}, agent.Profile{Model: test.profile}, "m/worker")
		assert.Equal(t, agent.Settings{Model: test.want, ModelSource: test.source}, got, name)
	}
}

func TestWhichBudgetAndSchemaATurnKeeps(t *testing.T) {
	given, daily, profile := api.Budget{Tokens: 1}, api.Budget{Tokens: 1, Per: defaults.CellBudget}, api.Budget{Tokens: 2}
	for name, test := range map[string]struct {
		in         api.TurnInput
		status     api.Status
		last, want api.Budget
		schema     api.Schema
	}{
		"a prompt to an open turn":   {api.TurnInput{Prompt: "p"}, api.StatusYielded, given, given, "{}"},
		"a new prompt":               {api.TurnInput{Prompt: "p"}, api.StatusExhausted, given, profile, ""},
		"a turn that goes on":        {api.TurnInput{}, api.StatusExhausted, given, profile, "{}"},
		"one that a child has begun": {api.TurnInput{SameBudget: true}, api.StatusCompleted, given, given, ""},
		"a budget with a period":     {api.TurnInput{Prompt: "p"}, api.StatusCompleted, daily, daily, ""},
	} {
		before := store.Session{State: api.State{Status: test.status}, Settings: store.Settings{Turn: "t", Budget: test.last, Given: true, ResultSchema: "{}"}}
		got := agent.SettingsFor(test.in, before, agent.Profile{Budget: profile}, "")
		assert.Equal(t, test.want, got.Budget, name)
		assert.Equal(t, test.schema, got.ResultSchema, name)
	}
}
