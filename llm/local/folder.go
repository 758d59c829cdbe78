package local

import (
	_ "embed"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/dormouse/dormouse/internal/text/textfile"
)

const adapterConfigFile = "adapter_config.json"

// causalTypes are the keys of MODEL_FOR_CAUSAL_LM_MAPPING_NAMES in the pinned transformers: the
// models that need no code of their own.
//
//go:embed causal_types.txt
var causalTypes string

type modelConfig struct {
	Type    string         `json:"model_type"`
	AutoMap map[string]any `json:"auto_map"`
	Name    string         `json:"_name_or_path"`
	Width   int            `json:"hidden_size"`
	Layers  int            `json:"num_hidden_layers"`
}

type adapterConfig struct {
	Type          string `json:"peft_type"`
	Base          string `json:"base_model_name_or_path"`
	VirtualTokens int    `json:"num_virtual_tokens"`
	Replication   []any  `json:"layer_replication"`
}

const maxConfigBytes = 16 << 20

func readConfig[T any](folder, file, advice string) (config T, _ error) {
	data, err := textfile.Read(filepath.Join(folder, file), maxConfigBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return config, refusef("%s has no %s: %s", folder, file, advice)
	}
	// Python writes Infinity, which is not JSON. A field of another type tells us nothing.
	if err == nil {
		err = json.Unmarshal([]byte(strings.NewReplacer("-Infinity", "0", "Infinity", "0", "NaN", "0").Replace(string(data))), &config)
	}
	if err != nil && !errors.As(err, new(*json.UnmarshalTypeError)) {
		return config, refusef("read %s: %v: %s", filepath.Join(folder, file), err, advice)
	}
	return config, nil
}

func readAdapterConfig(folder string) (adapterConfig, error) {
	if isFile(folder) {
		return adapterConfig{}, refusef("%s is a file, and only a GGUF model takes one as its adapter: name a GGUF model, or a PEFT adapter's folder", folder)
	}
	return readConfig[adapterConfig](folder, adapterConfigFile, "name the folder that PEFT's save_pretrained wrote")
}

// baseOf returns the model that an adapter was trained on.
func baseOf(adapter string) (string, error) {
	config, err := readAdapterConfig(adapter)
	if err != nil {
		return "", err
	}
	// The trainer's working folder is unknown, and most often holds the adapter.
	for dir := adapter; config.Base != "" && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if base := Anchor(dir, config.Base); filepath.IsAbs(base) && exists(base, "config.json") {
			return base, nil
		}
	}
	if _, ok := parseHubID(config.Base); !ok {
		return "", refusef("the base of %s, %q, is not on this machine: give it with --model-path, and the adapter with --adapter-path", adapter, config.Base)
	}
	return config.Base, nil
}

// checkFolder checks a Hugging Face model, which the user knows as name, and its adapter.
func (m *located) checkFolder(name string, pinned bool, what part) error {
	config, err := readConfig[modelConfig](m.Path, "config.json", "name a Hugging Face model's folder, or a GGUF file itself")
	builtIn := slices.Contains(strings.Fields(causalTypes), config.Type)
	switch {
	case err != nil:
		return err
	case exists(m.Path, adapterConfigFile): // transformers would apply it unasked.
		return refusef("%s holds both a model and an adapter: give each a folder of its own", name)
	case pinned && !builtIn && len(config.AutoMap) == 0:
		return refusef("%s is of type %q, which is no causal language model that transformers %s knows: name another, or give --local-python a newer transformers",
			name, config.Type, transformersVersion)
	case pinned && !builtIn && !m.TrustRemoteCode:
		return refusef("%s runs Python code of its own: read it, and give --trust-remote-code", name)
	case what == everything && !hasWeights(m.Path):
		return refusef("%s has no weights (.safetensors or .bin): name a whole model", name)
	case m.Adapter == "":
		return nil
	}

	adapter, err := readAdapterConfig(m.Adapter)
	switch {
	case err != nil:
		return err
	case adapter.VirtualTokens > 0:
		return refusef("%s is a %s adapter, which changes the prompt and not the weights: use one such as LoRA", m.Adapter, adapter.Type)
	case what == everything && !exists(m.Adapter, "adapter_model.safetensors") && !exists(m.Adapter, "adapter_model.bin"):
		return refusef("%s has no adapter_model.safetensors: name the folder that PEFT's save_pretrained wrote", m.Adapter)
	}
	if why := mismatch(m.Adapter, config); why != "" && adapter.Replication == nil {
		return refusef("the adapter %s is for another model than %s (%s): name its base, %s", m.Adapter, name, why, adapter.Base)
	}
	if adapter.Base != "" && !sameName(adapter.Base, name) && !sameName(adapter.Base, config.Name) {
		m.warning = fmt.Sprintf("the adapter was trained on %s, and is put on %s: check that they are the same model", adapter.Base, name)
	}
	return nil
}

func hasWeights(folder string) bool {
	entries, _ := os.ReadDir(folder)
	return slices.ContainsFunc(entries, func(entry fs.DirEntry) bool {
		return slices.Contains([]string{".safetensors", ".bin"}, filepath.Ext(entry.Name()))
	})
}

// sameName allows for a model that was copied to a folder, or is named by its place in the cache.
func sameName(a, b string) bool {
	a, b = strings.ToLower(a), strings.ToLower(b)
	return b != "" && (strings.Contains(a, filepath.Base(b)) || strings.Contains(b, filepath.Base(a)))
}

var (
	layerOf    = regexp.MustCompile(`^base_model\.model\.model\.layers\.(\d+)\.`)
	readsInput = regexp.MustCompile(`\.(q|k|v|up|gate)_proj\.lora_A\.weight$`)
)

// mismatch says how the shapes of an adapter rule a model out. It knows only the usual names: the
// runtime checks every tensor.
func mismatch(adapter string, model modelConfig) string {
	layers := 0
	for name, tensor := range readShapes(filepath.Join(adapter, "adapter_model.safetensors")) {
		match := layerOf.FindStringSubmatch(name)
		if match == nil {
			continue
		}
		if shape := tensor.Shape; readsInput.MatchString(name) && len(shape) == 2 && model.Width > 0 && shape[1] != model.Width {
			return fmt.Sprintf("its width is %d, not %d", shape[1], model.Width)
		}
		layer, _ := strconv.Atoi(match[1])
		layers = max(layers, layer+1)
	}
	if model.Layers > 0 && layers > model.Layers {
		return fmt.Sprintf("it has %d layers, not %d", layers, model.Layers)
	}
	return ""
}

// readShapes reads the header of a safetensors file, if it can.
func readShapes(path string) (tensors map[string]struct{ Shape []int }) {
	const maxHeader = 16 << 20
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	var size int64
	if binary.Read(file, binary.LittleEndian, &size) == nil {
		_ = json.NewDecoder(io.LimitReader(file, min(size, maxHeader))).Decode(&tensors)
	}
	return tensors
}
