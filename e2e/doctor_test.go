package e2e_test

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

func TestDoctorPassesANewUserAndMakesNothing(t *testing.T) {
	t.Parallel()
	u := user{t: t, env: testenv.NewEnv(t)}
	assert.Regexp(t, `(?s)^ok +python .*sandbox .*ok +engine +none is running.*ok +store .*warn +model +none is set.*--model`, u.expect(0, "doctor").Stdout)
	assert.NoDirExists(t, u.env.DataDir())
}

func TestDoctorFindsARunningEngine(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.env = shared.engine.Env
	assert.Contains(t, u.expect(0, "doctor").Stdout, "running at "+shared.engine.Address)
}

func TestDoctorNamesEveryFaultWithAdvice(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"data": [{"id": "small"}, {"id": "large"}]}`)
	}))
	defer server.Close()
	u := user{t: t, env: testenv.NewEnv(t).With("OPENAI_BASE_URL=" + server.URL)}
	squatter, err := net.Listen("tcp", u.env.Address())
	require.NoError(t, err)
	defer squatter.Close()

	report := parse[struct {
		OK     bool
		Checks []struct{ Name, Status, Detail string }
	}](t, u.expect(1, "doctor", "--json", "--python", "/no/such/python", "--model", "openai/medium").Stdout)
	assert.False(t, report.OK)
	faults := map[string]string{}
	for _, check := range report.Checks {
		if check.Status == "fail" {
			faults[check.Name] = check.Detail
		}
	}
	assert.Len(t, faults, 3)
	assert.Contains(t, faults["python"], "--python")
	assert.Contains(t, faults["engine"], "--port")
	assert.Contains(t, faults["model"], `such as "small"`)
}

func TestDoctorChecksEachProviderThatIsSetUp(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch key := r.Header.Get("X-Api-Key") + r.Header.Get("Authorization"); {
		case r.URL.Path == "/api/tags":
			fmt.Fprint(w, `{"models": []}`)
		case r.URL.Path != "/v1/models":
			http.NotFound(w, r)
		case strings.HasSuffix(key, "good"):
			fmt.Fprint(w, `{"data": []}`)
		default:
			http.Error(w, "Wrong key", http.StatusUnauthorized)
		}
	}))
	defer server.Close()
	const named = "providers: {claude: {type: anthropic, base_url: SERVER, api_key_env: OWN_KEY}}"
	for _, c := range []struct {
		variables, config string
		code              int
		status, want      string
	}{
		{"", "", 0, "ok", "none is set up: for a hosted model, set OPENAI_API_KEY, ANTHROPIC_API_KEY or GEMINI_API_KEY"},
		{
			"ANTHROPIC_BASE_URL=SERVER ANTHROPIC_API_KEY=good OPENAI_BASE_URL=SERVER/v1 OPENAI_API_KEY=good OLLAMA_HOST=SERVER OWN_KEY=good", named,
			0, "ok", "anthropic answers at SERVER\nclaude answers at SERVER\nollama answers at SERVER\nopenai answers at SERVER/v1",
		},
		{"ANTHROPIC_BASE_URL=SERVER ANTHROPIC_API_KEY=bad", "", 0, "warn", "anthropic: HTTP 401: Wrong key; check the API key (ANTHROPIC_API_KEY)"},
		{"OPENAI_BASE_URL=SERVER", "", 0, "warn", "openai: HTTP 404: 404 page not found; check OPENAI_BASE_URL, which usually ends in /v1"},
		{"OWN_KEY=bad", named, 1, "fail", "claude: HTTP 401: Wrong key; check the API key (OWN_KEY)"},
		{"ANTHROPIC_BASE_URL=/v1", "", 1, "fail", "ANTHROPIC_BASE_URL: the base URL is not an HTTP address; start it with http:// or https://"},
	} {
		fill := strings.NewReplacer("SERVER", server.URL).Replace
		u := user{t: t, env: testenv.NewEnv(t).With(strings.Fields(fill(c.variables))...)}
		u.env.WriteConfig(t, fill(c.config))
		report := parse[struct{ Checks []object }](t, u.expect(c.code, "doctor", "--json").Stdout)
		assert.Contains(t, report.Checks, object{"name": "providers", "status": c.status, "detail": fill(c.want)})
	}
}
