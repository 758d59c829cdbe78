package eval

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/internal/text/textfile"
)

// maxHashedBytes is the largest file that is known by its contents. A whole model takes too long to
// read at each start, and so is known by its size and its time of change.
const maxHashedBytes = 256 << 20

// modelFiles are the endings of weights, configs, tokenizers and code. The rest of a model's folder,
// such as logs or an evaluation's own output, has no bearing on what it says.
var modelFiles = []string{
	".safetensors", ".bin", ".gguf", ".model", ".tiktoken", ".jinja", ".py",
	"config.json", "tokenizer.json", "tokens.json", "tokens_map.json", "vocab.json", "vocab.txt", "merges.txt",
}

// Fingerprint stands for some files, and for the models in some folders. A path that is neither, such
// as a hub id, adds nothing. With baseOnly, nor does what training writes.
func Fingerprint(baseOnly bool, paths ...string) (string, error) {
	hash := sha256.New()
	for _, path := range paths {
		for _, file := range append(filesOf(path), filesOf(baseOf(path))...) {
			if baseOnly && trained(filepath.Base(file)) {
				continue
			}
			if err := describeFile(hash, file); err != nil {
				return "", err
			}
		}
	}
	return fmt.Sprintf("%x", hash.Sum(nil)), nil
}

func trained(name string) bool {
	return strings.HasPrefix(name, "adapter_") || name == "training_args.bin"
}

// filesOf returns a file, or a folder's model files. It leaves a bad path for the model's loader to report.
func filesOf(path string) (files []string) {
	if info, err := os.Stat(path); err == nil && !info.IsDir() {
		return []string{path}
	}
	entries, _ := os.ReadDir(path)
	for _, entry := range entries {
		if slices.ContainsFunc(modelFiles, func(ending string) bool { return strings.HasSuffix(entry.Name(), ending) }) {
			files = append(files, filepath.Join(path, entry.Name()))
		}
	}
	return files
}

// baseOf returns the folder of the model that an adapter names as its base, or "".
func baseOf(adapter string) string {
	var config struct {
		Base string `json:"base_model_name_or_path"`
	}
	data, err := textfile.Read(filepath.Join(adapter, "adapter_config.json"), maxHashedBytes)
	if adapter == "" || err != nil || json.Unmarshal(data, &config) != nil {
		return ""
	}
	return config.Base
}

func describeFile(w io.Writer, path string) error {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return err
	}
	fmt.Fprintln(w, info.Name(), info.Size())
	if info.Size() > maxHashedBytes {
		fmt.Fprintln(w, info.ModTime().UnixNano())
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.Copy(w, file)
	return err
}
