package local

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// A Model says what to load, and how. A path that is not absolute is an id on the Hugging Face hub,
// as OWNER/REPO, which may go on with @REVISION, and with :FILE.gguf or :QUANTIZATION.
type Model struct {
	// Path is a Hugging Face folder or a GGUF file. Without it, the adapter's own base is used.
	Path string `json:"path"`
	// Adapter is a PEFT folder, or for a GGUF model a GGUF LoRA.
	Adapter string `json:"adapter,omitempty"`
	// BaseOnly leaves the adapter's weights out, and keeps its tokenizer and chat template.
	BaseOnly bool `json:"base_only,omitempty"`
	// LoadIn4Bit quantizes a folder's weights as it loads them. It needs a CUDA GPU.
	LoadIn4Bit bool `json:"load_in_4bit,omitempty"`
	// TrustRemoteCode runs the Python code that comes with a model, outside any sandbox.
	TrustRemoteCode bool `json:"trust_remote_code,omitempty"`
	// ContextLength bounds a prompt and its reply, in tokens. It defaults to the model's own, but for
	// a GGUF file, whose whole context is allocated at once, to at most 16,384.
	ContextLength int `json:"context_length,omitempty"`
}

// HasAdapter reports whether BaseOnly would change the model, as far as this machine's files tell.
func (m Model) HasAdapter() bool {
	return m.Adapter != "" || filepath.IsAbs(m.Path) && exists(m.Path, adapterConfigFile)
}

// Anchor returns a path as [Model] takes it: absolute, starting from dir, unless nothing is there
// and it reads as an id on the hub.
func Anchor(dir, path string) string {
	if home, err := os.UserHomeDir(); err == nil && (path == "~" || strings.HasPrefix(path, "~/")) {
		return filepath.Join(home, path[1:])
	}
	if path == "" {
		return ""
	}
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	if _, ok := parseHubID(path); ok && !exists(dir, path) {
		return path
	}
	return filepath.Join(dir, path)
}

// A ModelError is a model that cannot be used as it was asked for. Its text ends with what to do.
type ModelError struct{ Problem string }

func (e *ModelError) Error() string { return e.Problem }

func refusef(format string, args ...any) error { return &ModelError{fmt.Sprintf(format, args...)} }

// A hubID names a model on the Hugging Face hub.
type hubID struct{ text, repo, revision, file string }

var hubSyntax = regexp.MustCompile(`^(\w[\w.-]*/\w[\w.-]*)(?:@(\w[\w.-]*))?(?::(\w[\w./-]*))?$`)

func parseHubID(text string) (hubID, bool) {
	match := hubSyntax.FindStringSubmatch(text)
	if match == nil || strings.HasSuffix(match[1], ".gguf") {
		return hubID{}, false
	}
	return hubID{text, match[1], match[2], match[3]}, true
}

func exists(path ...string) bool {
	_, err := os.Stat(filepath.Join(path...))
	return err == nil
}
