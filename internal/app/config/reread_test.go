package config_test

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/app/config"
)

func save(t *testing.T, path, text string) {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
}

func TestRereadTakesWhatItCanAndNamesTheRest(t *testing.T) {
	newHome(t)
	old := given{
		args: []string{"--ui-port=1"}, env: map[string]string{"DORMOUSE_NETWORK": "web", "DORMOUSE_MODEL": "openai/variable"},
		file: "port: 1234\nmax_processes: 5\nmax_job_time: 1h\nagents: {a: {system: one}}\n",
	}.settings(t)
	save(t, old.File(), "port: 99\nui_port: 2\nnetwork: all\nmodel: openai/file\nmax_processes: 6\nsandbox: off\nagents: {b: {}}\nengine: {a.b: 1}\n")

	next, err := old.Reread(false)
	require.NoError(t, err)
	assert.Equal(t, []string{"port", "sandbox", "engine"}, next.Restart)
	assert.Equal(t, []any{1234, 1, "openai/variable"}, []any{next.Port, next.UIPort, next.Model})
	values := next.WorkerValues()
	assert.Equal(t, []string{"web", "6", "on", "24h0m0s"}, []string{values["network"], values["max-processes"], values["sandbox"], next.MaxJobTime.String()})
	assert.Equal(t, map[string]config.Agent{"b": {}}, next.Agents)
	assert.Equal(t, []any{"one", "5"}, []any{old.Agents["a"].System, old.WorkerValues()["max-processes"]}, "the old settings stay as they were")

	save(t, old.File(), "port: 1234\n")
	next, err = next.Reread(false)
	require.NoError(t, err)
	assert.Empty(t, next.Restart, "the edit was undone")
}

func TestArgsLeaveTheConfigFilesSettingsToTheFile(t *testing.T) {
	newHome(t)
	s := given{args: []string{"--port=1234"}, file: "model: a/b\nnetwork: web"}.settings(t)
	assert.Equal(t, []string{"--json=false", "--port=1234"}, s.Args())
}

func TestConfigFileThatIsMadeLaterIsHiddenFromTheStart(t *testing.T) {
	newHome(t)
	old := given{}.settings(t)
	save(t, old.File(), "agents: {a: {}}")
	assert.NotEqual(t, old.Stamps(), old.Stamps().Now())

	next, err := old.Reread(false)
	require.NoError(t, err)
	assert.Contains(t, next.Agents, "a")
	assert.Contains(t, old.Sandbox().Hide, next.Config)
	assert.Equal(t, old.Sandbox(), next.Sandbox(), "no kernel need start again")
}

const guarded = `http:
  shop: {base_url: "https://shop.example", methods: [GET, POST]}
agents:
  default:
    system: Be kind.
    tools:
      - name: shop
        approval: required
    review:
      rules:
        - {hold: secret}
        - {hold: password}
      person: true
`

func TestEditThatRemovesAReviewIsTakenHoweverItIsSaved(t *testing.T) {
	unreviewed, _, _ := strings.Cut(guarded, "    review:")
	unapproved, _, _ := strings.Cut(guarded, "        approval:")
	for _, text := range []string{unreviewed, strings.TrimSpace(unreviewed), unapproved, strings.TrimSpace(unapproved)} {
		for _, suffix := range []string{"", ".new"} { // in place, and by a rename
			newHome(t)
			old := given{file: guarded}.settings(t)
			save(t, old.File()+suffix, text)
			require.NoError(t, os.Rename(old.File()+suffix, old.File()))

			next, err := old.Reread(false)
			require.NoError(t, err, text)
			assert.Equal(t, "Be kind.", next.Agents["default"].System)
			assert.Zero(t, next.Agents["default"].Review, text)
			assert.Equal(t, strings.Contains(text, "approval"), len(next.Agents["default"].Approval) > 0, text)
		}
	}
}

func TestEmptiedConfigFileIsTakenOnceItIsConfirmed(t *testing.T) {
	newHome(t)
	old := given{file: guarded}.settings(t)
	save(t, old.File(), "\n")
	_, err := old.Reread(false)
	require.ErrorContains(t, err, "is empty")

	insisted, err := old.Reread(true)
	require.NoError(t, err)
	assert.Empty(t, insisted.Agents)

	save(t, old.File(), "# nothing\n")
	commented, err := old.Reread(false)
	require.NoError(t, err)
	assert.Empty(t, commented.Agents)
}

func TestRefusedEditStillNamesTheFilesToWatch(t *testing.T) {
	newHome(t)
	old := given{file: "agents: {a: {}}"}.settings(t)
	require.NoError(t, os.Remove(old.File()))
	_, err := old.Reread(false)
	require.ErrorContains(t, err, "is gone")

	save(t, old.File(), "agents: {a: {system_file: late.md}}")
	refused, err := old.Reread(false)
	require.ErrorContains(t, err, "system_file")
	assert.Equal(t, refused.Stamps(), refused.Stamps().Now())
	save(t, filepath.Join(filepath.Dir(old.File()), "late.md"), "Be late.")
	assert.NotEqual(t, refused.Stamps(), refused.Stamps().Now())
}

func TestNamedFileThatIsGoneIsToBePutBack(t *testing.T) {
	file := filepath.Join(newHome(t), "named.yaml")
	save(t, file, "agents: {a: {}}")
	old := given{args: []string{"--config", file}}.settings(t)
	require.NoError(t, os.Remove(file))
	for _, insisted := range []bool{false, true} {
		_, err := old.Reread(insisted)
		require.ErrorContains(t, err, "named.yaml is gone: put it back")
	}
}

func TestFileThatIsOpenForWritingIsKnownToBe(t *testing.T) {
	newHome(t)
	s := given{file: guarded}.settings(t)
	file, err := os.OpenFile(s.File(), os.O_WRONLY, 0)
	require.NoError(t, err)
	assert.Equal(t, runtime.GOOS == "linux", s.Stamps().BeingWritten() == s.File())
	require.NoError(t, file.Close())
	assert.Empty(t, s.Stamps().BeingWritten())
}

func TestBrokenConfigFileStillSaysWhereTheDataFolderIs(t *testing.T) {
	home := newHome(t)
	s, _, err := given{args: []string{"--model=a/b"}, file: "agents: [\n  data-dir: /no\ndata_dir: ~/agents\nport: 1\n"}.load(t)
	require.Error(t, err)
	require.NoError(t, s.LoadAround())
	assert.Equal(t, []any{filepath.Join(home, "agents"), "a/b", false}, []any{s.DataDir, s.Model, s.Given("port")})
}
