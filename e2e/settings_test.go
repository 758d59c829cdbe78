package e2e_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

func TestWrongUsageExitsTwoAndSaysWhatIsWrong(t *testing.T) {
	for name, tt := range map[string]struct {
		args, env    []string
		config, want string
	}{
		"unknown command":    {args: []string{"srve"}, want: "serve"},
		"unknown subcommand": {args: []string{"completion", "dos"}, want: `"dos"`},
		"unknown flag":       {args: []string{"serve", "--prot=1"}, want: "dormouse serve --help"},
		"extra argument":     {args: []string{"stop", "now"}, want: `"now"`},
		"bad flag":           {args: []string{"serve", "--port=http"}, want: `--port: "http" is not a port`},
		"bad variable":       {args: []string{"serve"}, env: []string{"DORMOUSE_UI_PORT=0"}, want: "DORMOUSE_UI_PORT"},
		"unknown key":        {args: []string{"serve"}, config: "colour: red", want: "colour in "},
		"unknown engine key": {args: []string{"serve"}, config: "engine: {no.such: 1}", want: "engine.no.such"},
		"unknown provider":   {args: []string{"serve", "--model=acme/big"}, want: "ollama"},
		"unknown store":      {args: []string{"serve", "--store=postgres://me:s3cret@db"}, want: "does not support"},
		"worker alone":       {args: []string{"worker"}, want: "--address"},
		"control characters": {args: []string{"serve", "--\x1b[2J"}, want: "␛[2J"},
		"in the background":  {args: []string{"run", "hi", "--model=ollama/x"}, config: "engine: {no.such: 1}", want: "engine.no.such"},
	} {
		t.Run(name, func(t *testing.T) {
			env := testenv.NewEnv(t).With(tt.env...)
			env.WriteConfig(t, tt.config)
			result := testenv.Run(t, env, tt.args...)
			assert.Equal(t, 2, result.Code)
			assert.Empty(t, result.Stdout)
			assert.Contains(t, result.Stderr, tt.want)
			assert.NotContains(t, result.Stderr, "s3cret")
			assert.NotContains(t, result.Stderr, "\x1b")
		})
	}
}

func TestHelpAndCompletionSurviveABrokenConfigFile(t *testing.T) {
	env := testenv.NewEnv(t)
	env.WriteConfig(t, "port: [")
	for want, args := range map[string][]string{
		"Usage:":       {},
		"--ui-port":    {"help", "serve"},
		"#compdef":     {"completion", "zsh"},
		"--task-queue": {"__complete", "serve", "--task"},
		"dormouse":     {"--version"},
	} {
		result := testenv.Run(t, env, args...)
		assert.Zero(t, result.Code, result)
		assert.Contains(t, result.Stdout, want)
	}
}

func TestVersionNamesTheEmbeddedServer(t *testing.T) {
	var version map[string]string
	require.NoError(t, json.Unmarshal([]byte(testenv.Run(t, testenv.NewEnv(t), "version", "--json").Stdout), &version))
	assert.Regexp(t, `^v1\.\d+`, version["temporal"])
}

func TestConfigFileNamesAProvider(t *testing.T) {
	model := modeltest.New(t, modeltest.Script(modeltest.Text("from mine")))
	e := testenv.Serve(t, testenv.Options{
		Env:    []string{"MY_KEY=s3cret"},
		Config: "providers: {mine: {type: openai, api_key_env: MY_KEY, base_url: '" + model.URL + "'}}",
	})
	assert.Equal(t, "from mine", turnThroughSDK(t, e.Address, object{"prompt": "hi", "model": "mine/any", "nudge": false}).Notes)
	assert.Equal(t, "Bearer s3cret", model.Requests()[0].Header.Get("Authorization"))

	state, err := os.ReadFile(filepath.Join(e.DataDir, "engine.json"))
	require.NoError(t, err)
	assert.NotContains(t, string(state), "s3cret")
}

func TestRunningEngineNeverIgnoresASettingInSilence(t *testing.T) {
	e := testenv.Serve(t, testenv.Options{
		Args: []string{"--task-queue", "mine", "--namespace", "ours", "--store", "elsewhere.db"},
		Env:  standInModel(t, modeltest.Text("hi")),
	})
	for name, tt := range map[string]struct {
		args, env []string
		code      int
		want      string
	}{
		"nothing asked":  {},
		"the same":       {args: []string{"--task-queue=mine", "--python=python3"}},
		"another Python": {args: []string{"--python=/opt/python"}, code: 2, want: "--python .*--agent.*dormouse stop"},
		"by variable":    {env: []string{"DORMOUSE_TASK_QUEUE=yours"}, code: 2, want: "DORMOUSE_TASK_QUEUE .*mine.*dormouse stop"},
		"another store":  {args: []string{"--store=other.db"}, code: 2, want: "--store .*elsewhere.db"},
		"outside worker": {args: []string{"--address", e.Address, "--namespace=ours", "--python=python3"}, code: 2, want: "--python .*--agent"},
		"another key":    {env: []string{"OPENAI_API_KEY=new"}, want: "warning: .*OPENAI_API_KEY.*dormouse stop"},
	} {
		t.Run(name, func(t *testing.T) {
			result := testenv.Run(t, e.Env.With(tt.env...), append([]string{"run", "hello"}, tt.args...)...)
			assert.Equal(t, tt.code, result.Code, result)
			if tt.want == "" {
				assert.NotContains(t, result.Stderr, "warning")
			} else {
				assert.Regexp(t, tt.want, result.Stderr)
			}
		})
	}
	assert.NoFileExists(t, filepath.Join(e.DataDir, "store.db"))
}

func TestProviderNamedAfterTheEngineStartedIsUsedAtOnce(t *testing.T) {
	t.Parallel()
	u := user{t: t, env: testenv.Serve(t, testenv.Options{}).Env}
	url := modeltest.New(t, modeltest.Script(says("hello"))).URL
	u.env.WriteConfig(t, "providers:\n  late:\n    type: openai\n    base_url: "+url+"\n")
	assert.Equal(t, "hello\n", u.expect(0, "run", "--model", "late/m", "hi").Stdout)
}
