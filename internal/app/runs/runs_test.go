package runs

import (
	"cmp"
	"context"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/app"
	"github.com/dormouse/dormouse/internal/app/apptest"
	"github.com/dormouse/dormouse/internal/chain/chainfile"
	"github.com/dormouse/dormouse/internal/data/sessions"
	"github.com/dormouse/dormouse/internal/engine/daemon"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

const twoModels = `
name: Daily Digest!
tasks:
  - template: {name: own, model: ollama/own, user_prompt_default: "{text}"}
  - template: {name: bare, user_prompt_default: again}
`

var withText = chainfile.Variables{Assignments: []string{"text=a"}}

func TestTheModelFlagReplacesEveryModelAndTheVariableFillsOnlyGaps(t *testing.T) {
	a, _ := apptest.New(t, "--model", "ollama/flag")
	work, err := Plan(t.Context(), a, Request{Source: apptest.Save(t, "c.yaml", twoModels), Variables: withText})
	require.NoError(t, err)
	assert.Equal(t, "ollama/flag", work.Input.Model)
	assert.Regexp(t, `^daily-digest-\w{6}$`, work.ID)

	a, _ = apptest.New(t)
	a.Settings.Model = "ollama/variable"
	work, err = Plan(t.Context(), a, Request{Source: apptest.Save(t, "c.yaml", twoModels), Variables: withText})
	require.NoError(t, err)
	assert.Empty(t, work.Input.Model)
	assert.Equal(t, "ollama/own", work.Input.Chain.Tasks[0].Template.Model)
	assert.Equal(t, "variable", work.Input.Chain.Tasks[1].Template.Model)
}

func TestPlanRefusesMistakesAndCreatesNothing(t *testing.T) {
	a, _ := apptest.New(t, "--model", "ollama/m")
	source := apptest.Save(t, "c.yaml", twoModels)
	for want, req := range map[string]Request{
		"no value for {text}": {Source: source},
		"no saved chain":      {Source: "absent"},
		"read only once":      {Source: source, Each: "-", Variables: chainfile.Variables{Assignments: []string{"text=@-"}}},
		"--each: ":            {Source: source, Each: "absent.csv"},
	} {
		_, err := Plan(t.Context(), a, req)
		assert.ErrorContains(t, err, want)
		assert.ErrorIs(t, err, starter.ErrInvalid, want)
	}
	assert.NoDirExists(t, a.Settings.DataDir)
}

func TestABatchLeavesItsVariablesToItsRows(t *testing.T) {
	a, _ := apptest.New(t, "--model", "ollama/m")
	work, err := Plan(t.Context(), a, Request{Source: apptest.Save(t, "c.yaml", twoModels), Each: apptest.Save(t, "rows.csv", "text\na\nb\n")})
	require.NoError(t, err)
	defer work.Close()
	var texts []string
	for row, err := range work.Rows {
		require.NoError(t, err)
		texts = append(texts, row.Vars["text"])
	}
	assert.True(t, work.Batch)
	assert.Equal(t, []string{"a", "b"}, texts)
}

func TestSavedChainIsRunFromAnyFolderAndRemovedByName(t *testing.T) {
	ctx := t.Context()
	a, _ := apptest.New(t)
	script := apptest.Save(t, filepath.Join(t.TempDir(), "script.yaml"), "")
	template := apptest.Save(t, filepath.Join(filepath.Dir(script), "t.yaml"), "model: scripted/script.yaml\nuser_prompt_default: hi")
	chainFile := apptest.Save(t, "c.yaml", "tasks: [{template_name: t}]")

	_, err := AddTemplates(ctx, a, template, apptest.Save(t, "t.yaml", "user_prompt_default: other"))
	require.ErrorContains(t, err, "both have a template t")
	_, err = AddChain(ctx, a, chainFile)
	require.ErrorContains(t, err, `there is no template "t"`, "a refusal saves none")

	_, err = AddTemplates(ctx, a, template)
	require.NoError(t, err)
	name, err := AddChain(ctx, a, chainFile)
	require.NoError(t, err)
	conn, err := a.Look(ctx)
	require.NoError(t, err)
	defer conn.Close()
	saved, err := Find(ctx, conn, name)
	require.NoError(t, err)
	used, err := templateOf(ctx, conn.Store, saved.Chain.Tasks[0])
	require.NoError(t, err)
	assert.Equal(t, script, used.Model)

	wasRun, err := Remove(ctx, a, name)
	require.NoError(t, err)
	assert.False(t, wasRun)
	_, err = Find(ctx, conn, name)
	assert.ErrorIs(t, err, store.ErrNotFound)
}

func TestSubmitRefusesOnlyAStrategyThatTheEngineCannotHave(t *testing.T) {
	client := Client{Conn: &app.Conn{Engine: daemon.State{Settings: map[string]string{"providers.Mine": "openai"}}}}
	check := func(strategy string) error {
		task := api.Task{Template: &api.Template{Strategy: strategy, Model: "m"}}
		return client.checkStrategies(t.Context(), api.ChainInput{Chain: &api.Chain{Tasks: []api.Task{task}}})
	}
	for _, strategy := range []string{"mine", "OpenAI", "google", "gpt-oss", "scripted", "local"} {
		assert.NoError(t, check(strategy), strategy)
	}
	assert.ErrorIs(t, check("olama"), starter.ErrInvalid)
}

// cancellable is a run that only notes its cancellation.
type cancellable struct {
	handle
	events *[]string
}

func (c cancellable) Cancel(ctx context.Context) error {
	*c.events = append(*c.events, "cancel")
	return ctx.Err()
}

func TestFollowingThatIsInterruptedCancelsTheRunAndSeesItEnd(t *testing.T) {
	for end, want := range map[error]error{assert.AnError: assert.AnError, context.DeadlineExceeded: sessions.ErrCancelUnseen} {
		var events []string
		run := &Run{handle: cancellable{events: &events}, Cancelling: func() { events = append(events, "tell") }}
		ctx, interrupt := context.WithCancel(t.Context())
		interrupt()
		_, err := followOrCancel(ctx, run, func(ctx context.Context) (any, error) {
			events = append(events, "follow")
			return nil, cmp.Or(ctx.Err(), end)
		})
		assert.ErrorIs(t, err, want)
		assert.Equal(t, []string{"follow", "tell", "cancel", "follow"}, events)
	}
}
