package mlflow_test

import (
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/prompt"
	"github.com/dormouse/dormouse/prompt/mlflow"
)

func connect(t *testing.T, config mlflow.Config) *mlflow.Provider {
	t.Helper()
	provider, err := mlflow.New(config)
	require.NoError(t, err)
	return provider
}

// mirror answers with a prompt whose text is what it was asked.
func mirror(w http.ResponseWriter, r *http.Request) {
	fmt.Fprintf(w, `{"model_version": {"version": "1", "tags": [
		{"key": "mlflow.prompt.is_prompt", "value": "true"}, {"key": "mlflow.prompt.text", "value": "%s|%s|%s"}]}}`,
		r.URL.Path, r.Header.Get("Authorization"), r.Header.Get("X-Mlflow-Workspace"))
}

func TestTheEnvironmentIsReadAsMLflowReadsIt(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(mirror))
	defer server.Close()
	const route = "/api/2.0/mlflow/model-versions/get"
	for want, env := range map[string]map[string]string{
		route + "||":            {"TRACKING_URI": server.URL},
		"/b" + route + "||team": {"TRACKING_URI": server.URL + "/a", "REGISTRY_URI": server.URL + "/b", "WORKSPACE": "team"},
		route + "|Bearer t|":    {"TRACKING_URI": server.URL, "TRACKING_TOKEN": "t\n", "TRACKING_USERNAME": "u"},
		route + "|Basic dTpw|":  {"TRACKING_URI": server.URL, "TRACKING_TOKEN": "t", "TRACKING_USERNAME": "u", "TRACKING_PASSWORD": "p"},
		route + "|Basic dTpx|":  {"TRACKING_URI": strings.Replace(server.URL, "//", "//u:q@", 1)},
	} {
		for _, key := range []string{"TRACKING_URI", "REGISTRY_URI", "WORKSPACE", "TRACKING_TOKEN", "TRACKING_USERNAME", "TRACKING_PASSWORD"} {
			t.Setenv("MLFLOW_"+key, env[key])
		}
		found, err := connect(t, mlflow.FromEnv()).Prompt(t.Context(), "a/1")
		require.NoError(t, err)
		assert.Equal(t, want, found.Text)
	}
}

func TestAFailureSaysWhetherToRetryAndHidesCredentials(t *testing.T) {
	for _, c := range []struct {
		status     int
		body, want string
		permanent  bool
	}{
		{503, "", "HTTP 503", false},
		{429, `{"message": "Slow down."}`, "Slow down", false},
		{401, `{"message": "bad hunter2, dTpodW50ZXIy"}`, "bad ***, ***: check MLFLOW_TRACKING_TOKEN", true},
		{403, "Invalid Host header", "--allowed-hosts", true},
		{404, "<html>", "that of an MLflow server", true},
		{200, "<html>", "login page", true},
		{200, strings.Repeat(" ", 9<<20), "larger than the limit", true},
		{0, "", "check that the server is running", false},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if c.status == 0 {
				panic(http.ErrAbortHandler)
			}
			w.WriteHeader(c.status)
			fmt.Fprint(w, c.body)
		}))
		_, err := connect(t, mlflow.Config{URL: strings.Replace(server.URL, "//", "//u:hunter2@", 1)}).Prompt(t.Context(), "a")
		server.Close()
		require.ErrorContains(t, err, c.want)
		assert.Equal(t, c.permanent, errors.Is(err, prompt.ErrInvalid), err)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestOnlyAServersURLIsAccepted(t *testing.T) {
	for _, url := range []string{"", "./mlruns", "databricks", "localhost:5000", "postgresql://u:hunter2@db/mlflow", "http://u:hunter2@[/"} {
		_, err := mlflow.New(mlflow.Config{URL: url})
		require.ErrorContains(t, err, "not an http or https URL")
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestAPrivateCertificateMustBeTrusted(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(mirror))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	authority := filepath.Join(t.TempDir(), "ca.pem")
	require.NoError(t, os.WriteFile(authority, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))

	_, err := connect(t, mlflow.Config{URL: server.URL}).Prompt(t.Context(), "a")
	assert.ErrorIs(t, err, prompt.ErrInvalid)
	assert.ErrorContains(t, err, "MLFLOW_TRACKING_SERVER_CERT_PATH")
	for _, config := range []mlflow.Config{{URL: server.URL, ServerCertPath: authority}, {URL: server.URL, InsecureTLS: true}} {
		_, err := connect(t, config).Prompt(t.Context(), "a")
		assert.NoError(t, err)
	}
	_, err = mlflow.New(mlflow.Config{URL: server.URL, ClientCertPath: authority})
	assert.ErrorContains(t, err, "the certificate and its key")
}
