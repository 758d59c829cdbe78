package config_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/adrg/xdg"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/app/config"
	"github.com/dormouse/dormouse/internal/job/providers"
	"github.com/dormouse/dormouse/internal/kernel"
)

// given is all that a user can set.
type given struct {
	args []string
	env  map[string]string
	file string // the default config file
}

// newHome hides the developer's own settings.
func newHome(t *testing.T) string {
	t.Helper()
	for _, entry := range os.Environ() {
		if key, _, _ := strings.Cut(entry, "="); strings.HasPrefix(key, "DORMOUSE_") {
			t.Setenv(key, "")
		}
	}
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("XDG_CONFIG_HOME", filepath.Join(home, "config"))
	t.Setenv("XDG_DATA_HOME", filepath.Join(home, "data"))
	xdg.Reload()
	return home
}

func (g given) load(t *testing.T) (*config.Settings, *pflag.FlagSet, error) {
	t.Helper()
	for key, value := range g.env {
		t.Setenv(key, value)
	}
	if g.file != "" {
		dir := filepath.Join(xdg.ConfigHome, "dormouse")
		require.NoError(t, os.MkdirAll(dir, 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(dir, "config.yaml"), []byte(g.file), 0o600))
	}
	var s config.Settings
	flags := pflag.NewFlagSet("run", pflag.ContinueOnError)
	flags.Int("max-steps", 25, "a command's own flag")
	s.Bind(flags)
	if err := flags.Parse(g.args); err != nil {
		return nil, nil, err
	}
	return &s, flags, s.Load(flags)
}

func (g given) settings(t *testing.T) *config.Settings {
	t.Helper()
	s, _, err := g.load(t)
	require.NoError(t, err)
	return s
}

func TestDefaults(t *testing.T) {
	home := newHome(t)
	s := given{}.settings(t)
	assert.Equal(t, filepath.Join(home, "data/dormouse"), s.DataDir)
	assert.Equal(t, "python3", s.Python)
	assert.Equal(t, map[string]string{
		"port": "7233", "ui-port": "8233", "namespace": "default", "task-queue": "dormouse", "allow-users": "",
		"store": filepath.Join(home, "data/dormouse/store.db"),
	}, s.EngineValues())
	assert.False(t, s.Given("store"))
	assert.NoDirExists(t, s.DataDir)
}

func TestFlagBeatsVariableBeatsFile(t *testing.T) {
	flag, env, file := []string{"--task-queue=flag"}, map[string]string{"DORMOUSE_TASK_QUEUE": "env"}, "task-queue: file"
	for name, tt := range map[string]struct {
		given
		want, source string
	}{
		"flag":           {given{flag, env, file}, "flag", "--task-queue"},
		"variable":       {given{nil, env, file}, "env", "DORMOUSE_TASK_QUEUE"},
		"file":           {given{nil, nil, file}, "file", "task-queue in "},
		"empty variable": {given{nil, map[string]string{"DORMOUSE_TASK_QUEUE": ""}, file}, "file", "config.yaml"},
	} {
		t.Run(name, func(t *testing.T) {
			newHome(t)
			s := tt.settings(t)
			assert.Equal(t, tt.want, s.TaskQueue)
			assert.Contains(t, s.Source("task-queue"), tt.source)
			assert.Equal(t, name == "flag", s.GivenAsFlag("task-queue"))
		})
	}
}

func TestCommandsOwnFlagHasAVariable(t *testing.T) {
	newHome(t)
	_, flags, err := given{env: map[string]string{"DORMOUSE_MAX_STEPS": "7"}}.load(t)
	require.NoError(t, err)
	assert.Equal(t, "7", flags.Lookup("max-steps").Value.String())
	assert.True(t, flags.Changed("max-steps"))
}

func TestFileIsReadHoweverItIsWritten(t *testing.T) {
	for name, file := range map[string]string{
		"underscore":   "ui_port: 9",
		"upper case":   "UI-PORT: 9",
		"camel case":   "uiPort: 9",
		"quoted":       `ui-port: "9"`,
		"JSON":         `{"ui-port": 9}`,
		"BOM and CRLF": "\ufeffui-port: 9\r\njson: true\r\n",
		"UTF-16":       "\xff\xfeu\x00i\x00_\x00p\x00o\x00r\x00t\x00:\x00 \x009\x00",
		"in a fence":   "```yaml\nui-port: 9\n```\n",
		"beside nulls": "ui-port: 9\nmodel:\nproviders:",
	} {
		t.Run(name, func(t *testing.T) {
			newHome(t)
			assert.Equal(t, 9, given{file: file}.settings(t).UIPort)
		})
	}
}

