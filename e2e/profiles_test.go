package e2e_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

func TestInitWritesAPrivateFileAndKeepsOneThatExists(t *testing.T) {
	t.Parallel()
	u := user{t: t, env: testenv.NewEnv(t)}
	file := filepath.Join(t.TempDir(), "new", "config.yaml")
	assert.Contains(t, u.expect(0, "init", "--config", file).Stderr, "dormouse --config "+file+" doctor")

	require.NoError(t, os.WriteFile(file, []byte("broken: ["), 0o600))
	require.NoError(t, os.Chmod(file, 0o644))
	assert.Contains(t, u.expect(2, "init", file).Stderr, "--force")
	u.expect(2, "ls", "--config", file)

	u.expect(0, "init", "--config", file, "--force")
	u.expect(0, "ls", "--config", file)
	info, err := os.Stat(file)
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o600), info.Mode())
}

func TestDoctorNamesEachFaultOfAProfile(t *testing.T) {
	t.Parallel()
	env := testenv.NewEnv(t)
	env.WriteConfig(t, `agents: {a: {python: /no/such/python, model: scripted/none.yaml, tools: [crm], budget: {usd: 1}}}`)
	report := user{t: t, env: env}.expect(1, "doctor").Stdout
	for _, fault := range []string{"/no/such/python", "none.yaml: ", `no tool "crm"`, "needs the price"} {
		assert.Regexp(t, `agents\.a: .*`+fault, report)
	}
}

func TestProfilePicksTheModelAndBadSettingsNeverReachAnOpenTurn(t *testing.T) {
	t.Parallel()
	model := modeltest.New(t, func(modeltest.Request) modeltest.Reply { return modeltest.Code("await runtime.wait()") })
	u := user{t: t, env: testenv.NewEnv(t).With("OPENAI_BASE_URL="+model.URL, "DORMOUSE_MODEL=openai/variable")}
	const profiles = "agents: {plain: {network: all}, support: {model: openai/own}}\nmodels: {openai/flag: {price: {input: 1, output: 1}}}\n"
	u.env.WriteConfig(t, profiles+`webhooks: {team: {format: slack, url: "${NO_SUCH_HOOK}"}}`)

	assert.Contains(t, u.expect(2, "run", "hi", "--agent=suport").Stderr, "plain, support")
	assert.NoDirExists(t, u.env.DataDir())

	assert.Contains(t, u.expect(0, "run", "hi", "-d", "-s=a", "--agent=support").Stderr, "webhooks.team lacks NO_SUCH_HOOK")
	assert.Equal(t, "own", model.Await(t, 1).Model)
	u.expect(0, "run", "hi", "-d", "-s=b", "--agent=support", "--model=openai/flag", "--budget-usd=1")
	assert.Equal(t, "flag", model.Await(t, 2).Model)
	assert.Contains(t, u.expect(0, "run", "hi", "-d", "-s=c", "--agent=plain").Stderr, "own ports")
	assert.Equal(t, "variable", model.Await(t, 3).Model)

	// The engine follows its own config file, and not this one.
	other := "agents: {plain: {network: all}, support: {model: openai/own, nudge: true}, fresh: }"
	u = u.with("DORMOUSE_CONFIG=" + saveLines(t, filepath.Join(t.TempDir(), "other.yaml"), other))
	for flag, want := range map[string]string{
		"--agent=suport":             "no profile",
		"--agent=fresh":              "lacks agents.fresh",
		"--budget-usd=1":             "price of openai/own",
		"--budget-per=1d":            "nothing to renew",
		`--result-schema={"type":1}`: "--result-schema: ",
	} {
		assert.Contains(t, u.expect(2, "wake", "a", flag).Stderr, want)
	}
	assert.Contains(t, u.expect(2, "wake", "b", "--model=openai/own").Stderr, "price of openai/own")
	assert.Len(t, model.Requests(), 3)

	warnings := u.expect(0, "wake", "a").Stderr
	assert.Contains(t, warnings, "another agents.fresh and agents.support")
	assert.Contains(t, warnings, "has models.openai/flag and webhooks.team")
	assert.Equal(t, "own", model.Await(t, 4).Model)
}

func TestSessionsFollowTheirProfilesModelUnlessTheyNamedOne(t *testing.T) {
	t.Parallel()
	model := modeltest.New(t, func(modeltest.Request) modeltest.Reply { return ends })
	u := user{t: t, env: testenv.NewEnv(t).With("OPENAI_BASE_URL=" + model.URL)}
	asks := func(args ...string) string {
		u.expect(0, append([]string{"run", "hi"}, args...)...)
		requests := model.Requests()
		return requests[len(requests)-1].Model
	}

	u.env.WriteConfig(t, "model: openai/file\nagents: {support: {model: openai/old}, plain: }")
	assert.Equal(t, "old", asks("-s=follows", "--agent=support"))
	assert.Equal(t, "old", asks("-s=named", "--agent=support", "--model=openai/old"))
	assert.Equal(t, "file", asks("-s=plain", "--agent=plain"))

	u.env.WriteConfig(t, "model: openai/file\nagents: {support: {model: openai/new}, plain: {model: openai/first}}")
	assert.Equal(t, "new", asks("-s=follows"))
	assert.Equal(t, "old", asks("-s=named"))
	assert.Equal(t, "first", asks("-s=plain"))
}
