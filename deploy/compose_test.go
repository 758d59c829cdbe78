package deploy_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/job/providers"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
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
	Volumes     []volume
	Ports       []struct {
		HostIP string `json:"host_ip"`
	}
}

type volume struct {
	Type, Source, Target string
	ReadOnly             bool `json:"read_only"`
}

// services returns those of every profile, as Compose reads them with none of the developer's settings.
func services(t *testing.T, env ...string) map[string]service {
	t.Helper()
	return servicesIn(t, "..", env...)
}

// servicesIn reads the file as if it were in another folder.
func servicesIn(t *testing.T, dir string, env ...string) map[string]service {
	t.Helper()
	file, err := os.Open("../docker-compose.yml")
	require.NoError(t, err)
	defer file.Close()
	compose := exec.Command(testenv.Program(t, "docker-compose"),
		"--project-directory="+dir, "--env-file="+os.DevNull, "--profile=*", "--file=-", "config", "--format=json")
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
	config := filepath.Join(testenv.Root(t), "deploy", "config")
	assert.Equal(t, []volume{{"volume", "", "/data", false}, {"bind", config, "/config", true}}, worker.Volumes)
	assert.Equal(t, "/config/config.yaml", worker.Environment["DORMOUSE_CONFIG"])
	assert.Regexp(t, `^mongodb://mongo:`, worker.Environment["DORMOUSE_STORE"])
	assert.Contains(t, worker.DependsOn, "mongo")

	grace, err := time.ParseDuration(worker.Grace)
	require.NoError(t, err)
	assert.Greater(t, grace, stopTime)
}

func TestComposeWorkersGetEveryProvidersVariables(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, ".env"), []byte("LAB_API_KEY=named in the config file\n"), 0o600))
	want := map[string]string{"LAB_API_KEY": "named in the config file"}
	var shell []string
	for _, provider := range providers.Table {
		for _, name := range []string{provider.KeyVariable, provider.URLVariable} {
			if name != "" {
				want[name] = "from the shell"
				shell = append(shell, name+"="+want[name])
			}
		}
	}
	assert.Subset(t, servicesIn(t, dir, shell...)["worker"].Environment, want)
}

// find returns the first group of a pattern in one of the repository's files.
func find(t *testing.T, file, pattern string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("..", file))
	require.NoError(t, err)
	match := regexp.MustCompile(pattern).FindSubmatch(text)
	require.NotNil(t, match, "%s in %s", pattern, file)
	return string(match[1])
}

func TestImageIsBuiltWithTheModulesGo(t *testing.T) {
	assert.Equal(t, find(t, "go.mod", `(?m)^go (\S+)`), find(t, "Dockerfile", `FROM golang:([\d.]+)`))
}

// With the host's network, a container's loopback is every user's.
func TestImageAndComposeFileAdmitNoOtherUser(t *testing.T) {
	for _, file := range []string{"Dockerfile", "docker-compose.yml"} {
		assert.NotRegexp(t, `(?i)allow.users`, find(t, file, `(?s)(.+)`), file)
	}
}

func TestComposeHasNoOlderTemporalThanTheEmbeddedOne(t *testing.T) {
	numbers := func(version string) (all []int) {
		for part := range strings.SplitSeq(version, ".") {
			n, err := strconv.Atoi(part)
			require.NoError(t, err)
			all = append(all, n)
		}
		return all
	}
	for image, module := range map[string]string{
		"server": "go.temporal.io/server", "admin-tools": "go.temporal.io/server", "ui": "github.com/temporalio/ui-server/v2",
	} {
		deployed, embedded := find(t, "docker-compose.yml", `temporalio/`+image+`:([\d.]+)`), find(t, "go.mod", module+` v([\d.]+)`)
		assert.GreaterOrEqual(t, slices.Compare(numbers(deployed), numbers(embedded)), 0, "%s is %s, and go.mod has %s", image, deployed, embedded)
	}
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
		"DORMOUSE_DATA_DIR="+filepath.Join(env.Home(), "data"), "DORMOUSE_CONFIG="+filepath.Join(worker.Volumes[1].Source, "config.yaml"),
		fmt.Sprint("DORMOUSE_METRICS_LISTEN=", testenv.FreePort(t)))
	require.Equal(t, []string{"CMD", "dormouse"}, worker.Healthcheck.Test[:2])
	check := worker.Healthcheck.Test[2:]

	assert.Equal(t, 1, testenv.Run(t, env, check...).Code)
	testenv.Start(t, env, worker.Command...).WaitReady(t)
	result := testenv.Run(t, env, check...)
	assert.Zero(t, result.Code, result)
}
