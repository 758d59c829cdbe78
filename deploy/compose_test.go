package deploy_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testenv"
)

const (
	pinned = `:v?\d+\.\d+`
	// stopTime is what docs/operations.md promises of a worker with the default --drain.
	stopTime = 20 * time.Second
)

// service is what the tests read of one in docker-compose.yml.
type service struct {
	Image       string
	Build       any
	Command     []string
	Environment map[string]string
	Profiles    []string
	Deploy      struct{ Replicas int }
	Healthcheck struct{ Test []string }
	Grace       string                                `json:"stop_grace_period"`
	DependsOn   map[string]struct{ Condition string } `json:"depends_on"`
	Volumes     []struct{ Type, Source, Target string }
	Ports       []struct {
		HostIP string `json:"host_ip"`
	}
}

// services returns those of every profile, as Compose reads them with none of the developer's settings.
func services(t *testing.T, env ...string) map[string]service {
	t.Helper()
	file, err := os.Open("../docker-compose.yml")
	require.NoError(t, err)
	defer file.Close()
	compose := exec.Command(testenv.Program(t, "docker-compose"),
		"--project-directory=..", "--env-file="+os.DevNull, "--profile=*", "--file=-", "config", "--format=json")
	compose.Env, compose.Stdin, compose.Stderr = append([]string{"HOME=" + t.TempDir()}, env...), file, t.Output()
	output, err := compose.Output()
	require.NoError(t, err)
	var project struct{ Services map[string]service }
	require.NoError(t, json.Unmarshal(output, &project))
	require.Contains(t, project.Services, "worker")
	return project.Services
}

func TestComposeFileIsValidPinnedAndOnLoopback(t *testing.T) {
	all := services(t)
	for name, service := range all {
		if service.Build == nil {
			assert.Regexp(t, pinned, service.Image, name)
		}
		for _, port := range service.Ports {
			assert.Equal(t, "127.0.0.1", port.HostIP, name)
		}
		for _, volume := range service.Volumes {
			if volume.Type == "bind" {
				assert.DirExists(t, volume.Source, name)
			}
		}
		for other, wait := range service.DependsOn {
			assert.Empty(t, all[other].Profiles, "%s needs %s", name, other)
			if wait.Condition == "service_healthy" {
				assert.NotEmpty(t, all[other].Healthcheck.Test, "%s waits for %s", name, other)
			}
		}
	}
	for _, extra := range []string{"ollama", "mlflow"} {
		assert.Equal(t, []string{extra}, all[extra].Profiles)
	}
}

func TestComposeWorkersScaleShareOnlyTheStoreAndHaveTimeToStop(t *testing.T) {
	worker := services(t, "WORKERS=5")["worker"]
	assert.Equal(t, 5, worker.Deploy.Replicas)
	assert.Empty(t, worker.Ports, "only one replica could have a port")
	assert.Equal(t, []struct{ Type, Source, Target string }{{"volume", "", "/data"}}, worker.Volumes)
	assert.Regexp(t, `^mongodb://mongo:`, worker.Environment["DORMOUSE_STORE"])
	assert.Contains(t, worker.DependsOn, "mongo")

	grace, err := time.ParseDuration(worker.Grace)
	require.NoError(t, err)
	assert.Greater(t, grace, stopTime)
}

func TestImageIsBuiltWithTheModulesGo(t *testing.T) {
	find := func(file, pattern string) string {
		text, err := os.ReadFile(filepath.Join("..", file))
		require.NoError(t, err)
		match := regexp.MustCompile(pattern).FindSubmatch(text)
		require.NotNil(t, match, file)
		return string(match[1])
	}
	assert.Equal(t, find("go.mod", `(?m)^go (\S+)`), find("Dockerfile", `FROM golang:([\d.]+)`))
}

func TestNamespaceScriptCanRunAgainAndTheWorkerThenPassesItsHealthCheck(t *testing.T) {
	address := testenv.StartDev(t)
	for range 2 {
		script := exec.Command("sh", "namespace.sh")
		script.Env = append(os.Environ(), "TEMPORAL_ADDRESS="+address, "TEMPORAL_NAMESPACE=agents")
		output, err := script.CombinedOutput()
		require.NoError(t, err, "%s", output)
	}

	worker, env := services(t)["worker"], testenv.NewEnv(t)
	for key, value := range worker.Environment {
		env = env.With(key + "=" + value)
	}
	require.NotEmpty(t, env.Get("DORMOUSE_METRICS_LISTEN"))
	env = env.With("DORMOUSE_ADDRESS="+address, "DORMOUSE_NAMESPACE=agents", "DORMOUSE_STORE=",
		fmt.Sprint("DORMOUSE_METRICS_LISTEN=", testenv.FreePort(t)))
	require.Equal(t, []string{"CMD", "dormouse"}, worker.Healthcheck.Test[:2])
	check := worker.Healthcheck.Test[2:]

	assert.Equal(t, 1, testenv.Run(t, env, check...).Code)
	testenv.Start(t, env, worker.Command...).WaitReady(t)
	result := testenv.Run(t, env, check...)
	assert.Zero(t, result.Code, result)
}
