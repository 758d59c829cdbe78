package chain

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/chain/staging"
	"github.com/dormouse/dormouse/store"
)

func taskOf(text string) api.Task {
	return api.Task{TemplateName: "t", Template: &api.Template{Name: "t", UserPromptDefault: text}}
}

func TestAPlaceholderMayBeAnyColumnsName(t *testing.T) {
	vars := api.Vars{"First Name": "Ana", "Price (€)": "5", "e-mail": "a@b", "2024": "7", "Pre\u0301nom usuel": "Zoé", "a.b": "{2024}"}
	messages, err := firstMessages(taskOf(`{First Name} {first name} {first_name} {Price (€)} {e-mail} {2024} {prénom usuel} {a.b} {{First Name}} {"a": 1} {your answer}`), scope{vars: vars})
	require.NoError(t, err)
	assert.Equal(t, `Ana Ana Ana 5 a@b 7 Zoé {2024} {First Name} {"a": 1} {your answer}`, messages[0].Content)
}

func TestRowsMustFillThePrompts(t *testing.T) {
	row := staging.RowInput{Vars: api.Vars{"ticket": "a", "First Name": "b"}}
	bad := staging.RowInput{Unreadable: "line 1: bad JSON"}
	for _, c := range []struct {
		prompt string
		rows   []staging.RowInput
		want   string
	}{
		{"{ticket} {your answer}", []staging.RowInput{bad, row}, ""},
		{"{First Name}", []staging.RowInput{row}, ""},
		{"{First Name}: reply as {your answer}", []staging.RowInput{row}, ""},
		{"the same each time", []staging.RowInput{{}, {}}, ""},
		{"{{ticket}}", []staging.RowInput{row}, "the prompts use no column"},
		{"{ ticket } in {language}", []staging.RowInput{row}, "write one of First Name, ticket in single braces"},
		{"{ticket} {Frist Name}", []staging.RowInput{row}, "no column for {Frist Name}"},
		{"{First Name} {Order Total}", []staging.RowInput{row}, "no column for {Order Total}"},
		{"{tiket}", []staging.RowInput{row}, "no value for {tiket} in task t (there is only First Name, language, ticket)"},
		{"{ticket}", []staging.RowInput{bad, bad}, "no row can be read: line 1: bad JSON"},
	} {
		batch := store.Run{Chain: api.Chain{Tasks: []api.Task{taskOf(c.prompt)}}, Vars: api.Vars{"language": "French"}}
		g, err := newGraph(batch.Chain.Tasks)
		require.NoError(t, err)
		missing, err := findMissing(Previous{}, g, batch.Chain.Tasks, batch.Vars)
		require.NoError(t, err)
		err = checkColumns(&batch, func(yield func(staging.RowInput, error) bool) {
			for i := 0; i < len(c.rows) && yield(c.rows[i], nil); i++ {
				continue
			}
		}, missing, false)
		if c.want == "" {
			assert.NoError(t, err, c.prompt)
		} else {
			assert.ErrorContains(t, err, c.want, c.prompt)
		}
	}
}
