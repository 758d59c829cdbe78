package local

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/testenv"
	"github.com/dormouse/dormouse/llm"
)

// parrotPython runs testdata/parrot.py in place of the runtime, and says that it has every package.
var parrotPython string

// realPython is past any launcher, such as pyenv's, which is slower than Python itself.
var realPython = sync.OnceValues(func() (string, error) {
	out, err := exec.Command(cmp.Or(os.Getenv("DORMOUSE_TEST_PYTHON"), "python3"), "-c", "import sys; print(sys.executable)").Output()
	return strings.TrimSpace(string(out)), err
})

func TestMain(m *testing.M) {
	if script := os.Getenv("GUARDED_SCRIPT"); script != "" { // A worker, for a test to kill.
		_, _ = command{args: []string{"sh", "-c", script}, stdout: os.Stdout}.run(context.Background())
		return
	}
	must := func(text string, err error) string {
		if err != nil {
			panic(err)
		}
		return text
	}
	dir := must(os.MkdirTemp("", "parrot"))
	defer os.RemoveAll(dir)
	parrotPython = filepath.Join(dir, "python")
	script := fmt.Appendf(nil, "#!/bin/sh\n[ \"$1\" = -c ] || exec %q %q \"$@\"\n", must(realPython()), must(filepath.Abs("testdata/parrot.py")))
	must("", os.WriteFile(parrotPython, script, 0o700))
	m.Run()
}

// newParrots returns a provider of the models a, b and c.
func newParrots(t *testing.T, idle time.Duration) *Provider {
	p := New(Config{Dir: t.TempDir(), Python: parrotPython, IdleTimeout: idle, Models: map[string]Model{
		"a": {Path: modelFolder(t)}, "b": {Path: modelFolder(t)}, "c": {Path: modelFolder(t)},
	}})
	t.Cleanup(p.Close)
	return p
}

func folder(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, text := range files {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	return dir
}

func modelFolder(t *testing.T) string {
	return folder(t, map[string]string{
		"config.json": `{"model_type": "llama", "hidden_size": 64, "num_hidden_layers": 2, "limit": Infinity}`, "model.safetensors": "",
	})
}

func adapterFolder(t *testing.T, base string, layer, width int) string {
	header := fmt.Sprintf(`{"__metadata__": {"format": "pt"}, "base_model.model.model.layers.%d.self_attn.q_proj.lora_A.weight": {"shape": [8, %d]}}`, layer, width)
	return folder(t, map[string]string{
		"adapter_config.json":       fmt.Sprintf(`{"peft_type": "LORA", "base_model_name_or_path": %q}`, base),
		"adapter_model.safetensors": string(binary.LittleEndian.AppendUint64(nil, uint64(len(header)))) + header,
	})
}

func ggufFile(t *testing.T, kind, architecture string) string {
	le := binary.LittleEndian
	text := func(data []byte, s string) []byte { return append(le.AppendUint64(data, uint64(len(s))), s...) }
	key := func(data []byte, name string, kind uint32) []byte { return le.AppendUint32(text(data, name), kind) }
	data := le.AppendUint64(le.AppendUint64(le.AppendUint32([]byte("GGUF"), 3), 0), 4)
	data = text(key(data, "general.architecture", ggufString), architecture)
	data = text(le.AppendUint64(le.AppendUint32(key(data, "general.tags", ggufArray), ggufString), 1), "chat")
	data = text(key(data, "general.type", ggufString), kind)
	data = le.AppendUint32(key(data, architecture+".context_length", 4), 2048)
	return filepath.Join(folder(t, map[string]string{"m.gguf": string(data)}), "m.gguf")
}

func prompt(model, text string) llm.Request {
	return llm.Request{Model: model, Messages: []llm.Message{{Role: llm.RoleUser, Content: text}}}
}

func say(t *testing.T, p *Provider, model, text string) string {
	t.Helper()
	response, err := p.Generate(t.Context(), prompt(model, text), nil)
	require.NoError(t, err)
	return response.Message.Content
}

func running(pid string) bool {
	n, err := strconv.Atoi(pid)
	return err == nil && syscall.Kill(n, 0) == nil
}

func awaitExit(t *testing.T, pid string) {
	t.Helper()
	require.Eventually(t, func() bool { return !running(pid) }, testenv.Timeout, 5*time.Millisecond)
}