func TestFileOfCommentsSetsNothing(t *testing.T) {
	newHome(t)
	assert.Equal(t, 7233, given{file: "# port: 1\n"}.settings(t).Port)
}

func TestPathsStartWhereTheyWereWritten(t *testing.T) {
	home := newHome(t)
	t.Chdir(home)
	s := given{args: []string{"--store=my.db"}, file: "data-dir: ~/agents\npython: venv/bin/python"}.settings(t)
	assert.Equal(t, filepath.Join(home, "my.db"), s.Store.File())
	assert.Equal(t, filepath.Join(home, "agents"), s.DataDir)
	assert.Equal(t, filepath.Join(home, "config/dormouse/venv/bin/python"), s.Python)

	assert.Equal(t, "python3.12", given{file: "python: python3.12"}.settings(t).Python)
}

func TestArgsGiveAnotherProcessTheSameSettings(t *testing.T) {
	newHome(t)
	first := given{args: []string{"--port=1234", "--json", "--max-steps=3", "--idle-exit=90"}, file: "model: a/b/c"}.settings(t)
	second := given{args: first.Args(), env: map[string]string{"DORMOUSE_JSON": "true"}}.settings(t)
	assert.Equal(t, first.EngineValues(), second.EngineValues())
	assert.Equal(t, "a/b/c", second.Model)
	assert.Equal(t, 90*time.Second, second.IdleExit)
	assert.False(t, second.JSON)
}

func TestAMongoURLIsHandedOnInAVariableAndNeverAsAPath(t *testing.T) {
	newHome(t)
	for _, url := range []string{"mongodb://me:s3cret@db/dev?tls=true", "mongodb+srv://me:s3cret@db"} {
		s := given{file: "store: " + url}.settings(t)
		assert.Equal(t, url, string(s.Store))
		assert.Equal(t, []string{"DORMOUSE_STORE=" + url}, s.Env())
		assert.NotContains(t, strings.Join(append(s.Args(), s.Sandbox().Hide...), " "), "s3cret")
	}
}

func TestUsersAddUpAndAreHandedOn(t *testing.T) {
	newHome(t)
	for _, g := range []given{
		{file: "allow_users: [1002, root]"},
		{env: map[string]string{"DORMOUSE_ALLOW_USERS": "root,1002"}, file: "allow_users: all"},
		{args: []string{"--allow-users=1002", "--allow-users=root"}},
	} {
		assert.Equal(t, "0,1002", given{args: g.settings(t).Args()}.settings(t).AllowUsers.String())
	}
}

func TestProvidersAndEngineKeysAreRead(t *testing.T) {
	newHome(t)
	s := given{file: `
providers:
  vLLM:
    type: OpenAI
    base-url: http://localhost:8000/v1
    API_KEY_ENV: VLLM_KEY
    idle_timeout: 90
    headers: {X-Team: 7}
    extra_body: {chat_template_kwargs: {enable_thinking: false}, stream_options: null}
  big: {type: ollama, context_length: 32768}
  openai: {api: Responses}
  anthropic: {rpm: 50}
  claude: {type: anthropic, base_url: "http://localhost:8001", headers: {anthropic-beta: b}, extra_body: {thinking: null}}
engine:
  limit.historyCount.suggestContinueAsNew: 50
`}.settings(t)
	assert.Equal(t, map[string]providers.Entry{
		"vLLM": {
			Type: providers.OpenAI, BaseURL: "http://localhost:8000/v1", APIKeyEnv: "VLLM_KEY", IdleTimeout: 90 * time.Second,
			Headers:   map[string]string{"X-Team": "7"},
			ExtraBody: map[string]any{"chat_template_kwargs": map[string]any{"enable_thinking": false}, "stream_options": nil},
		},
		"big":       {Type: providers.Ollama, ContextLength: 32768},
		"openai":    {Type: providers.OpenAI, API: "responses"},
		"anthropic": {Type: providers.Anthropic, RPM: 50},
		"claude": {
			Type: providers.Anthropic, BaseURL: "http://localhost:8001",
			Headers: map[string]string{"anthropic-beta": "b"}, ExtraBody: map[string]any{"thinking": nil},
		},
	}, s.Providers)
	assert.EqualValues(t, "50", s.Engine["limit.historyCount.suggestContinueAsNew"])
}

