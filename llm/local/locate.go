package local

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
)

// located is a model whose files are on this machine, and have passed every check that needs no
// runtime. Two are equal only if loading them would give the same.
type located struct {
	Model         // It has paths in place of ids on the hub.
	asked   Model // This is the model as it was given.
	gguf    bool
	version string // It changes with the files.
	warning string // It says what may be wrong, and is no reason to refuse.
}

// part is how much of a model to download.
type part string

const (
	configs    part = "configs"
	everything part = "all"
)

// A fetcher returns where a model of the hub is on this machine.
type fetcher func(hubID, part) (string, error)

// locate finds and checks a model's files: first those that describe it, so that a refusal costs no
// large download. With pinned, the model will run on the version of transformers that we install.
func locate(model Model, pinned bool, fetch fetcher) (located, error) {
	if model.Path == "" && model.Adapter == "" {
		return located{}, refusef("a local model needs a path: give a folder, a GGUF file or an id on the hub")
	}
	if model.LoadIn4Bit && !hasCUDA() {
		return located{}, refusef("--load-in-4bit needs a CUDA GPU, and this machine has none: drop it, or use a 4-bit GGUF file")
	}
	found, err := locatePart(model, pinned, configs, fetch)
	if err == nil {
		found, err = locatePart(model, pinned, everything, fetch)
	}
	if err != nil {
		return located{}, err
	}
	found.version = version(found.Path) + version(found.Adapter)
	return found, nil
}

func locatePart(model Model, pinned bool, what part, fetch fetcher) (_ located, err error) {
	found := located{Model: model, asked: model}
	found.Path, err = find(model.Path, what, fetch)
	if err != nil {
		return found, err
	}
	found.Adapter, err = find(model.Adapter, what, fetch)
	if err != nil {
		return found, err
	}
	if found.Path != "" && exists(found.Path, adapterConfigFile) {
		if found.Adapter != "" && found.Adapter != found.Path {
			return found, refusef("%s is an adapter, and so is %s: give the base model as the model", model.Path, model.Adapter)
		}
		found.Path, found.Adapter = "", found.Path
	}
	name := model.Path
	if found.Path == "" {
		name, err = baseOf(found.Adapter)
		if err != nil {
			return found, err
		}
		found.Path, err = find(name, what, fetch)
		if err != nil {
			return found, fmt.Errorf("the base of %s: %w", cmp.Or(model.Adapter, model.Path), err)
		}
	}

	found.gguf = isFile(found.Path)
	if found.gguf {
		return found, found.checkGGUF()
	}
	return found, found.checkFolder(name, pinned, what)
}

func find(path string, what part, fetch fetcher) (string, error) {
	if path == "" {
		return "", nil
	}
	if id, ok := parseHubID(path); ok {
		return fetch(id, what)
	}
	switch _, err := os.Stat(path); {
	case errors.Is(err, fs.ErrNotExist), !filepath.IsAbs(path):
		return "", refusef("%s does not exist: name a folder, a GGUF file, or a model on the hub as OWNER/REPO", path)
	case err != nil:
		return "", refusef("%v: make it readable", err)
	}
	return path, nil
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !info.IsDir()
}

var modelFiles = []string{".bin", ".jinja", ".json", ".model", ".py", ".safetensors"}

// version digests the sizes and times of a file, or of what a model loads from a folder.
func version(path string) string {
	paths := []string{path}
	if entries, err := os.ReadDir(path); err == nil {
		paths = nil
		for _, entry := range entries {
			if slices.Contains(modelFiles, filepath.Ext(entry.Name())) {
				paths = append(paths, filepath.Join(path, entry.Name()))
			}
		}
	}
	digest := sha256.New()
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil {
			fmt.Fprintln(digest, path, info.Size(), info.ModTime().UnixNano())
		}
	}
	return string(digest.Sum(nil))
}

// hasCUDA looks for NVIDIA's driver. PyTorch has the last word, once it is installed.
func hasCUDA() bool {
	if visible, set := os.LookupEnv("CUDA_VISIBLE_DEVICES"); set && (visible == "" || visible == "-1") {
		return false
	}
	return onPath("nvidia-smi") || exists("/dev/nvidiactl")
}

func onPath(program string) bool {
	_, err := exec.LookPath(program)
	return err == nil
}
