package eval

import (
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// maxHashedBytes is the largest file that is told by its contents. A whole model takes too long to
// read at each start, and so is told by its size and its time of change.
const maxHashedBytes = 256 << 20

// modelFiles are the endings of weights, configs, tokenizers and code. The rest of a model's folder,
// such as logs or an evaluation's own output, has no bearing on what it says.
var modelFiles = []string{".safetensors", ".bin", ".gguf", ".model", ".tiktoken", ".jinja", ".py", "config.json", "tokenizer.json", "tokens.json", "tokens_map.json", "vocab.json", "vocab.txt", "merges.txt"}

// Fingerprint stands for a file, or for the model in a folder. It is "" if the path is neither, as a
// hub id is.
func Fingerprint(path string) (string, error) {
	info, err := os.Stat(path)
	if err != nil {
		return "", nil //nolint:nilerr // Whoever loads the model says what is wrong with its path.
	}
	paths := []string{path}
	if info.IsDir() {
		entries, err := os.ReadDir(path)
		if err != nil {
			return "", err
		}
		paths = nil
		for _, entry := range entries {
			if slices.ContainsFunc(modelFiles, func(ending string) bool { return strings.HasSuffix(entry.Name(), ending) }) {
				paths = append(paths, filepath.Join(path, entry.Name()))
			}
		}
	}
	hash := sha256.New()
	for _, path := range paths {
		if err := describeFile(hash, path); err != nil {
			return "", err
		}
	}
	return fmt.Sprintf("%x", hash.Sum(nil)), nil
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