func TestBadSettingIsRefusedByNameWithAdvice(t *testing.T) {
	env := func(key, value string) given { return given{env: map[string]string{key: value}} }
	server := func(fields string) given { return given{file: "mcp: {s: {" + fields + "}}"} }
	provider := func(fields string) given { return given{file: "providers: {p: {" + fields + "}}"} }
	for name, tt := range map[string]struct {
		given
		want string
	}{
		"port":              {env("DORMOUSE_PORT", "70000"), `DORMOUSE_PORT: "70000" .* 1 to 65535$`},
		"switch":            {env("DORMOUSE_JSON", "maybe"), `DORMOUSE_JSON: .* true or false$`},
		"number":            {env("DORMOUSE_MAX_STEPS", "lots"), `DORMOUSE_MAX_STEPS: .* whole number`},
		"address":           {env("DORMOUSE_ADDRESS", "http://host:7233"), `DORMOUSE_ADDRESS: .* HOST:PORT`},
		"model":             {env("DORMOUSE_MODEL", "gpt-4o"), `DORMOUSE_MODEL: .* PROVIDER/NAME`},
		"store":             {env("DORMOUSE_STORE", "postgres://me:s3cret@db"), `DORMOUSE_STORE: .* mongodb:// .* SQLite file$`},
		"duration":          {given{file: "idle-exit: -1"}, `idle-exit in .* such as 30s`},
		"empty name":        {given{file: `namespace: ""`}, `namespace in .* not a name`},
		"empty path":        {given{args: []string{"--data-dir="}}, `data-dir.* give a path`},
		"missing file":      {given{args: []string{"--config=nowhere.yaml"}}, `nowhere.yaml.* --config$`},
		"port with address": {given{args: []string{"--port=1"}, file: "address: h:1"}, `--port .* address in .* drop one`},
		"unknown key":       {given{file: "prot: 1"}, `prot in .*config.yaml: unknown key: use one of .* port,`},
		"command's flag":    {given{file: "max-steps: 1"}, `max-steps in .* unknown key`},
		"key twice":         {given{file: "ui_port: 1\nui-port: 2"}, `same key as ui-port`},
		"list for a value":  {given{file: "port: [1, 2]"}, `port in .* single value`},
		"not a mapping":     {given{file: "just words"}, `config.yaml: it takes keys and values`},
		"not YAML":          {given{file: "a: s3cret\nb: [1"}, `config.yaml: line 2: `},
		"tab":               {given{file: "engine:\n\ta: 1"}, `config.yaml: .* not with a tab as on line 2$`},
		"no-break space":    {given{file: "json: true\nport:\u00a01\nui-port: 2"}, `config.yaml: .* no-break space on line 2$`},
		"no type":           {provider(""), `providers.p in .* add type`},
		"unknown type":      {provider("type: acme"), `providers.p.type in .* use openai or anthropic or ollama$`},
		"key in the file":   {provider("type: openai, api_key: s3cret"), `providers.p.api_key in .* api_key_env`},
		"key for its name":  {provider("type: openai, api_key_env: sk-s3cret"), `name the variable`},
		"URL":               {provider("type: openai, base_url: 'localhost:80'"), `providers.p.base_url in .* HTTP URL`},
		"other type's key":  {provider("type: ollama, headers: {a: b}"), `only for type openai`},
		"unknown API":       {provider("type: openai, api: messages"), `providers.p.api in .* responses or chat$`},
		"other type's API":  {provider("type: anthropic, api: chat"), `providers.p in .* api is only for type openai: remove it$`},
		"two types' key":    {provider("type: ollama, extra_body: {a: b}"), `extra_body is only for type openai or anthropic: remove it$`},
		"zero for a limit":  {provider("type: openai, rpm: 0"), `providers.p.rpm in .* leave the key out$`},
		"empty server":      {server(""), `mcp.s in .* add a command or a url$`},
		"command and url":   {server("command: a, url: 'http://h'"), `mcp.s in .* remove them, or the url$`},
		"command's headers": {server("command: a, headers: {a: s3cret}"), `mcp.s in .* in env$`},
		"empty command":     {server("command: []"), `mcp.s.command in .* name a program$`},
		"blank command":     {server("command: ''"), `mcp.s.command in .* name a program$`},
		"shell's quotes":    {server(`command: 'a "s3cret b"'`), `mcp.s.command in .* as a list`},
		"nested arguments":  {server("command: a, args: [[b]]"), `mcp.s.args in .* single values`},
		"server's URL":      {server("url: 'h/s3cret'"), `mcp.s.url in .* HTTP URL`},
		"shell's default":   {server("command: a, env: {K: '${K:-s3cret}'}"), `mcp.s.env.K in .* variable's name`},
		"slash in a server": {given{file: "mcp: {a/b: {command: a}}"}, `no slash`},
		"registry":          {given{file: "prompts: {mlflow: ./mlruns}"}, `prompts.mlflow in .* HTTP URL: give one that starts with http://`},
		"file for a module": {given{file: "result_modules: [results.py]"}, `result_modules in .* as for import`},
		"strategy's limit":  {given{file: "scheduler: {per_strategy: {ollama: -1}}"}, `scheduler.per_strategy.ollama in .* above zero`},
		"slash in the name": {given{file: "providers: {a/b: {type: openai}}"}, `no slash`},
	} {
		t.Run(name, func(t *testing.T) {
			newHome(t)
			_, _, err := tt.load(t)
			require.Error(t, err)
			assert.Regexp(t, tt.want, err.Error())
			assert.NotContains(t, err.Error(), "s3cret")
		})
	}
}

