package modeltest

import (
	"strconv"
	"testing"

	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

// Llama runs the real model in llama.cpp's server until the test ends, and
// returns its base URL. The server takes any model name and needs no key.
func Llama(t testing.TB) (baseURL string) {
	t.Helper()
	program, model := testenv.Program(t, "llama-server"), testenv.Setting(t, "DORMOUSE_TEST_GGUF", "model")
	port := strconv.Itoa(testenv.FreePort(t))
	server := testenv.StartProgram(t, testenv.Env{"HOME=" + t.TempDir()}, program,
		"--model", model, "--host", "127.0.0.1", "--port", port, "--jinja", "--temp", "0",
		"--ctx-size", "4096", "--parallel", "1", "--no-warmup",
		"--n-predict", "256") // A small model that repeats itself would go on for minutes.
	server.WaitFor(t, "server is listening")
	return "http://127.0.0.1:" + port + "/v1"
}
