package app_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/app"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/store/sqlite"
)

func TestOnlyAModelThatBeatsTheProfileAndTheSessionGoesInTheInput(t *testing.T) {
	const (
		inFile    = "model: ollama/file\n"
		inProfile = "agents: {default: {model: ollama/profile}}"
	)
	for name, tt := range map[string]struct{ file, args, remembered, model, defaultModel string }{
		"a flag beats all":                      {file: inProfile, args: "--model ollama/flag", remembered: "ollama/old", model: "ollama/flag"},
		"the file's is only a default":          {file: inFile, defaultModel: "ollama/file"},
		"the file's gives way to a profile's":   {file: inFile + inProfile},
		"the file's gives way to the session's": {file: inFile, remembered: "ollama/old"},
	} {
		t.Run(name, func(t *testing.T) {
			a, _ := withConfig(t, tt.file, tt.args)
			var row store.Session
			row.Model = tt.remembered
			in := api.TurnInput{Prompt: "hi"}
			require.NoError(t, app.PrepareTurn(a, t.Context(), new(app.Conn), row, app.LocalFlags{}, &in))
			assert.Equal(t, []string{tt.model, tt.defaultModel}, []string{in.Model, in.DefaultModel})
		})
	}
}

func TestTurnThatTheWorkerWouldFailIsRefusedBeforeAnEngineStarts(t *testing.T) {
	for name, tt := range map[string]struct {
		file       string
		in         api.TurnInput
		want, http string
	}{
		"no model":         {want: "^no model is set", http: "^model: none is set"},
		"unknown provider": {file: "model: acme/x", want: "acme", http: "acme"},
		"unknown profile":  {file: "agents: {a: , b: }", in: api.TurnInput{Agent: "c"}, want: "--agent one of a, b$", http: `^agent: there is no profile "c"`},
		"no price":         {file: "model: ollama/x", in: api.TurnInput{Budget: api.Budget{USD: 1}}, want: "price of ollama/x", http: "price of ollama/x"},
		"no reviewer's price": {
			file: "models: {ollama/x: {price: {input: 0, output: 0}}}\n" +
				"agents: {default: {model: ollama/x, budget: {usd: 1}, review: {model: {model: ollama/y, instructions: Be strict.}}}}",
			want: "price of ollama/y", http: "price of ollama/y",
		},
	} {
		t.Run(name, func(t *testing.T) {
			a, _ := withConfig(t, tt.file, "")
			tt.in.Prompt = "hi"
			c, err := a.Look(t.Context())
			require.NoError(t, err)
			defer c.Close()
			refused(t, app.Admit(a, t.Context(), c.Store, store.Session{}, tt.in), tt.http)
			refused(t, app.PrepareTurn(a, t.Context(), c, store.Session{}, app.LocalFlags{}, &tt.in), tt.want)
		})
	}
}

func TestStoreThatFailsIsNotTakenForAMissingProfile(t *testing.T) {
	a, _ := withConfig(t, "model: ollama/x", "")
	db, err := sqlite.Open(t.Context(), filepath.Join(t.TempDir(), "store.db"))
	require.NoError(t, err)
	require.NoError(t, db.Close())

	err = app.Admit(a, t.Context(), db, store.Session{}, api.TurnInput{Prompt: "hi", Agent: "shop"})
	require.ErrorContains(t, err, "closed")
	assert.NotErrorIs(t, err, starter.ErrInvalid)
}
