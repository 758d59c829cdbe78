package testenv

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
)

//go:embed mlflow_server.py
var mlflowServer string

// MLflowServer is a real MLflow server with an empty registry.
type MLflowServer struct {
	// URL answers once the first [MLflowServer.Run] has returned.
	URL string

	process *Process
	ran     int
}

// MLflow starts a server that ends with the test, or calls [Missing]. It does not wait for the
// server, which takes seconds to come up, so a test can start other things meanwhile.
func MLflow(t testing.TB) *MLflowServer {
	t.Helper()
	python := Setting(t, "DORMOUSE_TEST_MLFLOW_PYTHON", "Python with MLflow")
	home, port := t.TempDir(), FreePort(t)
	url := "http://" + loopback(port)
	env := Env{
		"HOME=" + home,
		"MLFLOW_TRACKING_URI=" + url,
		"MLFLOW_DISABLE_TELEMETRY=true",
		"MLFLOW_HTTP_REQUEST_MAX_RETRIES=0",
		// These are how `mlflow server` hands its flags to the application.
		"_MLFLOW_SERVER_FILE_STORE=sqlite:///" + filepath.Join(home, "mlflow.db"),
		"_MLFLOW_SERVER_ARTIFACT_ROOT=" + filepath.Join(home, "artifacts"),
	}
	return &MLflowServer{URL: url, process: StartProgram(t, env, python, "-c", mlflowServer, strconv.Itoa(port))}
}

// Run runs Python in which mlflow is imported and points at the server, such as
//
//	mlflow.genai.register_prompt("greet", "Hello {{name}}")
func (s *MLflowServer) Run(t testing.TB, code string) {
	t.Helper()
	require.NoError(t, json.NewEncoder(s.process.Stdin).Encode(code))
	s.ran++
	s.process.WaitFor(t, fmt.Sprintf("ran %d.", s.ran))
}
