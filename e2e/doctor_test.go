package e2e_test

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testenv"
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

func TestDoctorNamesEveryFaultWithItsMend(t *testing.T) {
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
