package deploy_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testenv"
)

const pinned = `:\d+\.\d+`

func TestComposeFileIsValidPinnedAndOnLoopback(t *testing.T) {
	file, err := os.Open("../docker-compose.yml")
	require.NoError(t, err)
	defer file.Close()
	compose := exec.Command(testenv.Program(t, "docker-compose"), "--project-directory=..", "--file=-", "config", "--format=json")
	compose.Stdin, compose.Stderr = file, t.Output()
	output, err := compose.Output()
	require.NoError(t, err)

	var project struct {
		Services map[string]struct {
			Image   string
			Build   any
			Volumes []struct{ Type, Source string }
			Ports   []struct {
				HostIP string `json:"host_ip"`
			}
		}
	}
	require.NoError(t, json.Unmarshal(output, &project))
	require.Contains(t, project.Services, "worker")
	for name, service := range project.Services {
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
	}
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

func TestNamespaceScriptCanRunAgain(t *testing.T) {
	address := testenv.StartDev(t)
	for range 2 {
		script := exec.Command("sh", "namespace.sh")
		script.Env = append(os.Environ(), "TEMPORAL_ADDRESS="+address, "TEMPORAL_NAMESPACE=agents")
		output, err := script.CombinedOutput()
		require.NoError(t, err, "%s", output)
	}
	assert.NoError(t, exec.Command("temporal", "operator", "namespace", "describe", "--address", address, "--namespace", "agents").Run())
}