func TestSandboxSettingsReachABackgroundEngine(t *testing.T) {
	newHome(t)
	first := given{
		args: []string{"--network=WEB", "--max-memory=1.5GB", "--max-kernels=3"},
		env:  map[string]string{"DORMOUSE_ALLOW_WRITE": "/out:/more"},
		file: "sandbox: on\nallow_read: [/tables, notes]\nmax_file_size: 64MiB\nmax_disk: 2GiB",
	}.settings(t)
	sandbox := first.Sandbox()
	assert.Equal(t, kernel.NetworkWeb, sandbox.Network)
	assert.ElementsMatch(t, []string{"/tables", filepath.Join(filepath.Dir(first.Config), "notes")}, sandbox.AllowRead)
	assert.Equal(t, []string{"/more", "/out"}, sandbox.AllowWrite)
	assert.Equal(t, [3]int64{1_500_000_000, 64 << 20, 2 << 30}, [3]int64{sandbox.MaxMemory, sandbox.MaxFileSize, sandbox.MaxDisk})
	assert.Subset(t, sandbox.Hide, []string{first.Config, first.Store.File(), first.Store.File() + "-wal"})

	assert.Equal(t, first.WorkerValues(), given{args: first.Args()}.settings(t).WorkerValues())
}

func TestNetworkTakesAListFromAnySource(t *testing.T) {
	newHome(t)
	const want = kernel.Network("*.python.org,localhost:8000")
	for _, g := range []given{
		{args: []string{"--network=localhost:8000", "--network=*.Python.org"}, file: "network: all"},
		{env: map[string]string{"DORMOUSE_NETWORK": "localhost:8000, *.python.org"}},
		{file: `network: ["localhost:8000", "*.python.org"]`},
	} {
		first := g.settings(t)
		assert.Equal(t, want, first.Sandbox().Network)
		assert.Equal(t, want, given{args: first.Args()}.settings(t).Sandbox().Network, "in a background engine")
	}
	assert.Equal(t, kernel.NetworkNone, given{args: []string{"--network=web", "--network=none"}}.settings(t).Sandbox().Network)

	agents := given{file: `agents: {a: {network: ["*.python.org", "http://localhost:8000/"]}, b: {network: []}}`}.settings(t).Agents
	assert.Equal(t, want, agents["a"].Network)
	assert.Equal(t, kernel.NetworkNone, agents["b"].Network, "an empty list is not the worker's network")
}

func TestSandboxOffSetsAsideTheFilesLimits(t *testing.T) {
	newHome(t)
	first := given{args: []string{"--sandbox=off"}, file: "network: web"}.settings(t)
	assert.True(t, given{args: first.Args()}.settings(t).Sandbox().Off)
}

func TestBadSandboxSettingsAreRefused(t *testing.T) {
	newHome(t)
	for want, g := range map[string]given{
		"use none, web or all":         {file: "network: lan"},
		"use on or off":                {file: "sandbox: false"},
		"such as 512MiB":               {file: "max_memory: 512"},
		"not a number above zero":      {file: "max_kernels: 0"},
		"--network needs the sandbox,": {args: []string{"--network=none"}, file: "sandbox: off"},
	} {
		_, _, err := g.load(t)
		assert.ErrorContains(t, err, want)
	}
}
